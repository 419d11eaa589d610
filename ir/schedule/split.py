"""Cutting a launch into an interior, which needs no ghost cell, and the slabs of its rim.

    +---------------+
    |      rim      |        exchange @u                 exchange @u
    +---+-------+---+        kernel step @u -> @v   ==>  kernel step @u -> @v   (interior)
    |rim| inte- |rim|                                    kernel step @u -> @v   (rim, 4 times)
    |   | rior  |   |
    +---+-------+---+
    |      rim      |
    +---------------+

Each part is an ordinary launch over a smaller box, with that box's footprint.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.cells import are_independent
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.kernel import Access
from graphdh.ir.ops import Argument, Effect, Launch
from graphdh.ir.region import Box, Region


def split(launch: Launch, exchanged: Mapping[Buffer, Region]) -> tuple[Launch, ...]:
    """The interior, then the rim's slabs; nothing if the launch cannot or need not be split.

    `exchanged` are the ghost cells that the interior is to keep clear of.
    """
    if launch.space is None or not _follows_its_stencil(launch, launch.space):
        return ()
    if not are_independent(AccessPattern(launch)):
        return ()
    interior = _interior(launch, launch.space, exchanged)
    if interior == launch.space or not all(interior):
        return ()
    return tuple(_part(launch, box) for box in (interior, *_slabs(launch.space, interior)))


def _follows_its_stencil(launch: Launch, space: Box) -> bool:
    """Whether the stencil accounts for all effects, so that a part's effects follow from it."""
    for argument in launch.arguments:
        accesses, effect = _accesses(launch, argument), argument.effect
        dimensions = {len(effect.buffer.shape), *(len(access.offset or ()) for access in accesses)}
        if dimensions != {len(space)} or _restricted(effect, accesses, space) != effect:
            return False
    return True


def _interior(launch: Launch, space: Box, exchanged: Mapping[Buffer, Region]) -> Box:
    axes = list(space)
    for argument in launch.arguments:
        buffer = argument.effect.buffer
        if buffer not in exchanged:
            continue
        touched = exchanged[buffer] & (argument.effect.may_read | argument.effect.may_write)
        offsets = [access.offset for access in _accesses(launch, argument) if access.offset]
        # Pull each end in until the stencil stops short of the exchanged layers. Bisection keeps
        # the step of a strided sweep.
        for axis, ghosts in enumerate(touched.bounds()[1:]):
            cells, reach = axes[axis], [offset[axis] for offset in offsets]
            first, stop = buffer.inner_ranges[axis].start, buffer.inner_ranges[axis].stop
            if ghosts.start < first:
                cells = cells[bisect_left(cells, first - min(reach)) :]
            if ghosts.stop > stop:
                cells = cells[: bisect_left(cells, stop - max(reach))]
            axes[axis] = cells
    return tuple(axes)


def _slabs(space: Box, interior: Box) -> Iterable[Box]:
    for axis, (whole, inner) in enumerate(zip(space, interior, strict=True)):
        before = whole.index(inner[0])
        for cells in (whole[:before], whole[before + len(inner) :]):
            if cells:
                # Earlier axes have had their slabs, so corners are visited once.
                yield (*interior[:axis], cells, *space[axis + 1 :])


def _part(launch: Launch, box: Box) -> Launch:
    arguments = tuple(
        replace(argument, effect=_restricted(argument.effect, _accesses(launch, argument), box))
        for argument in launch.arguments
    )
    visits = math.prod(map(len, box))
    return replace(launch, arguments=arguments, space=box, visits=visits, seconds=None)


def _accesses(launch: Launch, argument: Argument) -> tuple[Access, ...]:
    return tuple(access for access in launch.kernel.stencil if access.field == argument.field)


def _restricted(effect: Effect, accesses: tuple[Access, ...], box: Box) -> Effect:
    """The part of the effect that the accesses have when they are made from the cells of `box`."""
    must_read, may_read, must_write, may_write = _reach(accesses, box, effect.buffer.components)
    return Effect(
        effect.operand,
        effect.must_read & must_read,
        effect.may_read & may_read,
        effect.must_write & must_write,
        effect.may_write & may_write,
    )


@lru_cache(maxsize=1024)
def _reach(accesses: tuple[Access, ...], box: Box, components: int) -> tuple[Region, ...]:
    def cells(access: Access) -> Region:
        known = access.component
        axis = range(components) if known is None else range(known, known + 1)
        return Region.box(axis, *box).shifted(access.offset or ())

    certain = [access for access in accesses if access.certain and access.component is not None]
    return tuple(
        Region.union(cells(access) for access in among if access.write is write)
        for write in (False, True)
        for among in (certain, accesses)
    )
