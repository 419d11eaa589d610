"""The cells of a buffer that a NumPy index or view selects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Window
from graphdh.ir.region import EMPTY, Region


def indexed(buffer: Buffer, index: Sequence[Any]) -> Region:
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
    slowest_first = sorted((a for a, n in enumerate(sizes) if n > 1), key=lambda a: -strides[a])
    if any(strides[axis] <= 0 for axis in slowest_first):
        return None
    axes, rest = [range(1)] * len(sizes), window.offset
    for axis in slowest_first:
        start, rest = divmod(rest, strides[axis])
        axes[axis] = range(start, start + 1)
    for count, stride in zip(window.shape, window.strides, strict=True):
        if count > 1:
            axis = next((a for a in slowest_first if abs(stride) >= strides[a]), -1)
            if axis < 0 or stride % strides[axis] or len(axes[axis]) > 1:
                return None
            step = stride // strides[axis]
            axes[axis] = range(axes[axis].start, axes[axis].start + count * step, step)
    inside = all(0 <= a[0] < n and 0 <= a[-1] < n for a, n in zip(axes, sizes, strict=True))
    return _region(value_shape, tuple(axes)) if inside and not rest else None


def _region(value_shape: tuple[int, ...], axes: tuple[range, ...]) -> Region:
    spatial = len(axes) - len(value_shape)
    components = np.zeros(value_shape, bool)
    components[np.ix_(*(np.array(axis, int) for axis in axes[spatial:]))] = True
    space = Region.box(*axes[:spatial])
    return Region.of_bands((c, c + 1, space) for c in np.flatnonzero(components).tolist())
