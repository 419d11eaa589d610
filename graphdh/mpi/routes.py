"""Which cells travel between which ranks. Every rank works this out alone, and all agree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product, zip_longest

from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.region import EMPTY, Box, Region
from graphdh.mpi.selection import clipped

Routes = Callable[[Block, Block], Iterator[Copy]]
"""What goes from one block to another, in the serial array's coordinates."""


def whole(buffer: Buffer) -> Buffer:
    """The buffer that a serial run would have. It has no strides."""
    assert buffer.block
    shape = tuple(length + 2 * buffer.ghost_layers for length in buffer.block.domain)
    return replace(buffer, shape=shape, strides=(), periodic=buffer.block.periodicity, block=None)


def exchange_copies(buffer: Buffer, serial: Sequence[Copy]) -> tuple[Copy, ...]:
    """This rank's part in making the `serial` copies and refreshing the other borrowed cells.

    Afterwards each cell that a rank holds is what it would be in the serial array.
    """
    layers, components = buffer.ghost_layers, buffer.components
    overwritten = Region.union(copy.destination for copy in serial)

    def routes(sender: Block, receiver: Block) -> Iterator[Copy]:
        own = owned(buffer, sender)
        held = _cells(components, receiver.held(layers))
        for copy in serial:
            if reached := copy.destination & held:
                source = reached.shifted([-step for step in copy.offset]) & own
                yield Copy(source, source.shifted(copy.offset))
        if sender != receiver:
            borrowed = (held & own) - overwritten
            yield Copy(borrowed, borrowed)

    return _copies(buffer, routes, _at_distance(buffer, serial) if buffer.patch else ())


def _at_distance(buffer: Buffer, copies: Sequence[Copy]) -> Iterator[Block]:
    """The blocks to and from which the copies may lead. A `PatchData` declares no periodicity, so
    they need not be neighbours."""
    block, layers = buffer.block, buffer.ghost_layers
    assert block
    held = block.held(layers)
    rows = [[each.held(layers)[axis] for each in block.along(axis)] for axis in range(len(held))]
    for shift, sign in product({copy.offset[1:] for copy in copies}, (-1, 1)):
        moved = (
            range(a.start + sign * n, a.stop + sign * n) for a, n in zip(held, shift, strict=True)
        )
        places = (
            [at for at, theirs in enumerate(row) if clipped(mine, theirs)]
            for mine, row in zip(moved, rows, strict=True)
        )
        yield from (replace(block, place=place) for place in product(*places))


def copies_to_owners(buffer: Buffer, written: Callable[[Block], Region]) -> tuple[Copy, ...]:
    """The copies that bring to their owners the cells that each block has `written`."""

    def routes(sender: Block, receiver: Block) -> Iterator[Copy]:
        if sender != receiver:
            cells = written(sender) & owned(buffer, receiver)
            yield Copy(cells, cells)

    return _copies(buffer, routes)


def copies_to_holders(buffer: Buffer, written: Callable[[Block], Region]) -> tuple[Copy, ...]:
    """The same to every other rank that holds those cells, be it as borrowed ones."""

    def routes(sender: Block, receiver: Block) -> Iterator[Copy]:
        if sender != receiver:
            cells = written(sender) & _cells(buffer.components, receiver.held(buffer.ghost_layers))
            yield Copy(cells, cells)

    return _copies(buffer, routes)


def owned(buffer: Buffer, block: Block) -> Region:
    """The cells of the serial array that a block owns."""
    return _cells(buffer.components, block.owned(buffer.ghost_layers))


def shared(buffer: Buffer, cells: Region) -> Region:
    """Those of this rank's `cells` that another rank holds too, as cells of the serial array."""
    block, layers = buffer.block, buffer.ghost_layers
    assert block
    alone = _cells(buffer.components, block.box(layers, layers, -layers))
    return cells.shifted(block.offset) - alone if cells else EMPTY


def _copies(buffer: Buffer, routes: Routes, distant: Iterable[Block] = ()) -> tuple[Copy, ...]:
    block = buffer.block
    assert block
    copies = []
    for other in sorted({*around(block), *distant}, key=lambda each: each.rank):
        sent = [_local(block, copy.source) for copy in routes(block, other) if copy.source]
        received = [_local(block, copy.destination) for copy in routes(other, block) if copy.source]
        peer = None if other == block else other.rank
        copies += [Copy(*pair, peer) for pair in zip_longest(sent, received, fillvalue=EMPTY)]
    return tuple(copies)


def around(block: Block) -> list[Block]:
    """The block and its neighbours, each once, by rank."""
    found = map(block.neighbour, product((-1, 0, 1), repeat=len(block.domain)))
    return sorted(set(filter(None, found)), key=lambda each: each.rank)


@lru_cache(maxsize=1024)
def _cells(components: int, box: Box) -> Region:
    return Region.box(range(components), *box)


def _local(block: Block, cells: Region) -> Region:
    return cells.shifted([-start for start in block.offset]) if cells else EMPTY
