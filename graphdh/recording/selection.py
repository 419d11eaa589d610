"""The cells of a buffer that a NumPy index or view selects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Window
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.slicing import slicing

Index: TypeAlias = Sequence[int | slice]


def indexed(buffer: Buffer, index: Index) -> Region:
    """The cells of `array[index]`, for an index of integers and slices."""
    sizes = buffer.shape + buffer.value_shape
    parts = (*index, *(slice(None),) * (len(sizes) - len(index)))
    chosen = (range(n)[part] for n, part in zip(sizes, parts, strict=True))
    axes = [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in chosen]
    return _region(buffer.value_shape, tuple(axes))


def shown(buffer: Buffer, window: Window | None) -> Region | None:
    """The cells of a view that was made by slicing; None for any other view."""
    if window is None:
        return buffer.cells
    return _shown(buffer.shape + buffer.value_shape, buffer.strides, buffer.value_shape, window)


@lru_cache(maxsize=1024)
def _shown(
    sizes: tuple[int, ...], strides: tuple[int, ...], value_shape: tuple[int, ...], window: Window
) -> Region | None:
    if 0 in window.shape:
        return EMPTY
    if not (found := slicing(sizes, strides, window)):
        return None
    axes = [range(start, start + 1) for start in found.origin]
    for axis, step, count in zip(found.axes, found.steps, window.shape, strict=True):
        if axis is not None:
            axes[axis] = range(found.origin[axis], found.origin[axis] + count * step, step)
    return _region(value_shape, tuple(axes))


@lru_cache(maxsize=1024)
def _region(value_shape: tuple[int, ...], axes: tuple[range, ...]) -> Region:
    spatial = len(axes) - len(value_shape)
    space, components = Region.box(*axes[:spatial]), [0]
    for size, axis in zip(value_shape, axes[spatial:], strict=True):
        components = [outer * size + inner for outer in components for inner in axis]
    return Region.of_bands((each, each + 1, space) for each in sorted(components))
