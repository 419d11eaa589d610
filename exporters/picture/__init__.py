"""The picture of a program: set-up, each loop once, and output.

`sketch` decides what is shown, `dot` how it looks, and `render` has Graphviz lay it out.
"""

from graphdh.exporters.picture.dot import to_dot
from graphdh.exporters.picture.render import rendered
from graphdh.exporters.picture.sketch import sketch_of
from graphdh.ir.program import Program


def export_dot(program: Program) -> str:
    return to_dot(sketch_of(program))


def export_svg(program: Program) -> str:
    return rendered(export_dot(program), "svg").decode()


def export_png(program: Program) -> bytes:
    return rendered(to_dot(sketch_of(program), dpi=144), "png")


def export_pdf(program: Program) -> bytes:
    return rendered(export_dot(program), "pdf")
