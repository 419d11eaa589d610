"""From a resolved program to the pieces of work that a schedule places."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.dataflow.attributes import describe
from graphdh.ir.dependences.order import conflicts
from graphdh.ir.loops import as_executed
from graphdh.ir.program import walk
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names
from graphdh.ir.schedule.machine import Cost
from graphdh.ir.schedule.split import split


@dataclass(frozen=True, eq=False)
class Task:
    """An op of the program, or a part of one, which a loop may run many times."""

    op: ops.Op
    kind: str
    label: str
    cost: Cost
    part: str | None = None

    @property
    def needs_lane(self) -> bool:
        """False if it moves no value. Once names are resolved, no op waits for such a one."""
        if isinstance(self.op, ops.Exchange):
            return bool(self.op.copies)
        return not isinstance(self.op, ops.Allocate | ops.Bind | ops.Swap)


@dataclass(frozen=True, eq=False)
class TaskLoop:
    count: int
    body: tuple[Item, ...]
    steps: int | None = None


Item: TypeAlias = Task | TaskLoop


@dataclass(frozen=True, eq=False)
class Run:
    """One execution of a task."""

    task: Task
    loops: tuple[TaskLoop, ...]
    iteration: tuple[int, ...]

    @property
    def op(self) -> ops.Op:
        """With the scalars of this iteration."""
        return as_executed(self.task.op, self.iteration)


def outline(
    body: Iterable[ops.Node],
    price: Callable[[ops.Op], Cost],
    splits: Callable[[Cost, Cost], bool] | None = None,
) -> tuple[Item, ...]:
    """The tasks of a resolved body. `splits` is asked with a kernel's and its exchange's cost."""
    return _Outliner(price, splits).items(body)


def tasks_of(items: Iterable[Item], times: int = 1) -> Iterator[tuple[Task, int]]:
    """Each task that gets a lane, with how often the whole program runs it."""
    for item in items:
        if isinstance(item, TaskLoop):
            yield from tasks_of(item.body, times * item.count)
        elif item.needs_lane:
            yield item, times


class _Outliner:
    def __init__(
        self, price: Callable[[ops.Op], Cost], splits: Callable[[Cost, Cost], bool] | None
    ) -> None:
        self._price, self._splits = price, splits
        self._names = Names()
        self._unawaited: dict[Buffer, list[ops.Exchange]] = {}
        """The exchanges that no kernel over a box has had to wait for yet. Only splitting asks."""

    def items(self, body: Iterable[ops.Node]) -> tuple[Item, ...]:
        items: list[Item] = []
        for node in body:
            if isinstance(node, ops.Loop):
                for op, _ in walk(node.body):  # an exchange may serve the next iteration
                    self._newly_awaited(op)
                items.append(TaskLoop(node.count, self.items(node.body), node.steps))
            else:
                items += self._tasks(node)
                self._names.apply(node)
        return tuple(items)

    def _tasks(self, op: ops.Op) -> list[Task]:
        said = describe(op.rebound(lambda it: self._names.name_of(self._names[it]) or it))
        whole = Task(op, said["kind"], said["label"], self._price(op))
        hidden: dict[Buffer, Region] = {}
        for exchange in self._newly_awaited(op):
            if self._splits and self._splits(whole.cost, self._price(exchange)):
                (effect,) = exchange.effects
                hidden[effect.buffer] = hidden.get(effect.buffer, EMPTY) | effect.may_write
        parts = split(op, hidden) if hidden and isinstance(op, ops.Launch) else ()
        cells = sum(part.visits for part in parts)
        return [
            replace(
                whole,
                op=part,
                cost=whole.cost._replace(work=whole.cost.work * part.visits / cells),
                part="rim" if number else "interior",
            )
            for number, part in enumerate(parts)
        ] or [whole]

    def _newly_awaited(self, op: ops.Op) -> list[ops.Exchange]:
        """Take note of an op, and return the exchanges that it is the first to wait for."""
        if isinstance(op, ops.Exchange) and self._splits:
            waiting = self._unawaited.setdefault(op.effects[0].buffer, [])
            if op not in waiting:
                waiting.append(op)
        elif isinstance(op, ops.Launch) and op.space:
            return [
                exchange
                for effect in op.effects
                if effect.buffer in self._unawaited
                if conflicts(op, self._unawaited[effect.buffer])
                for exchange in self._unawaited.pop(effect.buffer)
            ]
        return []
