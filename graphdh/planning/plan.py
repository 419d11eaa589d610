"""A resolved program as stages, with what each must wait for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from operator import attrgetter

from graphdh.ir import ops
from graphdh.ir.budget import COMPARISON, spend
from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.distance import distance
from graphdh.ir.dependences.liveness import dead_outputs
from graphdh.ir.printer import format_op
from graphdh.ir.program import walk
from graphdh.planning.stage import NotNative, Stage, Work, require_native

_MOST_CUT_FILLS = 16
"""More fills of one array than this are mostly of a few cells each. They run whole, which spares
comparing each with all the others."""


@dataclass(frozen=True)
class Step:
    """One place in the program where a stage runs. `op` has the scalars and the site."""

    stage: int
    op: Work


@dataclass(frozen=True)
class Repeat:
    count: int
    body: tuple[Step | Repeat, ...]


class Plan:
    """Ops that move no value are left out.

    Raises `NotNative` for an op that it cannot hold, and `OverBudget` if finding `waits` would take
    more than the enclosing `budget` has left.
    """

    def __init__(self, body: Iterable[ops.Node]) -> None:
        body = tuple(body)
        fills = {(op.target, op.cells) for op, _ in walk(body) if isinstance(op, ops.Fill)}
        self._fills = Counter(target for target, _ in fills)
        self._numbers: dict[Stage, int] = {}
        self.body = self._steps(body)
        self.stages = tuple(self._numbers)
        self.buffers: tuple[Buffer, ...] = tuple(
            dict.fromkeys(buffer for stage in self.stages for buffer in stage.buffers)
        )
        self._users: dict[Buffer, list[int]] = {buffer: [] for buffer in self.buffers}
        self._writers: dict[Buffer, list[int]] = {buffer: [] for buffer in self.buffers}
        cut = [(number, stage) for number, stage in enumerate(self.stages) if stage.grid]
        for number, stage in cut:
            for buffer in stage.buffers:
                self._users[buffer].append(number)
            for buffer in stage.written:
                self._writers[buffer].append(number)
        for _, stage in cut:
            spend(stage.op, COMPARISON * max(map(len, self._rivals(stage))))

    @cached_property
    def waits(self) -> tuple[dict[int, int], ...]:
        """For each stage, its distance from each stage of the same grid that it depends on."""
        return tuple(self._waits_of(stage) for stage in self.stages)

    def _waits_of(self, stage: Stage) -> dict[int, int]:
        if not stage.grid:
            return {}
        axes = stage.grid.cut_axes
        return {
            number: apart
            for number in sorted(set[int]().union(*self._rivals(stage)))
            if stage.grid == self.stages[number].grid
            if (apart := distance(stage, self.stages[number], axes)) is not None
        }

    def _rivals(self, stage: Stage) -> list[list[int]]:
        """For each of the stage's buffers, the cut stages with which it may conflict there."""
        return [(self._users if b in stage.written else self._writers)[b] for b in stage.buffers]

    @cached_property
    def busiest(self) -> list[Step]:
        """The steps of the outermost loop that does most work; all, if there is no loop."""
        loops = [list(walk_steps([node])) for node in self.body if isinstance(node, Repeat)]
        steps = max(
            loops or [list(walk_steps(self.body))],
            key=lambda steps: sum(self.stages[step.stage].work * times for step, times in steps),
        )
        return [step for step, _ in steps]

    @cached_property
    def heaviest(self) -> Stage:
        """The stage that does most at a time, among the busiest steps."""
        return max((self.stages[step.stage] for step in self.busiest), key=attrgetter("work"))

    def _steps(
        self, body: Sequence[ops.Node], unread: frozenset[Buffer] = frozenset()
    ) -> tuple[Step | Repeat, ...]:
        steps: list[Step | Repeat] = []
        for at, node in enumerate(body):
            if isinstance(node, ops.Loop):
                after = (body[later] for later in range(at + 1, len(body)))
                if inner := self._steps(node.body, unread | dead_outputs(node, after)):
                    steps.append(Repeat(node.count, inner))
            elif isinstance(node, Work):
                general = replace(node, scalars=tuple((n, 0) for n, _ in node.scalars))
                whole = isinstance(node, ops.Fill) and self._fills[node.target] > _MOST_CUT_FILLS
                stage = _stage(general, unread, whole)
                steps.append(Step(self._numbers.setdefault(stage, len(self._numbers)), node))
            elif node.external:
                raise NotNative(f"'{format_op(node)}' needs Python; move it out of the loop", node)
        return tuple(steps)


def walk_steps(body: Iterable[Step | Repeat], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step once, in order, with how often it runs."""
    for node in body:
        if isinstance(node, Repeat):
            yield from walk_steps(node.body, times * node.count)
        else:
            yield node, times


def _stage(op: Work, unread: frozenset[Buffer], whole: bool) -> Stage:
    # Buffers are equal by key, and two programs may give one key to different storage.
    described = attrgetter(*(each.name for each in fields(Buffer)))
    buffers = [effect.buffer for effect in op.effects]
    return _checked_stage(op, unread.intersection(buffers), whole, tuple(map(described, buffers)))


@lru_cache(maxsize=1 << 10)
def _checked_stage(op: Work, unread: frozenset[Buffer], whole: bool, layouts: object) -> Stage:
    stage = Stage(op, unread, whole)
    require_native(stage)
    return stage
