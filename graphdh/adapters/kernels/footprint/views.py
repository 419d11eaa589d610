"""From the indices of the array that a kernel sees to those of the buffer behind it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphdh.ir.buffer import Buffer
from graphdh.ir.indexing.terms import Term, weighted
from graphdh.ir.ops import Window
from graphdh.ir.slicing import Slicing


def index_in_buffer(slicing: Slicing, index: Sequence[Term]) -> tuple[Term, ...]:
    moves = list(zip(slicing.axes, index, slicing.steps, strict=True))
    return tuple(
        weighted([(at, step) for to, at, step in moves if to == axis], start)
        for axis, start in enumerate(slicing.origin)
    )


def seen_window(buffer: Buffer, window: Window | None, field: object) -> Window | None:
    """The part of `buffer` that the compiled code gets for `field`, if that is not all of it.

    Stock's wrapper strips the ghost layers off the arrays of `ps.flow`'s fields.
    """
    if not hasattr(field, "view_ndarray"):
        return window
    whole = window or Window(0, buffer.shape + buffer.value_shape, buffer.strides)
    outline = as_strided(np.empty(1, np.uint8), whole.shape, whole.strides)  # Never read.
    view = field.view_ndarray(outline)
    return Window(whole.offset + view.ctypes.data - outline.ctypes.data, view.shape, view.strides)


def stripped(
    buffer: Buffer, window: Window | None, field: object
) -> tuple[tuple[int, int], ...] | None:
    """As `Argument.stripped`. None if the field's view is more than the array less its rim."""
    if not hasattr(field, "view_ndarray") or not hasattr(field, "get_iteration_limits"):
        return None if hasattr(field, "view_ndarray") else ()
    shape = window.shape if window else buffer.shape + buffer.value_shape
    dimensions = field.get_iteration_limits().rank
    # The array's own strides may be anything, and these tell every index from the offset.
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    view = seen_window(buffer, Window(0, shape, strides), field)
    if not (view and all(view.shape)) or view.strides != strides:
        return None
    first = map(int, np.unravel_index(view.offset, shape))
    ends = [(at, n - at - kept) for at, n, kept in zip(first, shape, view.shape, strict=True)]
    return None if any(map(any, ends[dimensions:])) else tuple(ends[:dimensions])
