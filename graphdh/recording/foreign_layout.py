"""The cells that graphdh gives to the memory behind an array of the script's own.

The buffer is all of that memory, so that each view of it is a region of one buffer, whichever view
comes first. But NumPy remembers only the array that owns the memory, the *root*, and its axes are
often not those that the script thinks in. So the first view has a say in the axes:

    first view                          root         buffer
    u[1:-1, 1:-1]                       (n, m)       (n, m)       the root
    levels[0]                           (2, n, m)    (2, n, m)    the root
    pdfs.transpose(2, 1, 0)[1:-1]       (q, m, n)    (n, m, q)    its axes, in the view's order
    pool[n * m :].reshape(n, m)         (2 n m,)     (2 n, m)     cut into the view's rows
    an aligned array                    bytes        the view     the root has no such cells
"""

from __future__ import annotations

from itertools import pairwise

from graphdh.arrays import Array, address_of
from graphdh.ir.ops import Window
from graphdh.ir.slicing import slicing
from graphdh.ir.strides import span


def cells_around(view: Array, root: Array) -> Window:
    """The buffer for a view of `root`. Its offset counts from the view's first cell."""
    own = Window(0, tuple(view.shape), tuple(view.strides))
    if view is root or 0 in own.shape:
        return own
    forwards = Window(span(own.shape, own.strides)[0], own.shape, tuple(map(abs, own.strides)))
    if view.dtype != root.dtype:
        return forwards
    seen = Window(address_of(view) - address_of(root), own.shape, own.strides)
    whole = Window(-seen.offset, tuple(root.shape), tuple(root.strides))
    for grid in (whole, _in_rows_of(seen, whole, view.dtype.itemsize)):
        if grid and (found := slicing(grid.shape, grid.strides, seen)):
            return _in_order(grid, [axis for axis in found.axes if axis is not None], own)
    return whole if len(whole.shape) >= len(own.shape) else forwards


def _in_rows_of(view: Window, root: Window, itemsize: int) -> Window | None:
    """The root reshaped to the view's strides, if its cells come out even."""
    size = itemsize
    for stride, length in sorted(zip(root.strides, root.shape, strict=True)):
        if length > 1 and stride != size:
            return None
        size *= length
    strides = {abs(s) for s, length in zip(view.strides, view.shape, strict=True) if length > 1}
    steps = [size, *sorted((strides | {itemsize}) - {0}, reverse=True)]
    # A flat view says nothing of rows, and would take the root's from later views.
    if len(steps) <= len(root.shape) or any(outer % inner for outer, inner in pairwise(steps)):
        return None
    shape = tuple(outer // inner for outer, inner in pairwise(steps))
    return Window(root.offset, shape, tuple(steps[1:]))


def _in_order(grid: Window, used: list[int], view: Window) -> Window:
    """With the axes that the view uses in its order. The others stay where they are."""
    order = iter(used)
    axes = [next(order) if axis in used else axis for axis in range(len(grid.shape))]
    shape, strides = (tuple(each[axis] for axis in axes) for each in (grid.shape, grid.strides))
    # An axis of length 1 has any stride, and a reshape may add one.
    same_cells = not grid.offset and _long_axes(shape, strides) == _long_axes(
        view.shape, view.strides
    )
    return view if same_cells else Window(grid.offset, shape, strides)


def _long_axes(shape: tuple[int, ...], strides: tuple[int, ...]) -> list[tuple[int, int]]:
    return [axis for axis in zip(shape, strides, strict=True) if axis[0] > 1]
