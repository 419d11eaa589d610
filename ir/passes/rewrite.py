"""From facts about each execution of an op back to a rolled program.

A pass says what becomes of one op, given an analysis' fact there, and this module rebuilds the
loops. Iterations that come out alike are joined into a loop again. Where the first or the last only
has more ops, these move out, so that the loop keeps its count:

    as recorded      each execution edited      joined                  extra ops moved out
    (a b c)×50       a b c,  a c,  a c, ...     a b c (a c)×49          b (a c)×50

The last step needs b to be independent of a. Otherwise the first iteration stays peeled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from operator import itemgetter
from typing import TypeAlias

from graphdh.ir.analysis.flow import Analysis, Annotated, Fact, LoopVisit, Visit, annotate
from graphdh.ir.dependences.order import can_go_first, meets_the_outside
from graphdh.ir.loops import iteration, iterations
from graphdh.ir.ops import Loop, Node, Op
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import renamed

Body: TypeAlias = tuple[Node, ...]
_Slots: TypeAlias = tuple[Body, ...]
"""What has become of each node of a body."""


def contains(program: Program, kind: type[Op]) -> bool:
    return any(isinstance(op, kind) for op, _ in walk(program.body))


def repeats(program: Program, kind: type[Op]) -> bool:
    return any(times > 1 and isinstance(op, kind) for op, times in walk(program.body))


def remove(
    program: Program, analysis: Analysis[Fact], needless: Callable[[Op, Fact], bool]
) -> Program:
    """Drop the ops that are needless every time they run. Loops keep their counts."""

    def kept(bodies: Sequence[Annotated[Fact]]) -> Iterator[Node]:
        # The bodies are iterations of one loop, so a column is one node in each of them.
        for column in zip(*bodies, strict=True):
            if isinstance(first := column[0], LoopVisit):
                stretches = (
                    s for node in column if isinstance(node, LoopVisit) for s in node.stretches
                )
                if body := tuple(kept([body for each in stretches for body in each.bodies])):
                    yield replace(first.loop, body=body)
            elif not all(needless(v.op, v.fact) for v in column if isinstance(v, Visit)):
                yield first.op

    return replace(program, body=tuple(kept([annotate(program.body, analysis)])))


def specialize(
    program: Program, analysis: Analysis[Fact], edit: Callable[[Op, Fact], Op | None]
) -> Program:
    """Replace or drop each execution of an op by itself.

    An op that is left only in a loop's first or last iteration moves out of the loop if nothing
    is in its way. Otherwise the iterations that differ are peeled.
    """
    slots = _edited(annotate(program.body, analysis), edit, analysis.backward)
    return replace(program, body=_flat(slots))


@dataclass
class _Run:
    """`rounds` times, one iteration for each of `bodies`."""

    bodies: tuple[_Slots, ...]
    rounds: int


def _flat(slots: _Slots) -> Body:
    return tuple(node for slot in slots for node in slot)


def _edited(
    annotated: Annotated[Fact], edit: Callable[[Op, Fact], Op | None], backward: bool
) -> _Slots:
    slots: list[Body] = []
    for node in annotated:
        if isinstance(node, Visit):
            op = edit(node.op, node.fact)
            slots.append((op,) if op else ())
        else:
            runs = [
                _Run(tuple(_edited(b, edit, backward) for b in s.bodies), s.rounds)
                for s in node.stretches
            ]
            slots.append(tuple(_rolled(node.loop, _joined(runs, backward))))
    return tuple(slots)


def _joined(runs: list[_Run], backward: bool) -> list[_Run]:
    for run in runs:
        if all(body == run.bodies[0] for body in run.bodies):
            run.bodies, run.rounds = run.bodies[:1], run.rounds * len(run.bodies)
    # The steady state is the longest run. Of equally long ones, it is the one that the analysis
    # reached last.
    steady = max(runs if backward else runs[::-1], key=lambda run: run.rounds)
    joined: list[_Run] = []
    for run in runs:
        # Breaking up a loop to spare one iteration an op costs more than it saves.
        if run.rounds == len(run.bodies) == len(steady.bodies) == 1:
            pairs = zip(run.bodies[0], steady.bodies[0], strict=True)
            if all(slot in ((), usual) for slot, usual in pairs):
                run.bodies = steady.bodies
        if joined and joined[-1].bodies == run.bodies:
            joined[-1] = _Run(run.bodies, joined[-1].rounds + run.rounds)
        else:
            joined.append(run)
    return joined


def _rolled(loop: Loop, runs: list[_Run]) -> Iterator[Node]:
    hoisted = _absorb_first(runs, 1)
    runs.reverse()
    sunk = _absorb_first(runs, -1)
    runs.reverse()

    yield from iteration(replace(loop, body=hoisted), 0)
    first = 0
    for run in runs:
        yield from _cut(loop, run, first)
        first += run.rounds * len(run.bodies)
    yield from iteration(replace(loop, body=sunk), loop.count - 1)


def _cut(loop: Loop, run: _Run, first: int) -> Body:
    period, body = len(run.bodies), list[Node]()
    for phase, each in enumerate(map(_flat, run.bodies)):
        cut = iterations(replace(loop, body=each), first + phase, run.rounds, period)
        if run.rounds > 1 and isinstance(cut[0], Loop):
            cut = cut[0].body
        body += cut[: len(each)]
    if run.rounds == 1 or not body:
        return tuple(body)
    return (Loop(run.rounds, tuple(body), loop.steps and loop.steps * period),)


def _absorb_first(runs: list[_Run], order: int) -> Body:
    """Join a lone first iteration to those after it, if it only has more ops, and these can all
    go first. Returns them. With an `order` of -1, bodies are read from their end."""
    if len(runs) < 2 or (runs[0].rounds, len(runs[0].bodies), len(runs[1].bodies)) != (1, 1, 1):
        return ()
    unmatched = list(_flat(runs[1].bodies[0])[::order])
    # Match from the far end, so that of two equal ops the one nearer the front is the extra one.
    marked: list[tuple[Node, bool]] = []
    for node in _flat(runs[0].bodies[0])[::-order]:
        is_extra = not unmatched or node != unmatched[-1]
        if not is_extra:
            unmatched.pop()
        marked.append((node, is_extra))
    marked.reverse()
    extra = [node for node, is_extra in marked if is_extra]
    if unmatched or any(isinstance(node, Loop) for node in extra):
        return ()
    ops = [(op, is_extra) for node, is_extra in marked for op, _ in [*walk([node])][::order]]
    if not _may_move(ops):
        return ()
    del runs[0]
    runs[0].rounds += 1
    return tuple(extra[::order])


def _may_move(ops: list[tuple[Op, bool]]) -> bool:
    """Whether the ops that are paired with True may move to the front."""
    while ops and not ops[-1][1]:
        ops.pop()
    for op, moves in dropwhile(itemgetter(1), ops):
        # A swap changes no value, but past it an op would seem to act on another array.
        if renamed(op) or (moves and (meets_the_outside(op) or not op.effects)):
            return False
    return can_go_first(ops)
