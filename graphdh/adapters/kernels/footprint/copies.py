"""Recognises a periodic exchange: a kernel that only copies cells by the domain's length.

    u[-1] = u[n - 1]          +-------------------+
    u[n] = u[0]               v                   |
                             [g]  a   b   c   d   e  [g]      two copies, by -n and by +n
                                  |                   ^
                                  +-------------------+

Each store must take its value unchanged from the same component of the same array. How far it moves
the value may differ between visits, as where a lattice's diagonal wraps round a corner, so the
visits are grouped by that shift, and each group is one copy. Along every axis a shift is nothing or
the domain's length. No copy may read or write what another one writes: then the order of the
statements and of the visits does not matter, and the copies can be made in any order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from graphdh.adapters.kernels.footprint.stencil import Stencil
from graphdh.adapters.kernels.footprint.views import seen_window, stripped
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.indexing.grid import Grid
from graphdh.ir.indexing.terms import UNKNOWN, Term, all_of, applied, component, number
from graphdh.ir.indexing.touches import Location
from graphdh.ir.region import EMPTY, Region


def only_copies(stencil: Stencil) -> bool:
    """Whether every store moves a value within one array, and the kernel does nothing else."""
    body, copied = stencil.body, stencil.touches.copied
    if body.reductions or body.index_list or not (body.visits_all and copied):
        return False
    return all(
        source and source.field == to.field and source.known and to.known
        for to, source in copied.items()
    )


def copies_by_period(
    stencil: Stencil,
    buffers: Mapping[str, Buffer],
    scalars: Mapping[str, int | float],
    any_shift: bool = False,
) -> dict[str, tuple[Copy, ...]] | None:
    """For a kernel that `only_copies`, the copies within each field, if they are an exchange.

    With `any_shift`, they need not be by the domain's length.
    """
    seen = {name: seen_window(b, None, stencil.fields.get(name)) for name, b in buffers.items()}
    shapes = {name: w.shape if (w := seen[name]) else b.shape for name, b in buffers.items()}
    grid = Grid(stencil.touches.loops, shapes, scalars, {})
    found = {}
    for name in sorted({to.field for to in stencil.touches.copied}):
        buffer = buffers[name]
        rim = stripped(buffer, None, stencil.fields.get(name))
        if rim is None or stencil.dimensions(name) != len(buffer.shape):
            return None
        origin = [below for below, _ in rim]
        periods = [
            n - sum(ends) for n, ends in zip(buffer.shape, rim or buffer.margins, strict=True)
        ]
        moved: dict[tuple[int, ...], Region] = {}
        for shift, cells in _moves(stencil, grid, name, buffer):
            by_period = (abs(by) in (0, n) for by, n in zip(shift, (0, *periods), strict=False))
            if cells is None or not (any(shift) and (any_shift or all(by_period))):
                return None
            moved[shift] = moved.get(shift, EMPTY) | cells.shifted(origin)
        copies = tuple(Copy(to.shifted([-n for n in by]), to) for by, to in sorted(moved.items()))
        if not (copies and _are_unordered(copies, buffer)):
            return None
        found[name] = copies
    return found


def _moves(
    stencil: Stencil, grid: Grid, name: str, buffer: Buffer
) -> Iterator[tuple[tuple[int, ...], Region | None]]:
    """Each shift that a store makes, and the cells that it writes so; None if they are unknown."""
    extents = (buffer.components, *buffer.shape)
    for to, source in stencil.touches.copied.items():
        if source is None or to.field != name:
            continue
        target, origin = _axes(to, buffer), _axes(source, buffer)
        steps = [there - here for there, here in zip(target, origin, strict=True)]
        shifts = grid.distinct(steps) if grid.visits else None
        if shifts is None:
            yield (), None
        for shift in shifts or ():
            pairs = zip(steps, shift, strict=True)
            so = (applied("==", step, number(by)) for step, by in pairs)
            cells, exact = grid.reach(target, extents, all_of(stencil.touches.writes[to], *so))
            if cells or not exact:
                yield shift, cells if exact else None


def _axes(location: Location, buffer: Buffer) -> tuple[Term, ...]:
    """The index in the order of a region's axes: the component first."""
    index, dimensions = location.indices or (), len(buffer.shape)
    # pystencils gives a scalar field a value axis of length 1.
    values, shape = index[dimensions:], buffer.value_shape or (1,)
    fits = len(values) == len(shape) or (not values and math.prod(shape) == 1)
    return component(values, shape[: len(values)]) if fits else UNKNOWN, *index[:dimensions]


def _are_unordered(copies: tuple[Copy, ...], buffer: Buffer) -> bool:
    """Whether they stay within the buffer, and none touches a cell that another one writes."""
    read = Region.union(copy.source for copy in copies)
    written = Region.union(copy.destination for copy in copies)
    written_once = written.size == sum(copy.destination.size for copy in copies)
    return written_once and not read & written and read | written <= buffer.cells
