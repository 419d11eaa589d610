"""Which cells of a buffer a NumPy view shows, worked out from its offset and strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphdh.ir.ops import Window


@dataclass(frozen=True)
class Slicing:
    """A view's index `i` along its axis `k` adds `i * steps[k]` to axis `axes[k]` of `origin`."""

    origin: tuple[int, ...]
    axes: tuple[int | None, ...]
    """None for an axis of length 1 that the buffer lacks."""
    steps: tuple[int, ...]

    def keeps(self, dimensions: int) -> bool:
        """Whether the first `dimensions` indices mean the same in the view and in the buffer."""
        same = (0,) * dimensions, tuple(range(dimensions)), (1,) * dimensions
        return (self.origin[:dimensions], self.axes[:dimensions], self.steps[:dimensions]) == same


def slicing(shape: Sequence[int], strides: Sequence[int], window: Window) -> Slicing | None:
    """None unless the window comes from slicing, picking and transposing an array's axes."""
    if any(stride <= 0 for stride in strides):
        return None
    free = sorted(range(len(shape)), key=lambda axis: (shape[axis] == 1, -strides[axis]))
    origin, rest = [0] * len(shape), window.offset
    for axis in free:
        if shape[axis] > 1:
            origin[axis], rest = divmod(rest, strides[axis])
    if rest or not all(0 <= start < n for start, n in zip(origin, shape, strict=True)):
        return None
    axes: list[int | None] = [None] * len(window.shape)
    steps = [0] * len(window.shape)
    for own in sorted(range(len(axes)), key=lambda own: window.shape[own] == 1):
        length, stride = window.shape[own], window.strides[own]
        for axis in free:
            step, rest = divmod(stride, strides[axis])
            if step and not rest and 0 <= origin[axis] + (length - 1) * step < shape[axis]:
                axes[own], steps[own] = axis, step
                free.remove(axis)
                break
        if axes[own] is None and length > 1:
            return None
    return Slicing(tuple(origin), tuple(axes), tuple(steps))
