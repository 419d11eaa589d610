"""The reads whose values certainly reach a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from graphdh.ir import ops
from graphdh.ir.analysis.state import State
from graphdh.ir.analysis.sweep import reads_for_domain
from graphdh.ir.checks.steps import Step, Use
from graphdh.ir.dependences.liveness import is_dead
from graphdh.ir.region import EMPTY, Region


def bad_reads(
    steps: Iterable[Step], bad: Callable[[State], Region]
) -> Iterator[tuple[Step, Use, Region]]:
    """Each time a kernel or the host reads cells that are `bad`, with those cells.

    Transfers and exchanges only carry a cell's state along, and are no reads here.
    """
    for step in steps:
        if isinstance(step.op, ops.Launch | ops.HostCall):
            for index, use in enumerate(step.uses):
                if cells := used_reads(step, index, bad(use.state)):
                    yield step, use, cells


def used_reads(step: Step, index: int, cells: Region) -> Region:
    """Those of the cells that one use reads for a result.

    A kernel whose results are all overwritten unread, as in a warm-up, has none.
    """
    cells &= step.uses[index].effect.must_read
    if not cells or not isinstance(op := step.op, ops.Launch):
        return cells
    if is_dead(op, tuple(use.lasting for use in step.uses)):
        return EMPTY
    return cells & reads_for_domain(op, op.arguments[index])
