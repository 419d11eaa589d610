"""Cutting what an MPI rank receives down to what it reads. Only the receiver knows its walls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from graphdh.ir.analysis.halo import trimmed
from graphdh.ir.analysis.liveness import Live, Liveness
from graphdh.ir.ops import Exchange, Loop, Op
from graphdh.ir.passes.rewrite import specialize
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import swap_period
from graphdh.ir.resolve import Names, resolve

Phase: TypeAlias = tuple[Op, ...]
"""The resolved ops of one iteration. A loop has as many phases as its swap period is long."""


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


def receiving_less(whole: Sequence[Phase]) -> list[Phase]:
    """Each phase as it may run if a whole period follows it. What it sends is left as it was.

    Copies with peers keep their places, even if nothing is left of them.
    """
    found = []
    for at, phase in enumerate(whole):
        liveness = Liveness()
        for op in reversed([op for later in (*whole[at + 1 :], *whole[: at + 1]) for op in later]):
            liveness.step(op)
        found.append(tuple(reversed([_trimmed(op, liveness.step(op)) for op in reversed(phase)])))
    return found


def trim_receives(program: Program) -> Program:
    """One rank's program, with the bytes that it would receive if all of it were replayed."""
    return specialize(resolve(program), Liveness(), _trimmed)


def _trimmed(op: Op, live: Live) -> Op:
    if not isinstance(op, Exchange):
        return op
    copies = (
        copy if copy.peer is None else replace(copy, destination=copy.destination & live[0])
        for copy in trimmed(op.copies, live[0])[0]
    )
    return replace(op, copies=tuple(copies))
