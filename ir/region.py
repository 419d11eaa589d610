"""Sets of cells, as unions of boxes in one canonical form.

A region is a sorted run of *bands* along its first axis. Each band is a range of indices, and the
region of the remaining axes that all of them have:

         0 1 2 3 4 5
    0    . . . . . .
    1    . x x x x .        band 1:2  ->  A = (band 1:5)
    2    . x . . x .        band 2:4  ->  B = (band 1:2, band 4:5)
    3    . x . . x .
    4    . x x x x .        band 4:5  ->  A

Empty bands are dropped and equal neighbours joined, so a set has only one form. Each form is made
only once and then shared, as A is here. So equal sets are one object, comparing and hashing are
free, results can be cached, and a checkerboard or an index list costs only its distinct rows.

To combine two regions, walk along both runs of bands as in a merge. Where only one has a band, keep
or drop it. Where both have, combine the two inner regions in the same way.
"""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

Band: TypeAlias = "tuple[int, int, Region]"
Box: TypeAlias = tuple[range, ...]


class Region:
    """An immutable set of integer points. `size` counts them; `|`, `&`, `-` and `<=` are a set's.

    In a buffer's region, axis 0 is the component and the others are space, in array coordinates
    (the first ghost cell is 0). `EMPTY` combines with regions of any number of dimensions.
    """

    __slots__ = ("__weakref__", "bands", "dimensions", "size", "width")

    def __init__(self, bands: tuple[Band, ...], dimensions: int, size: int) -> None:
        self.bands, self.dimensions, self.size = bands, dimensions, size
        self.width: int = len(bands) + max([rest.width for _, _, rest in bands], default=0)
        """The most bands that adding or removing one cell rebuilds."""

    @staticmethod
    def of_bands(bands: Iterable[Band]) -> Region:
        """The region of sorted, disjoint bands; empty ones are dropped and equal ones joined."""
        return _interned(_joined(bands))

    @staticmethod
    def box(*axes: range) -> Region:
        """The product of ranges, which may have steps."""
        region = POINT
        for axis in reversed(axes):
            region = region.across(axis)
        return region

    @staticmethod
    def union(regions: Iterable[Region]) -> Region:
        level = list(regions)
        while len(level) > 1:  # pairwise, so that many small regions merge in n log n
            level = [level[i] | level[i + 1] for i in range(0, len(level) - 1, 2)] + (
                level[-1:] if len(level) % 2 else []
            )
        return level[0] if level else EMPTY

    @staticmethod
    def of_cells(cells: NDArray[np.integer]) -> Region:
        """The region of the rows of an (n, dimensions) array. They may repeat, in any order."""
        if not len(cells):
            return EMPTY
        cells = cells[np.lexsort(cells.T[::-1])].astype(np.int64)
        cells = cells[np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)]]
        rests, rest_of = [POINT], np.zeros(len(cells), np.int64)
        while cells.shape[1]:
            cells, rests, rest_of = _fold_last_axis(cells, rests, rest_of)
        return rests[0]

    @staticmethod
    def of_mask(mask: NDArray[np.bool_]) -> Region:
        if not mask.any():
            return EMPTY
        if mask.ndim == 0:
            return POINT
        # A band ends wherever a slice differs from the one before it.
        differs = (mask[1:] != mask[:-1]).any(axis=tuple(range(1, mask.ndim)))
        edges = [0, *(np.flatnonzero(differs) + 1).tolist(), len(mask)]
        return Region.of_bands((a, b, Region.of_mask(mask[a])) for a, b in pairwise(edges))

    def across(self, axis: range) -> Region:
        """This region at each index of a new first axis: space becomes components × space."""
        if axis.step == 1:
            return Region.of_bands([(axis.start, axis.stop, self)])
        return Region.of_bands((index, index + 1, self) for index in sorted(axis))

    def at(self, index: int) -> Region:
        """The section at one index of the first axis: the cells of one component."""
        return next((rest for start, stop, rest in self.bands if start <= index < stop), EMPTY)

    def projected(self) -> Region:
        """The region without its first axis: the cells where any component is present."""
        return Region.union(rest for _, _, rest in self.bands)

    def shifted(self, offset: Sequence[int]) -> Region:
        """Moved by `offset` along the last axes, so a spatial offset leaves components alone."""
        return _shifted(self, (0,) * (self.dimensions - len(offset)) + tuple(offset))

    def bounds(self) -> Box:
        """The smallest box that holds the region; () if it is empty."""
        return _bounds(self)

    def boxes(self) -> Iterator[Box]:
        """Disjoint boxes of step 1 that make up the region, in order."""
        if self is POINT:
            yield ()
        for start, stop, rest in self.bands:
            for box in rest.boxes():
                yield (range(start, stop), *box)

    def mask(self, shape: Sequence[int]) -> NDArray[np.bool_]:
        """The part of the region that lies in an array of this shape."""
        mask = np.full(shape, self is POINT)
        for start, stop, rest in self.bands:
            mask[max(start, 0) : max(stop, 0)] = rest.mask(shape[1:])
        return mask

    def __or__(self, other: Region) -> Region:
        if self is other or not other.size:
            return self
        return _combined(self, other, "__or__") if self.size else other

    def __and__(self, other: Region) -> Region:
        if self is other:
            return self
        return _combined(self, other, "__and__") if self.size and other.size else EMPTY

    def __sub__(self, other: Region) -> Region:
        if self is other:
            return EMPTY
        return _combined(self, other, "__sub__") if self.size and other.size else self

    def __le__(self, other: Region) -> bool:
        return not self - other

    def __bool__(self) -> bool:
        return self.size > 0

    def __reduce__(self) -> str | tuple[object, ...]:
        return "POINT" if self is POINT else (Region.of_bands, (self.bands,))

    def __str__(self) -> str:
        text = "[" + ", ".join(f"{axis.start}:{axis.stop}" for axis in self.bounds()) + "]"
        return text if self is Region.box(*self.bounds()) else f"{self.size} of {text}"

    def __repr__(self) -> str:
        return f"Region({self})"


EMPTY = Region((), 0, 0)
POINT = Region((), 0, 1)
"""The one cell that has no axis, which ends every chain of bands."""

_NO_BAND = 0, 0, EMPTY
_FEW_BANDS = 8
_INTERNED: WeakValueDictionary[tuple[Band, ...], Region] = WeakValueDictionary()
_INTERNING = threading.RLock()


def _joined(bands: Iterable[Band]) -> tuple[Band, ...]:
    joined: list[Band] = []
    for start, stop, rest in bands:
        if start >= stop or not rest.size:
            continue
        if joined and joined[-1][1] == start and joined[-1][2] is rest:
            start = joined.pop()[0]
        joined.append((start, stop, rest))
    return tuple(joined)


def _interned(bands: tuple[Band, ...]) -> Region:
    if not bands:
        return EMPTY
    # Two threads must not make one set twice, since regions are compared by identity.
    with _INTERNING:
        region = _INTERNED.get(bands)
        if region is None:
            size = sum([(stop - start) * rest.size for start, stop, rest in bands])
            region = _INTERNED[bands] = Region(bands, bands[0][2].dimensions + 1, size)
    return region


@lru_cache(maxsize=1 << 16)
def _combined(left: Region, right: Region, operation: str) -> Region:
    if left.dimensions != right.dimensions:
        raise ValueError(f"cannot combine regions of {left.dimensions} and {right.dimensions} axes")
    if len(left.bands) < len(right.bands) and operation != "__sub__":
        left, right = right, left
    # A small region changes only the bands near it. The others are shared with the result.
    before, lefts, after = _split(left.bands, right)
    rights = right.bands if operation == "__or__" else _split(right.bands, left)[1]
    merged = _joined(_merged(lefts, rights, operation))
    return _interned(merged if operation == "__and__" else before + merged + after)


def _split(bands: tuple[Band, ...], other: Region) -> tuple[tuple[Band, ...], ...]:
    """The bands before, near and after `other`. Those near it include one clear of it at each end,
    so that no change to them can join a band of the rest."""
    if len(bands) <= _FEW_BANDS:
        return (), bands, ()
    first = max(bisect_right(bands, other.bands[0][0], key=itemgetter(1)) - 1, 0)
    end = bisect_left(bands, other.bands[-1][1], key=itemgetter(0)) + 1
    return bands[:first], bands[first:end], bands[end:]


def _merged(left: tuple[Band, ...], right: tuple[Band, ...], operation: str) -> list[Band]:
    combine = getattr(Region, operation)
    keeps_left, keeps_right = operation != "__and__", operation == "__or__"
    bands: list[Band] = []
    lefts, rights = iter(left), iter(right)
    # What is still to do of the band at hand on each side.
    (a, a_stop, a_rest), (b, b_stop, b_rest) = next(lefts), next(rights)
    while a_rest is not EMPTY and b_rest is not EMPTY:
        if a < b:
            stop = a_stop if a_stop < b else b
            if keeps_left:
                bands.append((a, stop, a_rest))
            a = stop
        elif b < a:
            stop = b_stop if b_stop < a else a
            if keeps_right:
                bands.append((b, stop, b_rest))
            b = stop
        else:
            stop = a_stop if a_stop < b_stop else b_stop
            bands.append((a, stop, combine(a_rest, b_rest)))
            a = b = stop
        if a == a_stop:
            a, a_stop, a_rest = next(lefts, _NO_BAND)
        if b == b_stop:
            b, b_stop, b_rest = next(rights, _NO_BAND)
    if keeps_left:
        bands += (a, a_stop, a_rest), *lefts
    if keeps_right:
        bands += (b, b_stop, b_rest), *rights
    return bands


@lru_cache(maxsize=1 << 14)
def _shifted(region: Region, offset: tuple[int, ...]) -> Region:
    if not any(offset):
        return region
    by, rest_by = offset[0], offset[1:]
    return Region.of_bands(
        [(a + by, b + by, _shifted(rest, rest_by)) for a, b, rest in region.bands]
    )


@lru_cache(maxsize=1 << 14)
def _bounds(region: Region) -> Box:
    if not region.bands:
        return ()
    axes = zip(*{_bounds(rest) for _, _, rest in region.bands}, strict=True)
    rest = (range(min(r.start for r in axis), max(r.stop for r in axis)) for axis in axes)
    return (range(region.bands[0][0], region.bands[-1][1]), *rest)


def _fold_last_axis(
    cells: NDArray[np.int64], rests: list[Region], rest_of: NDArray[np.int64]
) -> tuple[NDArray[np.int64], list[Region], NDArray[np.int64]]:
    """Turn each row of sorted cells into one cell, with an axis less, that holds it as a region.

    Cell i stands for the region `rests[rest_of[i]]` of the axes that are folded already.
    """
    last = cells[:, -1]
    opens_row = np.r_[True, (cells[1:, :-1] != cells[:-1, :-1]).any(axis=1)]
    opens_band = opens_row | np.r_[True, (np.diff(last) != 1) | (np.diff(rest_of) != 0)]
    firsts = np.flatnonzero(opens_band)
    stops = last[np.r_[firsts[1:], len(last)] - 1] + 1
    held = [rests[index] for index in rest_of[firsts].tolist()]
    bands = list(zip(last[firsts].tolist(), stops.tolist(), held, strict=True))
    edges = [*np.flatnonzero(opens_row[firsts]).tolist(), len(bands)]
    rows: dict[Region, int] = {}
    row_of = [rows.setdefault(Region.of_bands(bands[a:b]), len(rows)) for a, b in pairwise(edges)]
    return cells[opens_row, :-1], list(rows), np.array(row_of, np.int64)
