"""The part of a domain that one MPI rank holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graphdh.ir.region import Box


@dataclass(frozen=True)
class Block:
    """One cell of a grid of ranks. Along an axis, the lengths of blocks differ by one at most.

    Boxes are in the coordinates of the array that a serial run would have, where the first ghost
    cell is 0. A rank's own array starts at `offset` in those.
    """

    domain: tuple[int, ...]
    periodicity: tuple[bool, ...]
    grid: tuple[int, ...]
    """How many blocks there are along each axis."""
    place: tuple[int, ...]

    @cached_property
    def offset(self) -> tuple[int, ...]:
        return self._corner(0)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Without ghost layers."""
        return tuple(b - a for a, b in zip(self.offset, self._corner(1), strict=True))

    @property
    def rank(self) -> int:
        return sum(at * math.prod(self.grid[:axis]) for axis, at in enumerate(self.place))

    @property
    def split(self) -> tuple[int, ...]:
        """The axes along which there are several blocks."""
        return tuple(axis for axis, count in enumerate(self.grid) if count > 1)

    @property
    def wraps_within(self) -> tuple[bool, ...]:
        """For each axis. One that is cut wraps by way of messages, and not within the block."""
        return tuple(wraps and n == 1 for wraps, n in zip(self.periodicity, self.grid, strict=True))

    def of_rank(self, rank: int) -> Block:
        place = (rank // math.prod(self.grid[:axis]) % n for axis, n in enumerate(self.grid))
        return replace(self, place=tuple(place))

    def along(self, axis: int) -> list[Block]:
        """The row of blocks along that axis that has this one, in order."""
        before, after = self.place[:axis], self.place[axis + 1 :]
        return [replace(self, place=(*before, at, *after)) for at in range(self.grid[axis])]

    def neighbour(self, direction: Sequence[int]) -> Block | None:
        """None behind a wall. Along a periodic axis, it may be this block."""
        place = []
        for at, step, count, wraps in zip(
            self.place, direction, self.grid, self.periodicity, strict=True
        ):
            if not (wraps or 0 <= at + step < count):
                return None
            place.append((at + step) % count)
        return replace(self, place=tuple(place))

    def box(self, layers: int, outer: int, inner: int) -> Box:
        """Its cells in an array with so many ghost `layers`: with `outer` of them at the domain's
        border, and `inner` of them towards other blocks."""
        return tuple(
            range(
                layers + start - (inner if start else outer),
                layers + start + length + (inner if start + length < whole else outer),
            )
            for start, length, whole in zip(self.offset, self.shape, self.domain, strict=True)
        )

    def held(self, layers: int) -> Box:
        return self.box(layers, layers, layers)

    def owned(self, layers: int) -> Box:
        """Each cell of the serial array, ghost cells included, has exactly one owner."""
        return self.box(layers, layers, 0)

    def fits(self, shape: Sequence[int], layers: int) -> bool:
        """Whether it is well formed, and an array of this shape holds it."""
        parts = (self.domain, self.periodicity, self.grid, self.place, shape)
        return (
            len(set(map(len, parts))) == 1
            and all(0 <= at < count for at, count in zip(self.place, self.grid, strict=True))
            and tuple(shape) == tuple(length + 2 * layers for length in self.shape)
        )

    def _corner(self, step: int) -> tuple[int, ...]:
        axes = zip(self.place, self.domain, self.grid, strict=True)
        return tuple((at + step) * length // count for at, length, count in axes)
