"""Names and buffers: what a script calls an array, and the memory behind it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import product
from typing import TypeAlias

from graphdh.ir.block import Block
from graphdh.ir.region import Region

Margins: TypeAlias = tuple[tuple[int, int], ...]
"""For each spatial axis, the ghost layers below and above the inner cells."""


class Side(StrEnum):
    HOST = "host"
    DEVICE = "device"

    __hash__ = str.__hash__  # Enum's own is written in Python, and sides are in every key

    @property
    def other(self) -> Side:
        return Side.DEVICE if self is Side.HOST else Side.HOST


@dataclass(frozen=True)
class Name:
    """An array's name on one side of one data handling. Swaps change the buffer it denotes."""

    handling: int
    array: str
    side: Side

    @property
    def other_side(self) -> Name:
        """The same array on the other side."""
        return Name(self.handling, self.array, self.side.other)


class Origin(StrEnum):
    """Who made a buffer."""

    HANDLING = "handling"
    FOREIGN = "foreign"
    """The script, which may read or write it between any two calls."""
    INDEX_LIST = "index list"
    """A boundary handling or the script; it lists the cells that a kernel visits."""


@dataclass(frozen=True)
class Copy:
    """One part of an exchange: `destination` is `source`, shifted.

    With a `peer`, which is another MPI rank, `source` is sent to it and `destination` comes from
    it. Either may then be empty, and the n-th source pairs with the peer's n-th destination.
    """

    source: Region
    destination: Region
    peer: int | None = None

    @cached_property
    def offset(self) -> tuple[int, ...]:
        """What carries a source cell to its destination, the component axis included."""
        pairs = zip(self.source.bounds(), self.destination.bounds(), strict=True)
        return tuple(to.start - start.start for start, to in pairs)


@dataclass(frozen=True)
class Buffer:
    """A block of memory. Its first four fields and `rank` are its key.

    `array` is the name it was made for. NumPy sees it with shape `shape + value_shape` and
    `strides` in bytes. Regions see the value axes flattened, in C order, into a leading component
    axis.
    """

    handling: int
    array: str
    side: Side
    generation: int = 0
    shape: tuple[int, ...] = field(default=(), compare=False)
    """Cells along each spatial axis, ghost layers included."""
    value_shape: tuple[int, ...] = field(default=(), compare=False)
    dtype: str = field(default="float64", compare=False)
    itemsize: int = field(default=8, compare=False)
    strides: tuple[int, ...] = field(default=(), compare=False)
    ghost_layers: int = field(default=0, compare=False)
    periodic: tuple[bool, ...] = field(default=(), compare=False)
    origin: Origin = field(default=Origin.HANDLING, compare=False)
    members: tuple[tuple[str, str, int], ...] = field(default=(), compare=False)
    """For a struct dtype, each member's name, dtype and byte offset."""
    contents: bytes = field(default=b"", compare=False, repr=False)
    """For an index list, its entries when first used, with the padding zeroed."""
    block: Block | None = field(default=None, compare=False, repr=False)
    """Under MPI, the part of the domain that it holds. Only unsplit axes count as `periodic`."""
    rank: int = field(default=0, repr=False)
    """Tells apart the buffers of a program's `ranks`."""
    uneven_layers: tuple[tuple[int, int], ...] = field(default=(), compare=False, repr=False)
    """Its `margins`, if they differ, as a lattice's do. `ghost_layers` is then 0."""
    patch: bool = field(default=False, compare=False, repr=False)
    """Whether it is a `PatchData`'s, which advice must not take for a data handling's."""
    added_layers: Margins = field(default=(), compare=False, repr=False)
    """Under MPI, how many of its ghost layers the serial array lacks, below and above along each
    axis. A block needs them for its neighbours' cells, even if the script's field has none."""

    @property
    def margins(self) -> Margins:
        return self.uneven_layers or ((self.ghost_layers, self.ghost_layers),) * len(self.shape)

    @property
    def inner_ranges(self) -> tuple[range, ...]:
        """For each spatial axis, the indices of the inner cells."""
        pairs = zip(self.margins, self.shape, strict=True)
        return tuple(range(below, n - above) for (below, above), n in pairs)

    @property
    def components(self) -> int:
        return math.prod(self.value_shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.components * self.itemsize

    @cached_property
    def cells(self) -> Region:
        return Region.box(range(self.components), *map(range, self.shape))

    @cached_property
    def inner(self) -> Region:
        """All cells but the ghost layers."""
        return Region.box(range(self.components), *self.inner_ranges)

    def ghosts(self, direction: tuple[int, ...]) -> Region:
        """The ghost cells at one face, edge or corner, such as (-1, 0) for the face x-."""
        axes = (
            (range(inner.start), inner, range(inner.stop, n))[step + 1]
            for step, inner, n in zip(direction, self.inner_ranges, self.shape, strict=True)
        )
        return Region.box(range(self.components), *axes)

    @cached_property
    def borrowed(self) -> Region:
        """Under MPI, the ghost cells that stand for the very same cell on another rank.

        Inserted exchanges keep them up to date, so no mistake of the script's can show in them.
        """
        directions = product((-1, 0, 1), repeat=len(self.shape)) if self.block else ()
        return Region.union(self.ghosts(each) for each in directions if self._is_borrowed(each))

    def _is_borrowed(self, direction: tuple[int, ...]) -> bool:
        axes = zip(self.block.place, direction, self.block.grid, strict=True) if self.block else ()
        return any(step and 0 <= at + step < count for at, step, count in axes)

    @cached_property
    def mirrors(self) -> tuple[Copy, ...]:
        """The copies of a full exchange, in pystencils' order: which ghost cells mirror which.

        For a peer's cells, those on this side of the border stand in: all ranks run one script, so
        the two are written together.
        """
        layers, split = self.ghost_layers, self.block.split if self.block else ()
        mirrored = [wraps or axis in split for axis, wraps in enumerate(self.periodic)]
        if not (layers or self.uneven_layers) or not any(mirrored):
            return ()
        inner = enumerate(self.inner_ranges)
        periods = [layers if axis in split else each.stop - each.start for axis, each in inner]
        copies = []
        for direction in product(*((-1, 0, 1) if each else (0,) for each in mirrored)):
            other = self.block and self.block.neighbour(direction)
            if any(direction) and (other or not self.block) and not self._is_borrowed(direction):
                back = [-step * period for step, period in zip(direction, periods, strict=True)]
                ghosts = self.ghosts(direction)
                peer = other.rank if other and other != self.block else None
                if ghosts or not self.uneven_layers:
                    copies.append(Copy(ghosts.shifted(back), ghosts, peer))
        return tuple(copies)


Operand: TypeAlias = Name | Buffer
"""What an op acts on: whichever buffer bears a name at that time, or one particular buffer."""
