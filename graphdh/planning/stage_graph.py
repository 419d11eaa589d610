"""A plan's ops as stages that may be cut up and interleaved, with what each must wait for.

This is what tiling in time rests on. A plain loop sweeps the whole grid once in each step, so a
grid that is larger than the cache comes from memory every time. But step 2 may run at a row as soon
as step 1 has run on all rows within its stencil's reach. So several steps move through the grid
together, each a little behind the one before, while their rows are still in the cache:

    step 3   # # # # > . . . . . . .        #  done
    step 2   # # # # # > . . . . . .        >  the row that it does next
    step 1   # # # # # # > . . . . .        .  still to do
             rows of the slowest axis

How far one stage must trail another is their *distance*, which follows from their footprints. It
also keeps a stage from overwriting what an earlier one has yet to read, so all happens in place.

A periodic exchange seems to tie the first row to the last. So the axis is taken as a ring, on which
a ghost cell lies where the cell that it mirrors does (grid.py). The exchange then moves nothing
along the ring, and is a stage like any other. A stage that cannot be cut has no grid: all before
it finish, and it runs whole. team.hpp in codegen/cpp shares a sweep among threads.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import TypeAlias

from graphdh.ir import ops
from graphdh.ir.budget import COMPARISON, spend
from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.distance import distance
from graphdh.ir.dependences.liveness import dead_outputs
from graphdh.ir.printer import format_op
from graphdh.ir.program import walk
from graphdh.ir.symbols import TripCount
from graphdh.planning.grid import Grid
from graphdh.planning.stage import NotNative, Stage, Work, require_native

_MOST_CUT_FILLS = 16
"""More fills of one array than this are mostly of a few cells each. They run whole, which spares
comparing each with all the others."""


@dataclass(frozen=True)
class StageCall:
    """One place in the program where a stage runs. Calls that differ only in scalars share one."""

    stage: int
    """Its position in `StageGraph.stages`."""
    op: Work


class Step(Enum):
    BEGIN = auto()
    SEND = auto()
    RECEIVE = auto()


@dataclass(frozen=True)
class Mark:
    """On MPI ranks: the place at which a time step begins, or its messages leave or arrive."""

    step: Step
    send: int = 0
    """Which messages, as a position in `RankGraph.sends`."""


@dataclass(frozen=True)
class StageLoop:
    count: int
    body: tuple[StageNode, ...]

    @property
    def is_open(self) -> bool:
        """Whether the count is a `TripCount`, which each run fills in."""
        return isinstance(self.count, TripCount)


StageNode: TypeAlias = StageCall | StageLoop | Mark


class StageGraph:
    """Ops that move no value are left out.

    Raises `NotNative` for an op that it cannot hold, and `OverBudget` if finding `waits` would take
    more than the enclosing `budget` has left.
    """

    def __init__(self, body: Iterable[ops.Node]) -> None:
        body = tuple(body)
        fills = {(op.target, op.cells) for op, _ in walk(body) if isinstance(op, ops.Fill)}
        self._fills = Counter(target for target, _ in fills)
        self._numbers: dict[Stage, int] = {}
        self.body = self._laid_out(body)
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

    def _laid_out(self, body: Sequence[ops.Node]) -> tuple[StageNode, ...]:
        return self._calls(body)

    def interior(self, grid: Grid) -> dict[int, range]:
        """For each axis that is cut among ranks: where the grid's stages touch no message."""
        return {}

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
    def busiest(self) -> list[StageCall]:
        """The calls of the outermost loop that does most work; all, if there is no loop."""
        loops = [list(walk_calls([node])) for node in self.body if isinstance(node, StageLoop)]
        calls = max(
            loops or [list(walk_calls(self.body))],
            key=lambda calls: sum(self.stages[call.stage].work * times for call, times in calls),
        )
        return [call for call, _ in calls]

    @cached_property
    def heaviest(self) -> Stage:
        """The stage that does most at a time, among the busiest calls."""
        return max((self.stages[call.stage] for call in self.busiest), key=attrgetter("work"))

    def _calls(
        self, body: Sequence[ops.Node], unread: frozenset[Buffer] = frozenset()
    ) -> tuple[StageCall | StageLoop, ...]:
        calls: list[StageCall | StageLoop] = []
        for at, node in enumerate(body):
            if isinstance(node, ops.Loop):
                after = (body[later] for later in range(at + 1, len(body)))
                if inner := self._calls(node.body, unread | dead_outputs(node, after)):
                    calls.append(StageLoop(node.count, inner))
            else:
                whole = isinstance(node, ops.Fill) and self._fills[node.target] > _MOST_CUT_FILLS
                if (stage := native_stage(node, unread, whole)) and isinstance(node, Work):
                    number = self._numbers.setdefault(stage, len(self._numbers))
                    calls.append(StageCall(number, node))
        return tuple(calls)


def walk_calls(body: Iterable[StageNode], times: int = 1) -> Iterator[tuple[StageCall, int]]:
    """Each call once, in order, with how often it runs."""
    for node in body:
        if isinstance(node, StageLoop):
            yield from walk_calls(node.body, times * node.count)
        elif isinstance(node, StageCall):
            yield node, times


def native_stage(
    op: ops.Op, unread: frozenset[Buffer] = frozenset(), whole: bool = False
) -> Stage | None:
    """None for an op that moves no value. Raises `NotNative` if native code cannot run it."""
    if op.external:
        raise NotNative(f"'{format_op(op)}' needs Python; move it out of the loop", op)
    if not isinstance(op, Work):
        return None
    op = replace(op, scalars=tuple((name, 0) for name, _ in op.scalars))
    # Buffers are equal by key, and two programs may give one key to different memory.
    described = attrgetter(*(each.name for each in fields(Buffer)))
    buffers = [effect.buffer for effect in op.effects]
    return _checked_stage(op, unread.intersection(buffers), whole, tuple(map(described, buffers)))


@lru_cache(maxsize=1 << 10)
def _checked_stage(op: Work, unread: frozenset[Buffer], whole: bool, layouts: object) -> Stage:
    stage = Stage(op, unread, whole)
    require_native(stage)
    return stage
