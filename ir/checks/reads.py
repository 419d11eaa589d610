"""The reads whose values certainly reach a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from graphdh.ir import ops
from graphdh.ir.analysis.state import State
from graphdh.ir.analysis.sweep import reads_for_domain
from graphdh.ir.checks.steps import Step, Use
from graphdh.ir.region import Region


def bad_reads(
    steps: Iterable[Step], bad: Callable[[State], Region]
) -> Iterator[tuple[Step, Use, Region]]:
    """Each time a kernel or the host reads cells that are `bad`, with those cells.

    Transfers and exchanges only carry a cell's state along, and are no reads here.
    """
    for step in steps:
        if not isinstance(op := step.op, ops.Launch | ops.HostCall):
            continue
        for index, use in enumerate(step.uses):
            cells = bad(use.state) & use.effect.must_read
            if cells and isinstance(op, ops.Launch):
                cells &= reads_for_domain(op, op.arguments[index])
            if cells:
                yield step, use, cells
