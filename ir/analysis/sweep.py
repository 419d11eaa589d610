"""The cells that a kernel visits, and what its stencil reaches from them.

Whether a bad value matters depends on whom it is read for: a pointwise kernel sweeps the ghost
layers too, and cells inside an obstacle are updated like any other, yet neither is in the domain.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, repeat
from operator import sub
from typing import TypeAlias

from graphdh.ir.body.evaluation import counter_ranges
from graphdh.ir.buffer import Margins
from graphdh.ir.ops import Argument, Effect, Launch
from graphdh.ir.region import EMPTY, Region

Points: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]
"""Components with their offsets."""


def points(launch: Launch, argument: Argument, *, write: bool) -> Points:
    """The certain accesses to one argument whose component and offset are constants."""
    return tuple(
        (access.component, access.offset)
        for access in launch.kernel.stencil
        if access.field == argument.field and access.write == write and access.certain
        if access.component is not None and access.offset is not None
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


def domain(launch: Launch, argument: Argument) -> Region:
    """The inner cells of an argument that are in no obstacle. Spatial axes only."""
    return argument.effect.buffer.inner.at(0) - obstacles(launch, argument).at(0)


def domain_visits(launch: Launch, argument: Argument) -> Region:
    """The same cells, in the coordinates of `Launch.space`."""
    return domain(launch, argument).shifted([-step for step in launch.shift(argument)])


def margins_left(launch: Launch, argument: Argument) -> Margins:
    """For a stencil that sweeps nearly all of an array: the cells that it leaves below and above,
    along each axis. () for any other kernel."""
    offsets = (step for access in launch.kernel.stencil for step in access.offset or ())
    reach, cells = max(map(abs, offsets), default=0), visited(launch, argument)
    if not (reach and cells) or argument.window:
        return ()
    axes = zip(cells.bounds(), argument.effect.buffer.shape, strict=True)
    margins = tuple((axis.start, length - axis.stop) for axis, length in axes)
    widths = [width for each in margins for width in each]
    # A script may keep a layer or two more than this stencil needs. A wall kernel leaves more.
    is_large = 2 * Region.box(*cells.bounds()).size > argument.effect.buffer.cells.at(0).size
    fits = min(widths) >= 0 and max(widths) <= reach + 2 if is_large else set(widths) == {reach}
    return margins if fits else ()


def narrowest(first: Margins, second: Margins) -> Margins:
    """The cells that both leave."""
    return tuple((min(a, c), min(b, d)) for (a, b), (c, d) in zip(first, second, strict=True))


def counters(launch: Launch) -> tuple[range, ...]:
    """As `Launch.counters`, but for a call on views too. Empty unless it visits a known box."""
    body = launch.kernel.body
    if launch.space or not body or body.index_list or not body.visits_a_box or launch.unseen:
        return launch.counters
    shapes = {}
    for each in launch.arguments:
        buffer = each.effect.buffer
        shape = each.window.shape if each.window else buffer.shape + buffer.value_shape
        shapes[each.field] = tuple(map(sub, shape, chain(map(sum, each.stripped), repeat(0))))
    scalars = {name: value for name, value in launch.scalars if isinstance(value, int | float)}
    try:
        return counter_ranges(body, shapes, scalars)
    except (LookupError, ValueError):  # The call of a damaged trace may not fit its body.
        return ()


def fills(effect: Effect) -> bool:
    """Whether it gives the buffer new contents, unlike a source or a wall, which touch it up."""
    inner = effect.buffer.inner
    return 4 * (effect.must_write & inner).size > inner.size


def is_pointwise(launch: Launch) -> bool:
    """Whether it sweeps a box, and touches nothing but the cell that it visits."""
    offsets = (access.offset for access in launch.kernel.stencil)
    return launch.space is not None and all(o is not None and not any(o) for o in offsets)


def scatters(launch: Launch, argument: Argument) -> bool:
    """Whether it visits just the inner cells, so that any ghost cell it writes is a neighbour."""
    return visited(launch, argument) is argument.effect.buffer.inner.at(0)


@lru_cache(maxsize=4096)
def reached(stencil: Points, cells: Region) -> Region:
    """What the accesses touch when they are made for `cells`."""
    return Region.union(
        cells.shifted(offset).across(range(component, component + 1))
        for component, offset in _fitting(stencil, cells.dimensions)
    )


@lru_cache(maxsize=4096)
def reaching(stencil: Points, cells: Region) -> Region:
    """The visits in which the accesses touch any of `cells`."""
    return Region.union(
        cells.at(component).shifted([-step for step in offset])
        for component, offset in _fitting(stencil, cells.dimensions - 1)
    )


def _fitting(stencil: Points, dimensions: int) -> Iterable[tuple[int, tuple[int, ...]]]:
    return (point for point in stencil if len(point[1]) == dimensions)
