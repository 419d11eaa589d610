"""Where the cells of a strided array lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)

_ALIGNMENT = 256

_STAGGERED = 4
LINE = 64
PAGE = 4096
"""Addresses this far apart share a set of the first-level cache."""


@lru_cache(maxsize=1024)
def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """The lowest and the highest address of a cell, in bytes from the first cell."""
    reaches = [max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


def strided_copy(array: NDArray[T]) -> NDArray[T]:
    """A copy with the same strides and alignment, on which compiled kernels rely."""
    low, high = span(array.shape, array.strides)
    memory = np.zeros(high - low + array.itemsize + _ALIGNMENT, np.uint8)
    first = (array.ctypes.data - memory.ctypes.data + low) % _ALIGNMENT - low
    copy: NDArray[T] = np.ndarray(array.shape, array.dtype, memory, first, array.strides)
    copy[...] = array
    return copy


def stagger(address: int, number: int, strides: Sequence[int], first_inner: int) -> int:
    """How far into a block at `address` the `number`-th array should start; less than a page.

    `strides` are the spatial ones. The byte `first_inner` then starts a cache line, and a stencil's
    rows lie at other places in a page than those of the arrays before and after it. A load has to
    wait for a recent store to the same place in any page.
    """
    _, row, plane, *_ = (*sorted(map(abs, strides)), 0, 0, 0)
    places = _places(row % PAGE, plane % PAGE)
    return (places[number % len(places)] - first_inner - address) % PAGE


@cache
def _places(row: int, plane: int) -> list[int]:
    # Greedy: each array takes the cache line farthest from the rows that a stencil reaches in the
    # arrays placed so far.
    near = np.array([-2, -1, 0, 1, 2])
    rows = np.append(near * row, np.add.outer(near * plane, near[1:-1] * row))
    lines, places = np.arange(0, PAGE, LINE), [0]
    while len(places) < _STAGGERED:
        apart = np.subtract.outer(lines, np.add.outer(places, rows).ravel()) % PAGE
        places.append(int(lines[np.minimum(apart, PAGE - apart).min(axis=1).argmax()]))
    return places
