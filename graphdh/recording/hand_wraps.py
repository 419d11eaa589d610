"""Whether the script makes periodic copies with NumPy, told from the values in the ghost layers.

A bare array or a `PatchData` declares no periodicity, and `a[0], a[-1] = a[-2], a[1]` is no call.
But it leaves a pattern that walls do not: both ends equal the far side, and not the near one.

    [e]  a  b  c  d  e  [a]        wrapped
    [a]  a  b  c  d  e  [e]        a Neumann wall
    [0]  0  b  c  d  0  [0]        either, so it shows nothing

From then on, each `View` of an array of that shape says which faces, edges and corners are equal to
what they mirror. They count as wholes, so that the steps of a loop give the same op.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from graphdh.arrays import HostArray, on_host
from graphdh.ir.buffer import Buffer, Copy, Margins, Side
from graphdh.ir.ops import Stored
from graphdh.ir.region import EMPTY, Region
from graphdh.recording.memory import BufferMemory

_ROUNDING = 1e-6
"""As a share of an array's largest value. The two ends of a sampled sine are closer than that."""
_IN_PART = Stored.UNKNOWN, Stored.SOME


class GhostFacts(NamedTuple):
    """These fields of a `View`."""

    wraps: tuple[int, ...] = ()
    mirrored_along: tuple[int, ...] | None = None
    unequal: Region = EMPTY


NOT_COMPARED = GhostFacts()


class HandWraps:
    """The axes along which arrays have been seen wrapped."""

    def __init__(self) -> None:
        self._axes: dict[Buffer | tuple[int, tuple[int, ...]], tuple[int, ...]] = {}
        """For a buffer, and for all those of a container and shape."""

    def of(self, buffer: Buffer) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """As `View.wraps` and `View.mirrored_along`."""
        return self._axes.get(buffer, ()), self._axes.get((buffer.handling, buffer.shape), ())

    def look(self, buffer: Buffer, margins: Margins, values: HostArray) -> None:
        own = self._axes.get(buffer, ())
        for axis, margin in enumerate(margins):
            is_known = axis in own or any(buffer.periodic[axis : axis + 1])
            if not is_known and all(margin) and _is_wrapped(values, margins, axis):
                for key in (buffer, (buffer.handling, buffer.shape)):
                    self._axes[key] = tuple(sorted({*self._axes.get(key, ()), axis}))

    def compare(
        self, memory: BufferMemory, changed: Region, stored: Stored
    ) -> tuple[Region, GhostFacts]:
        """For a view of a container's array: what to add to `View.mirrored`, and the rest."""
        buffer = memory.buffer
        if not (buffer.ghost_layers or buffer.uneven_layers) or buffer.block or buffer.members:
            return EMPTY, NOT_COMPARED
        unequal = EMPTY
        if changed and (stored not in _IN_PART or 2 * changed.size > buffer.inner.size):
            unequal = unequal_parts(buffer, buffer.margins, on_host(memory.array))
        if buffer.periodic and all(buffer.periodic):
            return EMPTY, NOT_COMPARED if unequal is EMPTY else GhostFacts(unequal=unequal)
        margins = buffer.margins
        if changed - buffer.inner:
            self.look(buffer, margins, on_host(memory.array))
        own, axes = self.of(buffer)
        equal = equal_parts(buffer, margins, axes, on_host(memory.array)) if axes else EMPTY
        return equal, GhostFacts(own, axes, unequal)


def equal_parts(buffer: Buffer, margins: Margins, axes: tuple[int, ...], now: HostArray) -> Region:
    """The ghost cells along these axes, and the declared ones, that equal what they mirror."""
    periodic = tuple(a in axes or any(buffer.periodic[a : a + 1]) for a in range(len(margins)))
    found = EMPTY
    for copy, source, ghosts in _parts(buffer.shape, buffer.value_shape, margins, periodic):
        found |= _same(now[ghosts], now[source], copy.destination, buffer)
    return found


def changed_parts(buffer: Buffer, margins: Margins, now: HostArray, before: HostArray) -> Region:
    """The inner cells if any has changed, and each face, edge and corner in which one has."""
    inner = _inner(buffer.shape, margins)
    found = Region.box(range(buffer.components), *(range(a.start, a.stop) for a in inner))
    found = EMPTY if np.array_equal(now[inner], before[inner]) else found
    for copy, _, ghosts in _all_parts(buffer, margins):
        found |= copy.destination - _same(now[ghosts], before[ghosts], copy.destination, buffer)
    return found


def unequal_parts(buffer: Buffer, margins: Margins, values: HostArray) -> Region:
    """The ghost cells that clearly differ from those which a periodic domain would put there."""
    if values.dtype.kind != "f" or not values.size:
        return EMPTY
    found = EMPTY
    with np.errstate(all="ignore"):
        inner = values[_inner(buffer.shape, margins)]
        limit = _ROUNDING * max(abs(inner.min(initial=0)), inner.max(initial=0))
        for copy, source, ghosts in _all_parts(buffer, margins):
            is_close = ~(abs(values[ghosts] - values[source]) > limit)
            found |= copy.destination - _where(is_close, copy.destination, buffer)
    return found


def _is_wrapped(values: HostArray, margins: Margins, axis: int) -> bool:
    index = list(_inner(values.shape, margins))
    start, stop = index[axis].start, index[axis].stop
    layers = []
    for at in (start - 1, stop - 1, stop, start):
        index[axis] = slice(at, at + 1)
        layers.append(values[tuple(index)].tobytes())
    below, last, above, first = layers
    return below == last and above == first and first != last


def _inner(shape: tuple[int, ...], margins: Margins) -> tuple[slice, ...]:
    return tuple(slice(below, n - above) for (below, above), n in zip(margins, shape, strict=False))


_Part: TypeAlias = tuple[Copy, tuple[slice, ...], tuple[slice, ...]]
"""A copy of an exchange, with its source and its destination as NumPy's indices."""


def _all_parts(buffer: Buffer, margins: Margins) -> tuple[_Part, ...]:
    return _parts(buffer.shape, buffer.value_shape, margins, (True,) * len(margins))


@lru_cache(maxsize=64)
def _parts(
    shape: tuple[int, ...], value_shape: tuple[int, ...], margins: Margins, axes: tuple[bool, ...]
) -> tuple[_Part, ...]:
    like = Buffer(0, "", Side.HOST, 0, shape, value_shape, periodic=axes, uneven_layers=margins)
    within = (each for each in like.mirrors if each.source and each.source <= like.inner)
    return tuple((each, _slices(each.source), _slices(each.destination)) for each in within)


def _slices(cells: Region) -> tuple[slice, ...]:
    return tuple(slice(axis.start, axis.stop) for axis in cells.bounds()[1:])


def _same(first: HostArray, second: HostArray, part: Region, buffer: Buffer) -> Region:
    """The components of a part in which the two have the same values."""
    if first.tobytes() == second.tobytes():  # quicker than NumPy for so few, and true for NaN
        return part
    return _where(first == second, part, buffer) if buffer.value_shape else EMPTY


def _where(holds: HostArray, part: Region, buffer: Buffer) -> Region:
    """The components of a part in which it holds for every cell."""
    components = np.flatnonzero(holds.reshape(-1, buffer.components).all(axis=0)).tolist()
    return Region.of_bands((each, each + 1, part.at(0)) for each in components)
