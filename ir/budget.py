"""A limit on the work of an analysis, a pass or a plan.

Work is counted and not timed, so a program meets its limit at the same place on every machine. The
limit is a fixed amount and so much for each op, which keeps the time linear in the program's size.

A pass or a check spends through `analysis.flow.annotate`, and need not know of this module. Other
code calls `spend` wherever its work for one op can grow with the program.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from graphdh.ir.errors import GraphdhError
from graphdh.ir.ops import Node, Op
from graphdh.ir.program import walk
from graphdh.ir.region import Region

# The unit of work is one band of a region.
VISIT = 25
"""The work of stepping an analysis over one op, besides that on its regions."""
COMPARISON = 100
"""The work of finding whether one stage of a plan must wait for another."""

FREE = 5_000_000
FOR_EACH_OP = 3_000


class OverBudget(GraphdhError):
    """The work in a `budget` block has passed its limit. Whoever opened the block does without."""

    def __init__(self, op: Op) -> None:
        super().__init__("the work is over its budget")
        self.site = op.site


@dataclass
class _Account:
    left: int
    paid: set[Region] = field(default_factory=set)


_ACCOUNT = ContextVar[_Account | None]("account", default=None)


@contextmanager
def budget(body: Iterable[Node]) -> Iterator[None]:
    """Limit the work in the block to what these ops are allowed. An inner block counts apart."""
    token = _ACCOUNT.set(_Account(FREE + FOR_EACH_OP * sum(1 for _ in walk(body))))
    try:
        yield
    finally:
        _ACCOUNT.reset(token)


def spend(op: Op, work: int, regions: Iterable[Region] = ()) -> None:
    """Count work on `op`, and the making of those `regions` that are new to the block.

    The amount must follow from the program alone, and not from what some cache holds. Outside any
    `budget` there is no limit.
    """
    if account := _ACCOUNT.get():
        new = set(regions) - account.paid
        account.paid |= new
        account.left -= work + sum(region.width for region in new)
        if account.left < 0:
            raise OverBudget(op)
