"""Which cells travel between which ranks. Every rank works this out alone, and all agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product, zip_longest

from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.region import EMPTY, Box, Region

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
        owned = _cells(components, sender.owned(layers))
        held = _cells(components, receiver.held(layers))
        for copy in serial:
            if reached := copy.destination & held:
                source = reached.shifted([-step for step in copy.offset]) & owned
                yield Copy(source, source.shifted(copy.offset))
        if sender != receiver:
            borrowed = (held & owned) - overwritten
            yield Copy(borrowed, borrowed)

    return _copies(buffer, routes)


def copies_to_owners(buffer: Buffer, written: Callable[[Block], Region]) -> tuple[Copy, ...]:
    """The copies that bring to their owners the cells that each block has `written`."""

    def routes(sender: Block, receiver: Block) -> Iterator[Copy]:
        if sender != receiver:
            owned = _cells(buffer.components, receiver.owned(buffer.ghost_layers))
            cells = written(sender) & owned
            yield Copy(cells, cells)

    return _copies(buffer, routes)


def borrowed(buffer: Buffer) -> Region:
    """The ghost cells that stand for the very same cell of the serial array on another rank."""
    block, layers, serial = buffer.block, buffer.ghost_layers, whole(buffer)
    assert block
    periodic = Region.union(copy.destination for copy in serial.mirrors)
    return buffer.cells - _local(block, _cells(buffer.components, block.owned(layers)) | periodic)


def _copies(buffer: Buffer, routes: Routes) -> tuple[Copy, ...]:
    block = buffer.block
    assert block
    copies = []
    for other in _around(block):
        sent = [_local(block, copy.source) for copy in routes(block, other) if copy.source]
        received = [_local(block, copy.destination) for copy in routes(other, block) if copy.source]
        peer = None if other == block else other.rank
        copies += [Copy(*pair, peer) for pair in zip_longest(sent, received, fillvalue=EMPTY)]
    return tuple(copies)


def _around(block: Block) -> list[Block]:
    """The block and its neighbours, each once, by rank."""
    found = map(block.neighbour, product((-1, 0, 1), repeat=len(block.domain)))
    return sorted(set(filter(None, found)), key=lambda each: each.rank)


@lru_cache(maxsize=1024)
def _cells(components: int, box: Box) -> Region:
    return Region.box(range(components), *box)


def _local(block: Block, cells: Region) -> Region:
    return cells.shifted([-start for start in block.offset]) if cells else EMPTY
