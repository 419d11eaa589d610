"""A schedule as a Gantt chart in SVG.

It has no ids, styles or scripts, and only the pictures' colours, so a page can hold it inline.
"""

from graphdh.exporters.gantt.chart import chart
from graphdh.ir.program import Program
from graphdh.ir.schedule import timetable

__all__ = ["chart", "export"]


def export(program: Program) -> str:
    return chart(timetable(program))
