"""The picture of a program, in the structure of its script.

`diagram` decides what is shown: `cards` in `rows`, with their `captions` and `marks`, joined by the
`links` that `arrows` makes of `flows`. `dot` says how it looks and `layout` where it goes, and
`render` paints it.
"""

from graphdh.exporters.figure import WHOLE_RUN, Figure
from graphdh.exporters.picture.callers import with_callers
from graphdh.exporters.picture.diagram import diagram_of
from graphdh.exporters.picture.dot import to_dot
from graphdh.exporters.picture.render import rendered
from graphdh.ir.program import Program


def export_dot(program: Program, figure: Figure = WHOLE_RUN) -> str:
    return to_dot(diagram_of(program, figure))


def export_svg(program: Program, figure: Figure = WHOLE_RUN) -> str:
    diagram = diagram_of(program, figure)
    svg = rendered(diagram, "svg").decode()
    return with_callers(svg, diagram) if figure.lines else svg


def export_png(program: Program, figure: Figure = WHOLE_RUN) -> bytes:
    return rendered(diagram_of(program, figure), "png")


def export_pdf(program: Program, figure: Figure = WHOLE_RUN) -> bytes:
    return rendered(diagram_of(program, figure), "pdf")
