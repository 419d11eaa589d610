"""A program's ops, placed on the host, the compute streams and the copy engines."""

from __future__ import annotations

import os
from pathlib import PurePath

from graphdh.exporters.files import write_atomically
from graphdh.exporters.gantt import chart
from graphdh.exporters.perfetto import trace_events
from graphdh.exporters.registry import UnknownSuffix
from graphdh.ir.program import Program
from graphdh.ir.schedule import Machine, Timetable, timetable
from graphdh.ir.schedule.scheduler import LIMIT, STREAMS
from graphdh.ir.schedule.summary import format_timetable

__all__ = ["Machine", "Schedule", "schedule"]


class Schedule(Timetable):
    """Where and when each op runs. It prints as a table, and shows as a Gantt chart in Jupyter."""

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a `.schedule.svg` or a `.perfetto.json` file, whole or not at all."""
        name = PurePath(path).name
        if name.lower().endswith(".svg"):
            write_atomically(path, chart(self))
        elif name.lower().endswith(".perfetto.json"):
            write_atomically(path, trace_events([self]))
        else:
            raise UnknownSuffix(
                f"cannot write a schedule to {name!r}: use .schedule.svg or .perfetto.json"
            )

    def __repr__(self) -> str:
        return format_timetable(self)

    def _repr_svg_(self) -> str:
        return chart(self)


def schedule(
    program: Program,
    *,
    streams: int = STREAMS,
    split: bool | None = None,
    model: Machine | None = None,
    limit: int = LIMIT,
) -> Schedule:
    """Place the ops so that every dependency holds and the run ends early.

    `streams` is the number of compute streams on the device.

    `split` says whether to cut each kernel that waits for an exchange into interior and rim. With
    None, that is done if it shortens the run, for programs of up to `limit` distinct ops.

    `model` prices every op. Without one, measured times are used, and `Machine()` for ops that have
    none and for programs that ran on the simulated device.

    Loops are cut short until at most `limit` ops are left, or one iteration of each.
    """
    table = timetable(program, streams=streams, split=split, model=model, limit=limit)
    return Schedule(**vars(table))
