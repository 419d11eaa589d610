"""How far apart the visits of two ops can be, and still touch the same value.

Tiling rests on this: the later op may visit a cell as soon as the earlier one has visited all cells
within that distance of it. Here the first op writes u[0], and the second reads u[-1] and u[2]:

    cell           0    1    2    3    4    5
    first op      done done done done  .    .
    second op     done next  .    .    .    .        cell 1 reads cells 0 and 3: the distance is 2
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.pattern import AccessPattern

FAR = 1 << 40
"""The distance where an offset is unknown."""


@lru_cache(maxsize=1 << 12)
def distance(first: AccessPattern, second: AccessPattern, axes: tuple[int, ...]) -> int | None:
    """The most along any of the spatial `axes`, in either order. None if neither needs to wait."""
    spans = [
        _span(first, first_writes, second, second_writes, buffer, axes)
        for buffer in first.buffers
        if buffer in second.written or (buffer in first.written and buffer in second.buffers)
        if buffer not in first.totals or first.totals[buffer] != second.totals.get(buffer)
        for first_writes, second_writes in ((True, True), (True, False), (False, True))
        if first.cells(buffer, first_writes) & second.cells(buffer, second_writes)
    ]
    return max(spans, default=None)


def _span(
    a: AccessPattern,
    a_writes: bool,
    b: AccessPattern,
    b_writes: bool,
    buffer: Buffer,
    axes: tuple[int, ...],
) -> int:
    if a.by_entry(buffer) or b.by_entry(buffer):
        own_entry = all(each.offset == (0,) for op in (a, b) for each in op.accesses(buffer))
        return 0 if a.index_list == b.index_list and own_entry else FAR
    a_low, a_high = _offsets(a, buffer, a_writes, axes)
    b_low, b_high = _offsets(b, buffer, b_writes, axes)
    # Visits at p and q touch one value if p + a's offset equals q + b's. A component that one of
    # the two leaves alone has infinite bounds, and gives minus infinity here.
    widest = np.maximum(a_high - b_low, b_high - a_low).max()
    return int(np.clip(widest, 0, FAR))


@lru_cache(maxsize=1 << 10)
def _offsets(
    pattern: AccessPattern, buffer: Buffer, write: bool, axes: tuple[int, ...]
) -> NDArray[np.float64]:
    """The least and the greatest offset, by component and axis; infinite where there is none."""
    bounds = np.full((2, buffer.components, len(axes)), np.inf)
    bounds[1] *= -1
    for access in pattern.accesses(buffer):
        if access.write == write:
            known = access.offset is not None and len(access.offset) > max(axes)
            offset = np.take(access.offset or (), axes) if known else None
            # An index beyond the components cannot be told from another one.
            some = access.component is not None and 0 <= access.component < buffer.components
            at = access.component if some else slice(None)
            bounds[0, at] = np.minimum(bounds[0, at], -FAR if offset is None else offset)
            bounds[1, at] = np.maximum(bounds[1, at], FAR if offset is None else offset)
    return bounds
