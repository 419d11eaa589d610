"""Under `check`: whether the script has stored into the ghost cells of a new array.

Comparing values cannot tell a stored zero from fresh memory. But a new array's cells are
unspecified, so its ghost cells can start as zeros that a script does not store: negative ones. They
compute as zeros do. One is left positive, since `-0.5 * mask` gives negative zeros throughout.
"""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakSet

import numpy as np

from graphdh.arrays import HostArray, in_host_memory
from graphdh.recording.memory import BufferMemory

_MARKED: WeakSet[BufferMemory] = WeakSet()


def mark(memory: BufferMemory) -> None:
    """Nothing may have written it."""
    array, buffer = in_host_memory(memory.array), memory.buffer
    if array is not None and array.dtype.kind == "f" and buffer.ghost_layers and not buffer.block:
        for layers in _layers(memory):
            layers[...] = -0.0
        if len(buffer.shape) > 1:  # On one axis, a script may well set just that cell.
            array[(-1,) * array.ndim] = 0.0
        _MARKED.add(memory)


def is_marked(memory: BufferMemory) -> bool:
    """Whether all of its ghost cells are still as `mark` left them."""
    if memory not in _MARKED:
        return False
    # The positive zero lies in one layer of each axis.
    axes, positive = len(memory.buffer.shape), 0
    for layers in _layers(memory):
        positive += layers.size - int(np.count_nonzero(np.signbit(layers) & (layers == 0)))
    corner = memory.array[(-1,) * len(memory.array.shape)]
    is_whole = (
        positive == axes and corner == 0 and not np.signbit(corner) if axes > 1 else not positive
    )
    if not is_whole:
        _MARKED.remove(memory)
    return bool(is_whole)


def _layers(memory: BufferMemory) -> Iterator[HostArray]:
    width = memory.buffer.ghost_layers
    for axis in range(len(memory.buffer.shape)):
        for end in (slice(width), slice(-width, None)):
            yield memory.array[(*(slice(None),) * axis, end)]
