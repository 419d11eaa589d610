"""A resolved program as stages, with what each must wait for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from operator import attrgetter

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.plan.distance import distance
from graphdh.ir.plan.stage import NotNative, Stage, Work, require_native
from graphdh.ir.printer import format_op
from graphdh.ir.program import walk
from graphdh.ir.region import Region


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
    """Raises `NotNative` for an op that it cannot hold. Ops that move no value are left out."""

    def __init__(self, body: Iterable[ops.Node]) -> None:
        self._numbers: dict[Stage, int] = {}
        self.body = self._steps(tuple(body))
        self.stages = tuple(self._numbers)
        self.buffers: tuple[Buffer, ...] = tuple(
            dict.fromkeys(buffer for stage in self.stages for buffer in stage.buffers)
        )

    @cached_property
    def waits(self) -> tuple[dict[int, int], ...]:
        """For each stage, its distance from each stage of the same grid that it depends on."""
        return tuple(
            {
                number: apart
                for number, other in enumerate(self.stages)
                if stage.grid and stage.grid == other.grid
                if (apart := distance(stage, other)) is not None
            }
            for stage in self.stages
        )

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
                if inner := self._steps(node.body, unread | _unread(node, body[at + 1 :])):
                    steps.append(Repeat(node.count, inner))
            elif isinstance(node, Work):
                general = replace(node, scalars=tuple((n, 0) for n, _ in node.scalars))
                stage = _stage(general, unread)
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


def _unread(loop: ops.Loop, after: Sequence[ops.Node]) -> frozenset[Buffer]:
    """The buffers that a loop only writes, and the next op on which writes all that again."""
    effects = [effect for op, _ in walk(loop.body) for effect in op.effects]
    open_ = {e.buffer for e in effects} - {e.buffer for e in effects if e.may_read}
    found = set()
    for node in after:
        if not open_ or isinstance(node, ops.Loop):
            break
        for buffer in open_ & {effect.buffer for effect in node.effects}:
            open_.remove(buffer)
            later = [effect for effect in node.effects if effect.buffer == buffer]
            written = Region.union(e.may_write for e in effects if e.buffer == buffer)
            kept = written - Region.union(effect.must_write for effect in later)
            if not (kept or any(effect.may_read for effect in later)):
                found.add(buffer)
    return frozenset(found)


def _stage(op: Work, unread: frozenset[Buffer]) -> Stage:
    # Buffers are equal by key, and two programs may give one key to different storage.
    described = attrgetter(*(each.name for each in fields(Buffer)))
    buffers = [effect.buffer for effect in op.effects]
    return _checked_stage(op, unread.intersection(buffers), tuple(map(described, buffers)))


@lru_cache(maxsize=1 << 10)
def _checked_stage(op: Work, unread: frozenset[Buffer], layouts: object) -> Stage:
    stage = Stage(op, unread)
    require_native(stage)
    return stage
