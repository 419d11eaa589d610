"""The reads whose values certainly reach a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from graphdh.ir import ops
from graphdh.ir.analysis.state import State
from graphdh.ir.analysis.sweep import reads_for_domain
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.dependences.liveness import is_dead
from graphdh.ir.region import EMPTY, Region


def bad_reads(
    events: Iterable[Event], bad: Callable[[State], Region]
) -> Iterator[tuple[Event, Use, Region]]:
    """Each time a kernel or the host reads cells that are `bad`, with those cells.

    Transfers and exchanges only carry a cell's state along, and are no reads here.
    """
    for event in events:
        if isinstance(event.op, ops.Launch | ops.HostCall):
            for index, use in enumerate(event.uses):
                if cells := used_reads(event, index, bad(use.state)):
                    yield event, use, cells


def used_reads(event: Event, index: int, cells: Region) -> Region:
    """Those of the cells that one use reads for a result.

    A kernel whose results are all overwritten unread, as in a warm-up, has none.
    """
    cells &= event.uses[index].effect.must_read
    if not cells or not isinstance(op := event.op, ops.Launch):
        return cells
    if is_dead(op, tuple(use.lasting for use in event.uses)):
        return EMPTY
    return cells & reads_for_domain(op, op.arguments[index])
