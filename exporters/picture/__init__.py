"""The picture of a program: set-up, each loop once, and output.

`diagram` decides what is shown, `dot` how it looks and `layout` where it goes; `render` paints it.
"""

from graphdh.exporters.picture.diagram import diagram_of
from graphdh.exporters.picture.dot import to_dot
from graphdh.exporters.picture.render import rendered
from graphdh.ir.program import Program


def export_dot(program: Program) -> str:
    return to_dot(diagram_of(program))


def export_svg(program: Program) -> str:
    return rendered(diagram_of(program), "svg").decode()


def export_png(program: Program) -> bytes:
    return rendered(diagram_of(program), "png")


def export_pdf(program: Program) -> bytes:
    return rendered(diagram_of(program), "pdf")
