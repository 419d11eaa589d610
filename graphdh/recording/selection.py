"""The cells of a buffer that a NumPy index or view selects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from graphdh.adapters.kernels.footprint.views import slicing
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
    if not (found := slicing(sizes, strides, window)):
        return None
    axes = [range(start, start + 1) for start in found.origin]
    for axis, step, count in zip(found.axes, found.steps, window.shape, strict=True):
        if axis is not None:
            axes[axis] = range(found.origin[axis], found.origin[axis] + count * step, step)
    return _region(value_shape, tuple(axes))


def _region(value_shape: tuple[int, ...], axes: tuple[range, ...]) -> Region:
    spatial = len(axes) - len(value_shape)
    components = np.zeros(value_shape, bool)
    components[np.ix_(*(np.array(axis, int) for axis in axes[spatial:]))] = True
    space = Region.box(*axes[:spatial])
    return Region.of_bands((c, c + 1, space) for c in np.flatnonzero(components).tolist())
