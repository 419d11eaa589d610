"""Scalars that change from one iteration to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.symbols import ScalarSlot


@dataclass(frozen=True)
class Column:
    """The values that one scalar of one op takes over the loops around it.

    In iterations (i, j, ...) of those loops, outermost first, the op gets entry
    `start + i * strides[0] + j * strides[1] + ...`. The last entry repeats for ever.
    """

    data: bytes = field(repr=False)
    integer: bool = False
    """Whether entries are little-endian int64 rather than float64."""
    start: int = 0
    strides: tuple[int, ...] = (1,)

    @property
    def values(self) -> NDArray[np.int64 | np.float64]:
        return np.frombuffer(self.data, "<i8" if self.integer else "<f8")

    def entry(self, index: int) -> int | float:
        values = self.values
        value: int | float = values[min(index, len(values) - 1)].item()
        return value

    def at(self, indices: Sequence[int]) -> int | float:
        """The value in one iteration of the loops around the op, outermost first."""
        steps = zip(reversed(self.strides), reversed(indices), strict=False)
        return self.entry(self.start + sum(stride * index for stride, index in steps))

    def reindexed(self, depth: int, first: int, step: int | None) -> Scalar:
        """The column after the loop `depth` levels out (0 is the innermost) was rewritten.

        Its iteration i is the old `first + i * step`; a step of None means the loop is gone.
        """
        axis = len(self.strides) - 1 - depth
        stride = self.strides[axis]
        kept = () if step is None else (stride * step,)
        strides = self.strides[:axis] + kept + self.strides[axis + 1 :]
        start = self.start + first * stride
        return replace(self, start=start, strides=strides) if strides else self.entry(start)


Scalar: TypeAlias = int | float | Column | ScalarSlot
