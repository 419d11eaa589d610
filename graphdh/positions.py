"""A region of an array as positions in its memory, so that one NumPy call moves all of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from graphdh import gpu
from graphdh.arrays import Array
from graphdh.ir.buffer import Buffer
from graphdh.ir.region import Region
from graphdh.ir.strides import span


def flat_view(array: Array) -> Array:
    """All of the array's memory, padding included, along one axis."""
    size = array.dtype.itemsize
    shape = (span(array.shape, array.strides)[1] // size + 1,)
    if isinstance(array, np.ndarray):
        return np.lib.stride_tricks.as_strided(array, shape, (size,))
    flat: Array = gpu.view(array, 0, shape, (size,))
    return flat


def positions_in(buffer: Buffer, cells: Region) -> NDArray[np.intp]:
    """Where the cells lie in memory, in rising order. That is one order on all ranks."""
    strides = tuple(stride // buffer.itemsize for stride in buffer.strides)
    return _positions(cells, strides, buffer.value_shape)


@lru_cache(maxsize=1024)
def _positions(
    cells: Region, strides: tuple[int, ...], value_shape: tuple[int, ...]
) -> NDArray[np.intp]:
    spatial = len(strides) - len(value_shape)
    components = _offsets(map(range, value_shape), strides[spatial:])
    boxes = [
        np.add.outer(components[some.start : some.stop], _offsets(box, strides[:spatial])).ravel()
        for some, *box in cells.boxes()
    ]
    return np.sort(np.concatenate(boxes))


def _offsets(box: Iterable[range], strides: Sequence[int]) -> NDArray[np.intp]:
    offsets = np.zeros(1, np.intp)
    for axis, stride in zip(box, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(axis.start, axis.stop) * stride).ravel()
    return offsets
