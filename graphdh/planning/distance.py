"""How far apart the visits of two stages can be, and still touch the same value."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.buffer import Buffer
from graphdh.planning.stage import Stage

FAR = 1 << 40
"""The distance where an offset is unknown."""


@lru_cache(maxsize=1 << 12)
def distance(first: Stage, second: Stage) -> int | None:
    """Along the rings of their grid, in either order. None if neither needs to wait."""
    spans = [
        _span(first, first_writes, second, second_writes, buffer)
        for buffer in first.buffers
        if buffer in second.written or (buffer in first.written and buffer in second.buffers)
        for first_writes, second_writes in ((True, True), (True, False), (False, True))
        if first.cells(buffer, first_writes) & second.cells(buffer, second_writes)
    ]
    return max(spans, default=None)


def _span(a: Stage, a_writes: bool, b: Stage, b_writes: bool, buffer: Buffer) -> int:
    if a.by_entry(buffer) or b.by_entry(buffer):
        own_entry = all(each.offset == (0,) for stage in (a, b) for each in stage.accesses(buffer))
        return 0 if a.index_list == b.index_list and own_entry else FAR
    (a_low, a_high), (b_low, b_high) = _offsets(a, buffer, a_writes), _offsets(b, buffer, b_writes)
    widest = np.maximum(a_high - b_low, b_high - a_low).max()
    return int(np.clip(widest, 0, FAR))


@lru_cache(maxsize=1 << 10)
def _offsets(stage: Stage, buffer: Buffer, write: bool) -> NDArray[np.float64]:
    """The least and the greatest offset, by component and ring; infinite where there is none."""
    axes = [ring.axis for ring in stage.grid.rings] if stage.grid else []
    bounds = np.full((2, buffer.components, len(axes)), np.inf)
    bounds[1] *= -1
    for access in stage.accesses(buffer):
        if access.write == write:
            known = access.offset is not None and len(access.offset) > max(axes)
            offset = np.take(access.offset or (), axes) if known else None
            # An index beyond the components cannot be told from another one.
            some = access.component is not None and 0 <= access.component < buffer.components
            at = access.component if some else slice(None)
            bounds[0, at] = np.minimum(bounds[0, at], -FAR if offset is None else offset)
            bounds[1, at] = np.maximum(bounds[1, at], FAR if offset is None else offset)
    return bounds
