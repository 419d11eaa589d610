"""Cutting what an MPI rank receives down to what it reads. Only the receiver knows its walls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from graphdh.ir.dependences.liveness import Liveness
from graphdh.ir.ops import Exchange, Loop, Op
from graphdh.ir.passes.trim_exchanges import TrimExchanges
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import swap_period
from graphdh.ir.resolve import Names, resolve

Phase: TypeAlias = tuple[Op, ...]
"""The resolved ops of one iteration. A loop has as many phases as its swap period is long."""

_TRIM = TrimExchanges(receives=True)


def phases(names: Names, loop: Loop) -> list[Phase]:
    """Of a loop that holds no other, and finds `names` at its start."""
    found = []
    for _ in range(swap_period(loop)):
        resolved = []
        for op, _ in walk(loop.body):
            resolved.append(op.rebound(names.__getitem__))
            names.apply(op)
        found.append(tuple(resolved))
    return found


def receiving_what_lasts(phase: Phase) -> Phase:
    """Without the cells that the phase overwrites unread, as a boundary's kernel does."""
    return _trimmed(phase, Liveness())


def _trimmed(phase: Phase, after: Liveness) -> Phase:
    edited = [_TRIM.edit(op, after.step(op)) or _emptied(op) for op in reversed(phase)]
    return tuple(reversed(edited))


def receiving_less(whole: Sequence[Phase]) -> list[Phase]:
    """Each phase as it may run if a whole period follows it. What it sends is left as it was.

    Copies with peers keep their places, even if nothing is left of them.
    """
    found = []
    for at, phase in enumerate(whole):
        liveness = Liveness()
        # Going back through one whole period shows what is live at the end of this phase.
        for op in reversed([op for later in (*whole[at + 1 :], *whole[: at + 1]) for op in later]):
            liveness.step(op)
        found.append(_trimmed(phase, liveness))
    return found


def trim_receives(program: Program) -> Program:
    """One rank's program, with the bytes that it would receive if all of it were replayed."""
    return _TRIM.apply(resolve(program), {})


def _emptied(op: Op) -> Op:
    """Ranks pair their exchanges by position, so one with nothing left to do keeps its place."""
    return replace(op, copies=()) if isinstance(op, Exchange) else op
