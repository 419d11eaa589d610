"""What a container's flag arrays say about its kernel calls: obstacles, boundaries, and old lists.

A boundary handling builds its index lists from the flags, and again only after `set_boundary`. So
under `check` the flags are copied whenever it does, and compared whenever one of the lists is used.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from graphdh.arrays import Array, HostArray, on_host
from graphdh.ir.ops import Boundaries, Launch, Site
from graphdh.ir.region import EMPTY, Region
from graphdh.recording.memory import BufferMemory


@dataclass(frozen=True)
class Handling:
    """What is kept of a boundary handling. It does not keep that alive."""

    array: str
    flags: str
    domain_flag: int
    directions: tuple[tuple[int, ...], ...]
    boundary_flags: int = 0
    """The bits of all its boundaries."""
    site: Site | None = None


class Built:
    """One building of a handling's index lists."""

    def __init__(self, boundaries: Boundaries, handling: Handling, flags: HostArray | None) -> None:
        self.boundaries, self._handling = boundaries, handling
        self._then = self._last = flags
        self._relinked = EMPTY

    def relinked(self, flags: BufferMemory | None) -> Region:
        """The cells that the lists would link to other boundaries if they were built now."""
        if self._then is None or self._last is None or flags is None:
            return EMPTY
        now = on_host(flags.array)
        if now.shape == self._then.shape and not np.array_equal(now, self._last):
            self._last = now.copy("K")
            self._relinked = _relinked(self._handling, self._then, now, flags.buffer.inner_ranges)
        return self._relinked


class ListOrigin(NamedTuple):
    boundaries: Boundaries
    relinked: Region


class FlagArrays:
    def __init__(self, container: int, arrays: Mapping[str, BufferMemory]) -> None:
        """`arrays` are the container's on the host, by name."""
        self._container, self._arrays = container, arrays
        self.handlings: dict[str, Handling] = {}
        """By the name of the custom data that holds their lists."""
        self._cells: dict[tuple[str, int, bool], tuple[object, Region]] = {}
        self._latest: dict[str, Built] = {}
        self._lists: dict[int, Built] = {}

    def forget_cells(self) -> None:
        self._cells.clear()

    def note_lists(self, name: str, lists: Iterable[Array], compares: bool) -> None:
        """The handling of that name has just built these."""
        handling = self.handlings.get(name)
        if handling is None or (flags := self._arrays.get(handling.flags)) is None:
            return
        copy = on_host(flags.array).copy("K") if compares else None
        built = self._latest[name] = Built(self._boundaries(handling, flags), handling, copy)
        for entries in lists:
            if id(entries) not in self._lists:
                finalize(entries, self._lists.pop, id(entries))
            self._lists[id(entries)] = built

    def relinked(self, name: str) -> Region:
        """What `Launch.relinked` is for the present lists of the handling of that name."""
        built = self._latest.get(name)
        return self._origin(built).relinked if built else EMPTY

    def origin_of(self, entries: Array) -> ListOrigin | None:
        """None unless a boundary handling built this list."""
        built = self._lists.get(id(entries))
        return self._origin(built) if built else None

    def described(self, launch: Launch, shape: tuple[int, ...], of: ListOrigin | None) -> Launch:
        """The launch with what the flags say of arrays of this shape, and its list's origin."""
        obstacles, boundaries = [], []
        for handling in self.handlings.values():
            flags = self._arrays.get(handling.flags)
            if flags and flags.buffer.shape == shape:
                obstacles.append(self._where(handling.flags, flags, handling.domain_flag, False))
                if handling.boundary_flags:
                    boundaries.append(self._boundaries(handling, flags))
        launch = replace(launch, obstacles=Region.union(obstacles), boundaries=tuple(boundaries))
        return replace(launch, applies=of.boundaries, relinked=of.relinked) if of else launch

    def _origin(self, built: Built) -> ListOrigin:
        flags = self._arrays.get(built.boundaries.flags)
        return ListOrigin(built.boundaries, built.relinked(flags))

    def _boundaries(self, handling: Handling, flags: BufferMemory) -> Boundaries:
        cells = self._where(handling.flags, flags, handling.boundary_flags, True)
        names = self._container, handling.array, handling.flags
        return Boundaries(*names, cells, handling.directions, handling.site)

    def _where(self, name: str, flags: BufferMemory, bits: int, are_set: bool) -> Region:
        """The cells in which any of the bits is set, or none."""
        version, key = (flags.buffer, flags.writable_leases), (name, bits, are_set)
        if key not in self._cells or self._cells[key][0] != version:
            self._cells[key] = version, Region.of_mask(_has(on_host(flags.array), bits) == are_set)
        return self._cells[key][1]


def _has(flags: HostArray, bits: int) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = flags & np.array(bits).astype(flags.dtype) != 0
    return found


def _relinked(
    handling: Handling, then: HostArray, now: HostArray, inner: tuple[range, ...]
) -> Region:
    """The inner cells that have a link to a boundary under one set of flags and not the other."""

    def moved(direction: Iterable[int]) -> tuple[slice, ...]:
        return tuple(slice(a.start + n, a.stop + n) for a, n in zip(inner, direction, strict=True))

    here = moved([0] * len(inner))
    in_domain = [_has(flags[here], handling.domain_flag) for flags in (then, now)]
    bits = np.array(handling.boundary_flags).astype(now.dtype)
    differs = np.zeros_like(in_domain[0])
    for direction in handling.directions:
        neighbours = [flags[moved(direction)] & bits for flags in (then, now)]
        if neighbours[0].shape == differs.shape:  # else the flags have too few ghost layers
            differs |= neighbours[0] * in_domain[0] != neighbours[1] * in_domain[1]
    return Region.of_mask(differs).shifted([axis.start for axis in inner])
