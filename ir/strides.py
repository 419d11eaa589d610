"""Where the cells of a strided array lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 256

LINE = 64
PAGE = 4096
"""Addresses this far apart share a set of the first-level cache."""
_APART = 17 * LINE
"""From one array's first cell to the next one's, modulo a page. Rows of a power of two cells lie
about a whole or half a page apart, and this is far from both."""


def span(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest and the highest address of a cell, in bytes from the first cell."""
    reaches = [max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


def strided_copy(array: NDArray[Any]) -> NDArray[Any]:
    """A copy with the same strides and alignment, on which compiled kernels rely."""
    low, high = span(array.shape, array.strides)
    memory = np.zeros(high - low + array.itemsize + _ALIGNMENT, np.uint8)
    first = (array.ctypes.data - memory.ctypes.data + low) % _ALIGNMENT - low
    copy: NDArray[Any] = np.ndarray(array.shape, array.dtype, memory, first, array.strides)
    copy[...] = array
    return copy


def stagger(address: int, number: int, first_inner: int) -> int:
    """How far into a block at `address` the `number`-th array should start; less than a page.

    Its byte `first_inner` then starts a cache line, in other sets than the other arrays' do.
    """
    return (number * _APART - first_inner - address) % PAGE
