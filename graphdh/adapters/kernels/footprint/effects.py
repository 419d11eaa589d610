"""A kernel's footprint on the arrays of one call."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphdh.adapters.kernels.footprint.regions import Footprint, Footprints
from graphdh.adapters.kernels.footprint.stencil import Stencil
from graphdh.adapters.kernels.footprint.views import index_in_buffer, seen_window, stripped
from graphdh.ir.buffer import Buffer
from graphdh.ir.indexing.grid import Grid
from graphdh.ir.indexing.terms import TRUE, Term, component, number
from graphdh.ir.indexing.touches import Guards, Location
from graphdh.ir.ops import Window
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.slicing import slicing


def footprints(
    stencil: Stencil,
    passed: Mapping[str, tuple[Buffer, Window | None]],
    scalars: Mapping[str, int | float],
) -> Footprints:
    arrays = {name: _Array(stencil, name, *given) for name, given in passed.items()}
    entries = {
        (name, member): column
        for name, array in arrays.items()
        for member, column in array.entries()
        if not any(at.field == name and at.member == member for at in stencil.touches.writes)
    }
    shapes = {name: array.shape for name, array in arrays.items()}
    grid = Grid(stencil.touches.loops, shapes, scalars, entries)
    once = Grid([(number(0), number(1), number(1))], {}, {}, {})
    found = {}
    for name, array in arrays.items():
        if name in stencil.results:
            first = {Location(name, (number(0),) * len(array.shape)): TRUE}
            found[name] = array.footprint(once, first, first)
        else:
            footprint = array.footprint(grid, stencil.touches.reads, stencil.touches.writes)
            points = stencil.points(name, grid, array.window is None)
            found[name] = footprint._replace(points=points)
    is_box = grid.guard is TRUE and stencil.body.visits_all and not stencil.body.index_list
    unshifted = all(array.unshifted for name, array in arrays.items() if name in stencil.fields)
    return Footprints(found, grid.ranges if is_box and unshifted else None, grid.visits)


class _Reach(NamedTuple):
    """The cells of one location: those that it may touch, must touch, and misses the array by."""

    may: Region
    must: Region = EMPTY
    outside: Region = EMPTY


class _Array:
    """One argument: the array that the compiled code sees, and the buffer behind it."""

    def __init__(self, stencil: Stencil, name: str, buffer: Buffer, window: Window | None) -> None:
        self.stencil, self.name, self.buffer = stencil, name, buffer
        self.window = seen_window(buffer, window, stencil.fields.get(name))
        self._is_only_stripped = not window and stripped(buffer, None, stencil.fields.get(name))
        whole = buffer.shape + buffer.value_shape
        self.slicing = self.window and slicing(whole, buffer.strides, self.window)
        self.shape = self.window.shape if self.window else whole
        self.dimensions = stencil.dimensions(name)

    @property
    def unshifted(self) -> bool:
        """Whether the kernel's indices are the buffer's, but for what `Argument.stripped` says."""
        if self._is_only_stripped or not self.window:
            return True
        return bool(self.slicing and self.slicing.keeps(self.dimensions))

    def entries(self) -> Iterator[tuple[str, NDArray[np.generic]]]:
        """The integer members of an index list, as far as they are known."""
        buffer, window = self.buffer, self.window or Window(0, self.shape, (self.buffer.itemsize,))
        packed = not self.window or buffer.strides == (buffer.itemsize,)
        if buffer.contents and len(self.shape) == 1 and packed:
            for member, dtype, offset in buffer.members:
                start = window.offset + offset
                yield member, np.ndarray(self.shape, dtype, buffer.contents, start, window.strides)

    def footprint(self, grid: Grid, reads: Guards, writes: Guards) -> Footprint:
        read, written = (
            {
                at: self._reach(grid, at, guard)
                for at, guard in each.items()
                if at.field == self.name
            }
            for each in (reads, writes)
        )
        outside = Region.union(reach.outside for reach in [*read.values(), *written.values()])
        if outside:
            may_read, may_write = (self.buffer.cells if each else EMPTY for each in (read, written))
            return Footprint(may_read=may_read, may_write=may_write, outside=outside)
        must_read = (
            reach.must
            - Region.union(to.may for where, to in written.items() if self._may_feed(where, at))
            for at, reach in read.items()
        )
        return Footprint(
            Region.union(must_read),
            Region.union(reach.may for reach in read.values()),
            Region.union(to.must for at, to in written.items() if self._replaces(at, writes)),
            Region.union(reach.may for reach in written.values()),
        )

    def _may_feed(self, write: Location, read: Location) -> bool:
        """Whether the visit of another cell may make `write` before this one makes `read` there."""
        if write == read or write.member != read.member:
            return False
        to, at = self.stencil.offset(write), self.stencil.offset(read)
        if to is None or at is None or self.stencil.body.index_list:
            return True
        return any(ahead < here for ahead, here in zip(at, to, strict=True))

    def _replaces(self, write: Location, writes: Guards) -> bool:
        """Whether a write leaves nothing of the cell's value: a struct's takes all its members."""
        if write.member is None:
            return True
        members = self.stencil.body.array(self.name).members
        return all(writes.get(write._replace(member=m)) is writes[write] for m, *_ in members)

    def _reach(self, grid: Grid, location: Location, guard: Term) -> _Reach:
        anywhere = _Reach(self.buffer.cells)
        index = location.indices
        if index is not None and len(index) == len(self.shape) + 1 and index[-1].constant == 0:
            index = index[:-1]  # pystencils gives a scalar field a value axis of length 1.
        if index is None or len(index) != len(self.shape):
            return anywhere
        dimensions = self.dimensions if self.window else len(self.buffer.shape)
        cells, exact, outside = _cells(grid, index, self.shape, dimensions, guard)
        certain = self.stencil.body.visits_all
        if self.slicing and not (outside and None in self.slicing.axes):
            # Cells beyond a view are in order as long as they are cells of its buffer.
            shape, dimensions = self.buffer.shape + self.buffer.value_shape, len(self.buffer.shape)
            cells, exact, beyond = _cells(
                grid, index_in_buffer(self.slicing, index), shape, dimensions, guard
            )
            outside = outside if beyond else EMPTY
        elif self.window and not outside:
            return anywhere
        if outside:
            return anywhere._replace(outside=outside) if exact and certain else anywhere
        return _Reach(cells, cells if exact and certain else EMPTY)


def _cells(
    grid: Grid, index: Sequence[Term], shape: Sequence[int], dimensions: int, guard: Term
) -> tuple[Region, bool, Region]:
    """The region of an index into NumPy's axes, whether it is exact, and its part beyond them."""
    extents = (math.prod(shape[dimensions:]), *shape[:dimensions])
    flat = component(index[dimensions:], shape[dimensions:])
    for at, length in zip(index[dimensions + 1 :], shape[dimensions + 1 :], strict=True):
        if not 0 <= (at.constant or 0) < length:
            flat = number(extents[0])  # Flattening would take it for another component.
    cells, exact = grid.reach((flat, *index[:dimensions]), extents, guard)
    return cells, exact, cells - Region.box(*map(range, extents))
