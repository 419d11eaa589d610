"""How far a rank's borrowed cells are up to date, and so where exchanges must be inserted.

A *borrowed* cell is a ghost cell that stands for the very same cell of the serial array on another
rank. A buffer's *depth* is the number of borrowed layers that hold their owners' values:

    exchange u                  u: 2
    w = smooth(u), 1 layer out  w: 1    it also computes a layer of borrowed cells, from fresh ones
    u = smooth(w)               u: 0    reads 1 layer of w, so it needs no exchange
    w = smooth(u), 1 layer out          needs 1 layer of u, so an exchange of u goes before it
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from graphdh.ir.buffer import Buffer, Name, Operand
from graphdh.ir.ops import Swap

Depths: TypeAlias = dict[Buffer, int]
Names: TypeAlias = dict[Name, Buffer]


class Update(NamedTuple):
    """What a call does to the depths."""

    reads: tuple[tuple[Operand, int], ...]
    """Each with how far the call reaches in it along a cut axis."""
    writes: tuple[Operand, ...]
    most: int
    """The borrowed layers that it writes."""
    replaces: bool = False
    """Whether it writes every borrowed cell, so that none keeps an older value."""

    def apply(self, names: Names, depths: Depths) -> None:
        left = (depths[_buffer(names, each)] - reach for each, reach in self.reads)
        depth = max(min((self.most, *left)), 0)
        for operand in self.writes:
            buffer = _buffer(names, operand)
            depths[buffer] = depth if self.replaces else min(depth, depths[buffer])


class Need(NamedTuple):
    """The next call reads so many borrowed layers."""

    operand: Operand
    depth: int


Entry: TypeAlias = Update | Need | Swap | None


class Loop:
    """A loop's body, and which of its needs get an exchange in every iteration."""

    def __init__(
        self,
        body: Sequence[Entry],
        names: Names,
        buffers: Collection[Buffer],
        exchanges_always: bool = False,
    ) -> None:
        self._body, self._names = body, dict(names)
        needs = (at for at, entry in enumerate(body) if isinstance(entry, Need))
        self.exchanged = set(needs if exchanges_always else ())
        """The positions of the needs that the loop's own writes would leave unmet."""
        fresh = {buffer: buffer.ghost_layers for buffer in buffers}
        while unmet := self._run(dict(names), dict(fresh), None):
            self.exchanged.add(unmet[0])

    def to_exchange_first(self, depths: Depths) -> list[Buffer]:
        """The buffers that are too far out of date for the loop to begin."""
        found: list[Buffer] = []
        while True:
            now = depths | {buffer: buffer.ghost_layers for buffer in found}
            if not (unmet := self._run(dict(self._names), dict(now), None)):
                return found
            stale = [buffer for buffer, depth in now.items() if depth < buffer.ghost_layers]
            found += [unmet[1]] if unmet[1] in stale else stale  # or it comes from one of those

    def advance(self, depths: Depths, iterations: int) -> None:
        """So many more iterations have run."""
        self._run(self._names, depths, iterations)

    def _run(self, names: Names, depths: Depths, count: int | None) -> tuple[int, Buffer] | None:
        """Gives the first need that is unmet. With no `count`, it runs until a state repeats."""
        seen: dict[tuple[object, ...], int] = {}
        done = 0
        while count is None or done < count:
            state = (*names.values(), *depths.values())
            if state in seen:
                if count is None:
                    break
                count, seen = done + (count - done) % (done - seen[state]), {}
                continue
            seen[state], done = done, done + 1
            for position, entry in enumerate(self._body):
                if isinstance(entry, Update):
                    entry.apply(names, depths)
                elif isinstance(entry, Swap):
                    names[entry.first], names[entry.second] = (
                        names[entry.second],
                        names[entry.first],
                    )
                elif entry:
                    buffer = _buffer(names, entry.operand)
                    if position in self.exchanged:
                        depths[buffer] = buffer.ghost_layers
                    elif depths[buffer] < entry.depth:
                        return position, buffer
        return None


def _buffer(names: Names, operand: Operand) -> Buffer:
    return names[operand] if isinstance(operand, Name) else operand
