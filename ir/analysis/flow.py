"""Carries an analysis through rolled loops.

What an analysis finds in an iteration depends only on the state before it. So a loop's body is
visited until that state is one that was met already, and from there on the iterations repeat:

    iteration        0     1   2   3   4   ...   997  998    999
    state before     A     B   C   B   C   ...    B    C      B
                    lead   |--- the cycle, 499 times ---|    rest

Only A, B and C are worked out, and once more the rest, which leaves the state as the loop would.
Unlike the fixed point of a classic dataflow analysis, this merges no states. So the facts are exact
for each iteration, and can tell a stale read in the first step from one in every step.

Most loops repeat after two or three iterations, but nothing guarantees it. The enclosing `budget`
is what limits the work.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar

from graphdh.ir.budget import VISIT, spend
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Loop, Node, Op
from graphdh.ir.program import walk
from graphdh.ir.region import Region

Fact = TypeVar("Fact")
Fact_co = TypeVar("Fact_co", covariant=True)


class Analysis(Protocol[Fact_co]):
    """A state that is stepped over the ops of a resolved program."""

    backward: bool

    def __getitem__(self, buffer: Buffer) -> object:
        """The state of one buffer: a region, or a tuple with regions among its members."""

    def step(self, op: Op) -> Fact_co:
        """Move over `op`, and return what it found on arrival."""


@dataclass(frozen=True, slots=True)
class Visit(Generic[Fact]):
    op: Op
    fact: Fact


@dataclass(frozen=True, slots=True)
class Stretch(Generic[Fact]):
    """Consecutive iterations of a loop: `rounds` times, one for each of `bodies`."""

    bodies: tuple[Annotated[Fact], ...]
    rounds: int = 1


@dataclass(frozen=True, slots=True)
class LoopVisit(Generic[Fact]):
    """All iterations of a loop, in the order in which they run."""

    loop: Loop
    stretches: tuple[Stretch[Fact], ...]


Annotated: TypeAlias = tuple[Visit[Fact] | LoopVisit[Fact], ...]


def annotate(body: tuple[Node, ...], analysis: Analysis[Fact]) -> Annotated[Fact]:
    """The body with the analysis' fact at each op, in program order whichever way it runs.

    Raises `OverBudget` if the enclosing `budget` runs out.
    """
    order = -1 if analysis.backward else 1
    annotated = [
        _visit_loop(node, analysis) if isinstance(node, Loop) else _visit(node, analysis)
        for node in body[::order]
    ]
    return tuple(annotated[::order])


def visits(annotated: Annotated[Fact], times: int = 1) -> Iterator[tuple[Visit[Fact], int]]:
    """The visits in order, each with the number of executions that it stands for.

    Whatever repeats is given once by itself, and then once for all the other rounds. So the first
    visit that shows something is its first execution, and all that came before it has been counted.
    """
    for node in annotated:
        if isinstance(node, Visit):
            yield node, times
            continue
        for stretch in node.stretches:
            for rounds in filter(None, (1, stretch.rounds - 1)):
                for body in stretch.bodies:
                    yield from visits(body, times * rounds)


def mentioned(body: Iterable[Node]) -> list[Buffer]:
    """The buffers that the ops have an effect on, each once."""
    return list({effect.buffer: None for op, _ in walk(body) for effect in op.effects})


def _visit(op: Op, analysis: Analysis[Fact]) -> Visit[Fact]:
    fact = analysis.step(op)
    states = (analysis[effect.buffer] for effect in op.effects)
    parts = (part for state in states for part in (state if isinstance(state, tuple) else [state]))
    spend(op, VISIT, (part for part in parts if type(part) is Region))
    return Visit(op, fact)


def _visit_loop(loop: Loop, analysis: Analysis[Fact]) -> LoopVisit[Fact]:
    buffers = mentioned(loop.body)
    states: list[list[object]] = []
    bodies: list[Annotated[Fact]] = []
    while len(bodies) < loop.count and (state := [analysis[b] for b in buffers]) not in states:
        states.append(state)
        spend(next(walk(loop.body))[0], len(states))  # for the search among them
        bodies.append(annotate(loop.body, analysis))

    # The bodies were visited in the analysis' direction, and the result is in program order.
    order = -1 if analysis.backward else 1
    lead = loop.count if len(bodies) == loop.count else states.index(state)
    stretches = [Stretch((body,)) for body in bodies[:lead]]
    if cycle := bodies[lead:]:
        rounds, rest = divmod(loop.count - lead, len(cycle))
        stretches.append(Stretch(tuple(cycle[::order]), rounds))
        stretches += [Stretch((annotate(loop.body, analysis),)) for _ in range(rest)]
    return LoopVisit(loop, tuple(stretches[::order]))
