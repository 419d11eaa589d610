"""Slices of the serial array, and the part of them that lies on one rank."""

from __future__ import annotations

from bisect import bisect_left

from graphdh.ir.region import Box


def clipped(axis: range, bounds: range) -> range:
    """The indices that lie between the bounds, in their order."""
    if axis.step < 0:
        return clipped(axis[::-1], bounds)[::-1]
    return axis[bisect_left(axis, bounds.start) : bisect_left(axis, bounds.stop)]


def within(part: range, axis: range) -> slice:
    """The slice that takes `part` out of `axis`."""
    if not part:
        return slice(0, 0)
    first, step = axis.index(part[0]), part.step // axis.step
    stop = first + step * (len(part) - 1) + (1 if step > 0 else -1)
    return slice(first, stop if stop >= 0 else None, step)


def overlap(box: Box, bounds: Box) -> Box:
    return tuple(map(clipped, box, bounds))


def index_of(part: Box, box: Box) -> tuple[slice, ...]:
    return tuple(map(within, part, box))
