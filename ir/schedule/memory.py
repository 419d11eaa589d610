"""How much memory is held at each moment of a schedule."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.ops import Allocate, Bind
from graphdh.ir.resolve import Names
from graphdh.ir.schedule.dispatch import Slot
from graphdh.ir.schedule.tasks import Run


class Level(NamedTuple):
    """The bytes held from `time` on."""

    time: float
    host: int
    device: int


def levels(runs: Sequence[Run], slots: Mapping[Run, Slot]) -> tuple[Level, ...]:
    """The level at the start and at each change. `slots` has every run that got a lane."""
    changes: defaultdict[float, Counter[Side]] = defaultdict(Counter, {0.0: Counter()})
    for buffer, (start, end) in _lifetimes(runs, slots).items():
        changes[start][buffer.side] += buffer.nbytes
        changes[end][buffer.side] -= buffer.nbytes
    held, found = Counter[Side](), []
    for time in sorted(changes.keys() - {math.inf}):
        held.update(changes[time])
        found.append(Level(time, held[Side.HOST], held[Side.DEVICE]))
    return tuple(found)


def _lifetimes(runs: Sequence[Run], slots: Mapping[Run, Slot]) -> dict[Buffer, tuple[float, float]]:
    """A buffer is held from its first use to its last, and for as long as it bears a name.

    It gets the name with the op recorded next, and loses it with the op recorded last before.
    """
    spans: dict[Buffer, tuple[float, float]] = {}

    def hold(buffer: Buffer, start: float, end: float) -> None:
        first, last = spans.get(buffer, (start, end))
        spans[buffer] = min(first, start), max(last, end)

    names, fresh, now = Names(), list[Buffer](), 0.0
    for run in runs:
        op = run.task.op
        if slot := slots.get(run):
            for buffer in fresh:
                hold(buffer, slot.start, slot.start)
            for effect in op.effects:
                hold(effect.buffer, slot.start, slot.end)
            fresh, now = [], slot.end
        elif isinstance(op, Allocate | Bind):
            if released := names.buffers.get(op.name):
                hold(released, now, now)
            fresh = [each for each in (*fresh, op.buffer) if each and each != released]
        names.apply(op)
    for buffer in names.buffers.values():
        hold(buffer, now, math.inf)
    return spans
