"""Which of a kernel's accesses are made for which of the cells that it visits.

A footprint says that a cell is read. Whether a bad value there matters depends on whom it is read
for: a pointwise kernel sweeps the ghost layers too, and cells inside an obstacle are updated like
any other, yet neither reaches the result.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias

from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.kernel import Access
from graphdh.ir.ops import Argument, Launch
from graphdh.ir.region import EMPTY, Region

Points: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]
"""Components with their offsets."""


def points(launch: Launch, argument: Argument, *, write: bool) -> Points:
    """The certain accesses to one argument whose component and offset are constants."""
    return _constant(
        access
        for access in launch.kernel.stencil
        if access.field == argument.field and access.write == write and access.certain
    )


def visited(launch: Launch, argument: Argument) -> Region | None:
    """The cells that the kernel visits, if they are known in this argument's coordinates."""
    space = launch.space
    if space is None or len(space) != len(argument.effect.buffer.shape):
        return None
    cells = Region.box(*space)
    return cells.shifted(shift) if (shift := launch.shift(argument)) else cells


def obstacles(launch: Launch, argument: Argument) -> Region:
    """The obstacles, in all components of this argument."""
    buffer = argument.effect.buffer
    if launch.obstacles.dimensions != len(buffer.shape) or not launch.obstacles:
        return EMPTY
    return launch.obstacles.across(range(buffer.components))


def reads_for_domain(launch: Launch, argument: Argument) -> Region:
    """The cells whose values certainly flow into an inner cell, a boundary value or a reduction."""
    read, buffer = argument.effect.must_read, argument.effect.buffer
    cells = visited(launch, argument)
    if cells is None:
        if _sets_listed_cells(launch) or all(a.offset is not None for a in launch.kernel.stencil):
            read &= buffer.inner if _writes_ghosts(launch) else read
        return read - obstacles(launch, argument)
    if not any(_is_reduction(access) for access in launch.kernel.stencil):
        cells &= buffer.inner.at(0)
    cells -= obstacles(launch, argument).at(0)
    return read & reached(points(launch, argument, write=False), cells)


def spoiled_ghosts(launch: Launch, bad: Sequence[Region]) -> list[Region]:
    """For each argument, the ghost cells that the kernel computes from the `bad` cells of any.

    If bad values reach the domain as well, that is the finding, and nothing is said to be spoiled.
    """
    nothing = [EMPTY] * len(bad)
    readers = EMPTY
    for argument, cells in zip(launch.arguments, bad, strict=True):
        if cells & argument.effect.must_read and (space := visited(launch, argument)):
            reading = space & _reaching(points(launch, argument, write=False), cells)
            readers |= reading - obstacles(launch, argument).at(0)
            if readers & argument.effect.buffer.inner.at(0):
                return nothing
    if not readers:
        return nothing
    return [
        (reached(points(launch, argument, write=True), readers) & argument.effect.must_write)
        - argument.effect.buffer.inner
        for argument in launch.arguments
    ]


def is_boundary(launch: Launch) -> bool:
    """Whether it runs over an index list, and writes only ghost cells and obstacles."""
    return launch.space is None and all(
        argument.effect.buffer.origin is Origin.INDEX_LIST
        or argument.effect.may_write & argument.effect.buffer.inner <= obstacles(launch, argument)
        for argument in launch.arguments
    )


def computed_from(launch: Launch, source: Buffer, cells: Region) -> Iterator[tuple[Buffer, Region]]:
    """What a kernel over an index list writes for the entries that may read `cells` of `source`."""
    reads = [
        p for a in launch.arguments if a.effect.buffer == source for p in a.points if not p.write
    ]
    for argument in launch.arguments:
        written = argument.effect.must_write
        writes = [point for point in argument.points if point.write]
        if reads and writes and all(None not in (p.component, p.offset) for p in reads + writes):
            written &= reached(_constant(writes), _reaching(_constant(reads), cells))
        if written:
            yield argument.effect.buffer, written


def _constant(accesses: Iterable[Access]) -> Points:
    return tuple(
        (access.component, access.offset)
        for access in accesses
        if access.component is not None and access.offset is not None
    )


def is_pointwise(launch: Launch) -> bool:
    """Whether it sweeps a box, and touches nothing but the cell that it visits."""
    offsets = (access.offset for access in launch.kernel.stencil)
    return launch.space is not None and all(o is not None and not any(o) for o in offsets)


def scatters(launch: Launch, argument: Argument) -> bool:
    """Whether it visits just the inner cells, so that any ghost cell it writes is a neighbour."""
    return visited(launch, argument) is argument.effect.buffer.inner.at(0)


@lru_cache(maxsize=1024)
def reached(stencil: Points, cells: Region) -> Region:
    """What the accesses touch when they are made for `cells`."""
    return Region.union(
        cells.shifted(offset).across(range(component, component + 1))
        for component, offset in _fitting(stencil, cells.dimensions)
    )


@lru_cache(maxsize=1024)
def _reaching(stencil: Points, cells: Region) -> Region:
    return Region.union(
        cells.at(component).shifted([-step for step in offset])
        for component, offset in _fitting(stencil, cells.dimensions - 1)
    )


def _fitting(stencil: Points, dimensions: int) -> Iterable[tuple[int, tuple[int, ...]]]:
    return (point for point in stencil if len(point[1]) == dimensions)


def _is_reduction(access: Access) -> bool:
    return access.write and access.offset is None


def _sets_listed_cells(launch: Launch) -> bool:
    """As a Neumann wall does. It reads ghost cells for the corners, which are ghosts too."""
    writes = [point for argument in launch.arguments for point in argument.points if point.write]
    return bool(writes) and all(p.offset is not None and not any(p.offset) for p in writes)


def _writes_ghosts(launch: Launch) -> bool:
    return any(effect.may_write - effect.buffer.inner for effect in launch.effects)
