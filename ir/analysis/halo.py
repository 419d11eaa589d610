"""Which ghost cells mirror which cells, and what an exchange's copies do to a set of cells.

 +-------------------+
 v                   |
[g]  a   b   c   d   e   [g]      each ghost cell g is an *image* of the cell at the other end,
     |                    ^       which is its *original*
     +--------------------+
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from graphdh.ir.buffer import Copy
from graphdh.ir.region import EMPTY, Region


@dataclass(frozen=True, eq=False)
class Halo:
    """The mirror relation of a buffer. Get one from `halo_of`, so that results are shared."""

    mirrors: tuple[Copy, ...]

    @cached_property
    def ghosts(self) -> Region:
        """The ghost cells that mirror a cell. Those behind a wall do not."""
        return Region.union(copy.destination for copy in self.mirrors)

    @cached_property
    def rim(self) -> Region:
        """The cells that are mirrored."""
        return Region.union(copy.source for copy in self.mirrors)


@lru_cache(maxsize=256)
def halo_of(mirrors: tuple[Copy, ...]) -> Halo:
    return Halo(mirrors)


@lru_cache(maxsize=4096)
def images(halo: Halo, cells: Region) -> Region:
    """The ghost cells that mirror any of `cells`."""
    cells &= halo.rim
    return Region.union((cells & copy.source).shifted(copy.offset) for copy in halo.mirrors)


@lru_cache(maxsize=4096)
def originals(halo: Halo, cells: Region) -> Region:
    """The cells that any of `cells` mirror."""
    return Region.union(_source_of(copy, cells) for copy in halo.mirrors)


@lru_cache(maxsize=4096)
def carried(copies: tuple[Copy, ...], cells: Region) -> Region:
    """Where the values that were in `cells` are after the copies."""
    for copy in copies:
        arrived = (cells & copy.source).shifted(copy.offset) if copy.peer is None else EMPTY
        cells = (cells - copy.destination) | arrived
    return cells


@lru_cache(maxsize=4096)
def mirrored_after(halo: Halo, copies: tuple[Copy, ...], mirrored: Region) -> Region:
    """The ghost cells that equal their originals after the copies, given those that did before."""
    for copy in copies:
        if not _is_idle(halo, copy, mirrored):
            # A changed cell parts from its original, and from its own images.
            mirrored -= copy.destination | images(halo, copy.destination)
            mirrored |= _linked(halo, copy)
    return mirrored


@lru_cache(maxsize=4096)
def are_idle(halo: Halo, copies: tuple[Copy, ...], mirrored: Region) -> bool:
    """Whether the copies only store values that are there already."""
    return all(_is_idle(halo, copy, mirrored) for copy in copies)


@lru_cache(maxsize=4096)
def trimmed(copies: tuple[Copy, ...], live: Region) -> tuple[tuple[Copy, ...], Region]:
    """The parts of the copies that reach `live`, and the cells that are live before them."""
    kept = []
    # Last to first, since a copy may carry on what an earlier one brought, as into a corner.
    for copy in reversed(copies):
        source = _source_of(copy, live) if copy.peer is None else copy.source
        if copy.peer is not None:
            kept.append(copy)
        elif source:
            kept.append(replace(copy, source=source, destination=copy.destination & live))
        live = (live - copy.destination) | source
    return tuple(kept[::-1]), live


def _source_of(copy: Copy, cells: Region) -> Region:
    return (cells & copy.destination).shifted([-step for step in copy.offset])


def _is_idle(halo: Halo, copy: Copy, mirrored: Region) -> bool:
    linked = _linked(halo, copy)
    return copy.peer is None and linked.size == copy.destination.size and linked <= mirrored


@lru_cache(maxsize=4096)
def _linked(halo: Halo, copy: Copy) -> Region:
    """The ghost cells that the copy makes equal to their originals, whichever way it goes."""
    if copy.peer is not None or copy.source & copy.destination:
        return EMPTY
    back = tuple(-step for step in copy.offset)
    for mirror in halo.mirrors:
        if mirror.peer is None and mirror.offset in (copy.offset, back):
            ends = copy.destination if mirror.offset == copy.offset else copy.source
            if linked := mirror.destination & ends:
                return linked
    return EMPTY
