"""Layouts for private copies, where an array's own strides crowd into few sets of the cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.ops import Launch
from graphdh.ir.strides import LINE, PAGE
from graphdh.planning.stage import Stage
from graphdh.planning.stage_graph import StageGraph

Strides: TypeAlias = Mapping[Buffer, tuple[int, ...]]
"""In bytes, for the buffers that do not have their own."""

_WAYS = 8


def padded_strides(graph: StageGraph) -> Strides:
    """Empty unless every kernel takes any strides."""
    launches = [stage for stage in graph.stages if isinstance(stage.op, Launch)]
    if not all(stage.grid for stage in launches):
        return {}
    fields = (b for b in graph.buffers if b.origin is not Origin.INDEX_LIST and not b.members)
    return {buffer: _padded(buffer) for buffer in fields if 1 < len(buffer.shape) <= 3}


def is_crowded(stage: Stage) -> bool:
    """Whether more of the rows that a kernel walks along share a set than the set has ways."""
    lines = set()
    for buffer in stage.buffers:
        dimensions = len(buffer.shape)
        between_components = min(buffer.strides[dimensions:], default=0)
        for access in stage.accesses(buffer):
            steps = zip(access.offset or (), buffer.strides, strict=False)
            address = sum(at * stride for at, stride in steps if stride > LINE)
            lines.add((buffer, (address + (access.component or 0) * between_components) // LINE))
    # Large arrays all start at the same place in a page. A row reaches into the sets beside it.
    sets = Counter((line + near) % (PAGE // LINE) for _, line in lines for near in (0, 1, 2))
    return max(sets.values(), default=0) > _WAYS


def extent(buffer: Buffer, strides: tuple[int, ...]) -> int:
    """The bytes from the start of the first cell to the end of the last."""
    lengths = buffer.shape + buffer.value_shape
    return buffer.itemsize + sum((n - 1) * s for n, s in zip(lengths, strides, strict=True))


def _padded(buffer: Buffer) -> tuple[int, ...]:
    """Rows start on a cache line, and each slower axis steps through all the sets."""
    lengths = buffer.shape + buffer.value_shape
    strides, size, in_rows = [0] * len(lengths), buffer.itemsize, False
    for axis in sorted(range(len(lengths)), key=lambda axis: abs(buffer.strides[axis])):
        if in_rows and size > 4 * LINE:
            size += -size % LINE
        if axis >= len(buffer.shape) and size > 8 * PAGE:
            size += (7 * LINE - size) % PAGE
        elif in_rows and size > 8 * PAGE:
            size += (21 * LINE - size) % PAGE
        strides[axis] = size
        size *= lengths[axis]
        in_rows |= axis < len(buffer.shape)
    return tuple(strides)
