"""Slices of the serial array, and the part of them that lies on one rank."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from pystencils.slicing import normalize_slice

from graphdh.ir.region import Box


def selected(slices: Sequence[Any] | None, domain: Sequence[int], outer: int, layers: int) -> Box:
    """The cells that one of pystencils' slices names, in an array with so many ghost `layers`.

    The slice counts from the first of `outer` ghost layers. An integer leaves an axis of length 1.
    """
    axes = [range(layers - outer, layers + length + outer) for length in domain]
    parts = normalize_slice(slices or [slice(None)] * len(axes), [len(axis) for axis in axes])
    return tuple(
        axis[part if isinstance(part, slice) else slice(part, part + 1)]
        for axis, part in zip(axes, parts, strict=True)
    )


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
