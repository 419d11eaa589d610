"""Streaming, as it shows in a kernel's stencil.

A lattice Boltzmann kernel writes each population to one *slot*: a component, at an offset from the
cell whose population it is. The next kernel reads each from one slot too, and the difference of the
two offsets is the direction in which the population travels. That holds for every pattern:

                  written at    read at
    pull          0             -c
    push          +c            0
    in place      as the next step's other parity reads

So a slot that is read for a cell of the domain *belongs* to the cell upstream. If that is a wall or
lies outside, no update wrote the slot, and a boundary or an exchange has to.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import product

from graphdh.ir.analysis.sweep import Points, points, reached
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Argument, Launch
from graphdh.ir.region import Region


def layout_of(launch: Launch, argument: Argument) -> Points:
    """The slots that a kernel writes; () unless some of them lie away from the visited cell."""
    slots, count = points(launch, argument, write=True), argument.effect.buffer.components
    moved = sum(any(offset) for _, offset in slots)
    one_each = len(slots) == len({component for component, _ in slots}) == count
    return slots if one_each and count >= 3 and 0 < moved < count else ()


def slots_of(cells: Region, layout: Points, buffer: Buffer) -> Region:
    """The part of the buffer that belongs to these cells."""
    return reached(layout, cells) if layout else cells.across(range(buffer.components))


@lru_cache(maxsize=256)
def streaming_reach(reads: Points, layout: Points) -> int:
    """How far populations travel between that layout and these reads; 0 if this is no streaming.

    It is if each component travels in one direction of its own, and another the opposite way.
    """
    written = dict(layout)
    moves = []
    for component, offset in reads:
        at = written.get(component) or (0,) * len(offset)
        if at != offset:
            moves.append((component, tuple(a - b for a, b in zip(at, offset, strict=False))))
    components, directions = {c for c, _ in moves}, {d for _, d in moves}
    if not moves or not len(moves) == len(components) == len(directions) >= 2 * len(moves[0][1]):
        return 0
    if any(tuple(-step for step in each) not in directions for each in directions):
        return 0
    return max(abs(step) for each in directions for step in each)


def in_place_slots(launch: Launch, argument: Argument) -> Points:
    """If a kernel overwrites just the populations that it reads, one for each component: those."""
    slots, buffer = points(launch, argument, write=True), argument.effect.buffer
    one_each = len(slots) == len({component for component, _ in slots}) == buffer.components
    enough = buffer.components > 2 * len(buffer.shape)
    same = set(slots) == set(points(launch, argument, write=False))
    return slots if one_each and enough and same else ()


def picks_populations(cells: Region) -> bool:
    """Whether its components lie in different cells, as those that a link-wise boundary sets do."""
    return len({rest for _, _, rest in cells.bands}) > 1


def outside(buffer: Buffer, reach: int) -> Region:
    """The cells around the domain, within the array or not, that are no periodic image."""
    parts = []
    for direction in product((-1, 0, 1), repeat=len(buffer.shape)):
        if buffer.block:
            is_image = buffer.block.neighbour(direction) is not None
        else:
            is_image = all(any(buffer.periodic[a : a + 1]) for a, s in enumerate(direction) if s)
        if not is_image:
            parts.append(beyond(buffer, direction, reach))
    return Region.union(parts)


def beyond(buffer: Buffer, direction: tuple[int, ...], reach: int) -> Region:
    """So many layers of cells at one face, edge or corner of the domain. Spatial axes only."""
    axes = (
        (range(axis.start - reach, axis.start), axis, range(axis.stop, axis.stop + reach))[step + 1]
        for step, axis in zip(direction, buffer.inner_ranges, strict=True)
    )
    return Region.box(*axes)
