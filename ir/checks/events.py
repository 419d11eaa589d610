"""What a check is given: each op with all that the analyses know there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass

from graphdh.ir import ops
from graphdh.ir.analysis.flow import Annotated, Fact, Visit, annotate, mentioned, visits
from graphdh.ir.analysis.state import State
from graphdh.ir.analysis.sweep import is_pointwise, reached, reaching
from graphdh.ir.analysis.taint import Taint, Taints
from graphdh.ir.analysis.updates import unplaced, updates
from graphdh.ir.analysis.validity import Validity
from graphdh.ir.analysis.wall_state import WallState
from graphdh.ir.analysis.walls import Lapse, WallFacts, Walls
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.finding import Finding
from graphdh.ir.dependences.liveness import Live, Liveness
from graphdh.ir.program import Program, numbers_of, walk
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import Names
from graphdh.ir.words import counted


@dataclass(frozen=True, slots=True)
class Use:
    """One effect of an op."""

    effect: ops.Effect
    buffer: Buffer
    array: str
    """The name that the buffer bears at the op."""
    state: State
    """Before the op."""
    live: Region
    """The cells that are read after the op."""
    lasting: Region
    """Those, and the inner cells that are still there at the end."""
    needed: Region
    """Of those, the ones that no select may discard, and that were not just scratch."""
    walls: WallState
    """Before the op."""
    lapses: tuple[Lapse, ...]
    taints: tuple[Taint, ...]
    """Before the op."""


@dataclass(frozen=True, slots=True, eq=False)
class Event:
    """An op, standing for `times` executions that all find the same."""

    op: ops.Op
    uses: tuple[Use, ...]
    times: int
    index: int
    """How often its line had made this call before."""
    position: int
    """Its place among the events."""
    after: str | None
    """How far the run had got, if the op's line runs too seldom to tell."""
    sets_walls: bool = False
    """Whether it is a kernel that writes for no cell of the domain, as a boundary's does."""

    def use_of(self, buffer: Buffer) -> Use | None:
        """The use of that buffer, the writing one if there are several."""
        uses = (use for use in self.uses if use.buffer == buffer)
        return max(uses, key=lambda use: use.effect.must_write.size, default=None)

    def finding(
        self,
        code: str,
        array: str | None,
        message: str,
        *,
        caused_by: ops.Op | None = None,
        **details: str | None,
    ) -> Finding:
        cause, cells, fix = map(details.get, ("cause", "cells", "help"))
        where = self.op.site, message, self.times, self.index
        own, blamed = numbers_of([self.op]), numbers_of([caused_by])
        return Finding(
            code, array, *where, cause, cells, fix, after=self.after, ops=own, cause_ops=blamed
        )


def events_of(program: Program) -> list[Event]:
    """The events of a resolved program, in order. Their number does not grow with a loop's count.

    An event that stands for many comes after one for the iteration before. So a check may remember
    what it saw in earlier events, back to the same op of the previous iteration.
    """
    live: dict[int, tuple[Live, ...]] = {}
    body = tuple(_spread(annotate(program.body, _Outlook(mentioned(program.body))), live))

    names, calls, events = Names(), Counter[object](), list[Event]()
    totals, (clock, ticks), ticked = _calls_per_line(program), _most_called_kernel(program), 0
    for visit, times in visits(annotate(body, _Hindsight(body))):
        op, (states, walls, taints) = visit.op, visit.fact
        read, lasting, needed = live[id(op)]
        facts = zip(states, read, lasting, needed, walls.states, walls.lapses, taints, strict=True)
        uses = tuple(
            Use(effect, effect.buffer, names.label(effect.buffer), *each)
            for effect, each in zip(op.effects, facts, strict=True)
        )
        call = op.site, type(op), _operand(op, uses)
        seldom = ticked and 2 * totals[op.site, type(op)] <= ticks
        after = f"{counted(ticked, 'call')} of kernel {clock!r}" if seldom else None
        events.append(Event(op, uses, times, calls[call], len(events), after, walls.sets_walls))
        ticked += times * (isinstance(op, ops.Launch) and op.kernel.name == clock)
        calls[call] += times
        names.apply(op)
    return events


def _calls_per_line(program: Program) -> Counter[object]:
    totals = Counter[object]()
    for op, times in walk(program.body):
        totals[op.site, type(op)] += times
    return totals


def _most_called_kernel(program: Program) -> tuple[str, int]:
    """Its calls are the nearest that a trace has to the script's count of time steps."""
    totals, cells = Counter[str](), Counter[str]()
    for op, times in walk(program.body):
        if isinstance(op, ops.Launch) and op.space is not None:
            totals[op.kernel.name] += times
            cells[op.kernel.name] += times * op.visits
    # By the cells that it visits, since the walls may have several kernels of one name.
    return max(totals.items(), key=lambda item: cells[item[0]], default=("", 0))


class _Results(Liveness):
    """An error needs a reader that counts. Holding an array, or sweeping all of it cell by cell,
    is no use of its ghost cells."""

    def read(self, op: ops.Op, effect: ops.Effect) -> Region:
        pointwise = isinstance(op, ops.Launch) and is_pointwise(op)
        if pointwise or isinstance(op, ops.View) or op.unseen:
            return effect.may_read & effect.buffer.inner
        return effect.may_read


class _Needs(_Results):
    """Only certain reads count, and a pointwise kernel's only for the results that are needed."""

    def __init__(self, at_end: Mapping[Buffer, Region]) -> None:
        super().__init__(at_end, removable=lambda op: isinstance(op, ops.Launch))
        self._after: Live = ()

    def step_to(self, op: ops.Op, read: Live) -> Live:
        """`read` is what later ops may read, of each effect's buffer."""
        for effect, cells in zip(op.effects, read, strict=True):
            if isinstance(op, ops.Launch) and effect.may_read and not effect.may_write:
                # The kernel takes what it wants of its input. The rest is no result of the run.
                self._live[effect.buffer] = self[effect.buffer] & cells
        self._after = tuple(self[effect.buffer] for effect in op.effects)
        return self.step(op)

    def read(self, op: ops.Op, effect: ops.Effect) -> Region:
        if not isinstance(op, ops.Launch) or op.unseen:
            return super().read(op, effect)
        if not is_pointwise(op):
            return effect.must_read
        index = next(n for n, each in enumerate(op.effects) if each is effect)
        found = [unplaced(op, index)]
        for each in updates(op):
            cells = each.cells & Region.union(map(reaching, each.writes, self._after))
            found.append(reached(each.reads[index], cells))
        return Region.union(found)


class _Hindsight:
    """The forward analyses, stepped together so that a loop repeats in all of them."""

    backward = False

    def __init__(self, body: tuple[ops.Node, ...]) -> None:
        self._validity, self._walls, self._taints = Validity(), Walls(body), Taints()

    def __getitem__(self, buffer: Buffer) -> tuple[object, ...]:
        taints = self._taints[buffer]
        return *self._validity[buffer], *self._walls[buffer], taints, *(t.cells for t in taints)

    def step(self, op: ops.Op) -> tuple[tuple[State, ...], WallFacts, list[tuple[Taint, ...]]]:
        states, walls = self._validity.step(op).states, self._walls.step(op)
        return states, walls, list(self._taints.step(op, states, walls))


class _Outlook:
    """Liveness three times over, for a `Use`'s `live`, `lasting` and `needed`."""

    backward = True

    def __init__(self, buffers: list[Buffer]) -> None:
        self._read = _Results(dict.fromkeys(buffers, EMPTY))
        at_end = {buffer: buffer.inner for buffer in buffers}
        self._lasting = _Results(at_end, removable=lambda op: isinstance(op, ops.Launch))
        self._needs = _Needs(at_end)

    def __getitem__(self, buffer: Buffer) -> tuple[Region, ...]:
        return self._read[buffer], self._lasting[buffer], self._needs[buffer]

    def step(self, op: ops.Op) -> tuple[Live, ...]:
        read = self._read.step(op)
        return read, self._lasting.step(op), self._needs.step_to(op, read)


def _spread(annotated: Annotated[Fact], live: dict[int, Fact]) -> Iterator[ops.Node]:
    """A body in which each op is an object of its own, with the same liveness each time it runs."""
    for node in annotated:
        if isinstance(node, Visit):
            op = copy(node.op) if id(node.op) in live else node.op
            live[id(op)] = node.fact
            yield op
        else:
            for stretch in node.stretches:
                body = tuple(each for body in stretch.bodies for each in _spread(body, live))
                yield ops.Loop(stretch.rounds, body)


def _operand(op: ops.Op, uses: tuple[Use, ...]) -> str | None:
    """What tells apart the calls that one line makes."""
    if isinstance(op, ops.Launch):
        return op.kernel.name
    if isinstance(op, ops.Swap):
        return op.first.array
    return uses[0].array if uses else None
