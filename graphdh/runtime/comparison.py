"""Whether two runs have left the same values, up to rounding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphdh.arrays import Array, HostArray, on_host
from graphdh.ir.buffer import Buffer

_SLAB = 1 << 22


def first_difference(
    actual: Mapping[Buffer, Array], expected: Mapping[Buffer, Array]
) -> str | None:
    """The first cell that differs by more than rounding, in words."""
    for buffer, array in actual.items():
        mine, stock = on_host(array), on_host(expected[buffer])
        for member in mine.dtype.names or (...,):
            if wrong := _first_wrong(mine[member], stock[member], buffer):
                return f"{buffer.array!r}{wrong}"
    return None


def _first_wrong(mine: HostArray, stock: HostArray, buffer: Buffer) -> str | None:
    # Ghost cells may hold anything, so the inner cells set the scale.
    cells: tuple[Any, ...] = (*(slice(axis.start, axis.stop) for axis in buffer.inner_ranges), ...)
    inner = stock[cells]
    scale = max(map(_largest, (inner[slab] for slab in _slabs(inner))), default=0)
    for slab in _slabs(stock):
        agrees = _agreement(mine[slab], stock[slab], scale)
        if not agrees.all():
            within = zip(np.argwhere(~agrees)[0], slab, strict=False)
            cell = tuple(int(at) + (part.start or 0) for at, part in within)
            return f"{list(cell)} is {mine[cell]}, not {stock[cell]}"
    return None


def _slabs(array: HostArray) -> Iterator[tuple[Any, ...]]:
    """Indices of parts that are small enough to make several temporary copies of."""
    index: list[Any] = [slice(None)] * array.ndim + [...]
    if array.size <= _SLAB:
        yield tuple(index)
        return
    axis = max(range(array.ndim), key=lambda n: (array.shape[n] > 1, abs(array.strides[n])))
    step = max(_SLAB * array.shape[axis] // array.size, 1)
    for start in range(0, array.shape[axis], step):
        index[axis] = slice(start, start + step)
        yield tuple(index)


def _largest(values: HostArray) -> float:
    if values.dtype.kind != "f":
        return 0
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))


def _agreement(mine: HostArray, stock: HostArray, scale: float) -> HostArray:
    agrees: HostArray = np.asarray(mine == stock)
    if mine.dtype.kind != "f" or agrees.all():
        return agrees
    tolerance = float(np.finfo(mine.dtype).eps) ** 0.6  # Compilers may round differently.
    with np.errstate(all="ignore"):
        agrees = np.isclose(mine, stock, tolerance, tolerance * scale)
    return np.asarray(agrees | ~np.isfinite(mine) & ~np.isfinite(stock))
