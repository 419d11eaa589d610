"""Long loops: which iterations are scheduled, and how long the others would take."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from graphdh.ir.schedule.tasks import Item, Run, Task, TaskLoop

_SETTLED = 4
"""The iterations after which a loop is taken to have reached its steady state."""


def depth_for(items: tuple[Item, ...], limit: int) -> int:
    """How many iterations each loop may keep, if at most `limit` ops are to run. At least one."""
    return max(1, bisect_right(range(1, limit + 1), limit, key=lambda n: _size(items, n)))


def runs(
    items: Iterable[Item],
    depth: int,
    loops: tuple[TaskLoop, ...] = (),
    iteration: tuple[int, ...] = (),
) -> Iterator[Run]:
    """The executions in the recorded order, with each loop cut to its first `depth` iterations."""
    for item in items:
        if isinstance(item, Task):
            yield Run(item, loops, iteration)
        else:
            for index in range(min(item.count, depth)):
                yield from runs(item.body, depth, (*loops, item), (*iteration, index))


def left_out(items: Iterable[Item], depth: int, makespan: Callable[[list[Run]], float]) -> float:
    """The time that the iterations beyond `depth` add, if they overlap nothing outside their loop.

    A loop's period is what its later iterations add to a schedule of that loop alone.
    """
    total = 0.0
    for loop in items:
        if isinstance(loop, TaskLoop):
            total += loop.count * left_out(loop.body, depth, makespan)
            if loop.count > depth:
                once, lead = list(runs(loop.body, depth)), min(depth, _SETTLED)
                # The difference leaves out the time that the lanes take to fill and to drain.
                period = (makespan(once * 2 * lead) - makespan(once * lead)) / lead
                total += (loop.count - depth) * period
    return total


def _size(items: Iterable[Item], depth: int) -> int:
    return sum(
        min(item.count, depth) * _size(item.body, depth) if isinstance(item, TaskLoop) else 1
        for item in items
    )
