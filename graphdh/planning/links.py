"""A boundary kernel that only copies values, as a few boxes of cells.

A no-slip wall copies one population for each entry of its index list, and spends most of its time
on finding the two addresses. But along a flat wall, all the entries of one direction make the same
copy in neighbouring cells. Those are one box, which needs neither the list nor compiled code:

    (1, 1, S) (1, 1, SW) (1, 1, SE) (2, 1, S) ...    ==>    x = 1..96, y = 1:  f[0,-1](N) = f(S)
                                                            x = 1..96, y = 1:  f[-1,-1](NE) = f(SW)
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphdh.ir.body.tree import Body
from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.indexing.grid import Grid
from graphdh.ir.indexing.terms import TRUE
from graphdh.ir.indexing.touches import touches
from graphdh.ir.ops import Launch
from graphdh.ir.region import Region

_MOST_ENTRIES = 1 << 16
"""Sorting more would delay the loop, and their grid is so large that they hardly count."""
_LINKS_FOR_A_BOX = 3
_ROWS_FOR_A_LINK = 16
"""A box costs as much as those links, and one more for so many rows: each tile looks at all."""


class Link(NamedTuple):
    """A copy that is made for each of `cells`. An end is an offset, and then a component."""

    cells: Region
    target: Buffer
    to: tuple[int, ...]
    source: Buffer
    start: tuple[int, ...]


class _Copy(NamedTuple):
    cells: Region
    fields: tuple[str, str]
    ends: tuple[tuple[int, ...], tuple[int, ...]]


def links_of(pattern: AccessPattern, rows: int) -> tuple[Link, ...]:
    """They may be made in any order. Empty unless they do all that the op does, and faster.

    The op's cells must be independent. `rows` is the length of the slowest axis.
    """
    op, entries = pattern.op, pattern.index_list
    if not (isinstance(op, Launch) and entries and (body := op.kernel.body)):
        return ()
    if op.kernel.operations or body.reductions or not 0 < op.visits <= _MOST_ENTRIES:
        return ()
    others = [argument for argument in op.arguments if argument.effect.buffer != entries]
    buffers = {argument.field: argument.effect.buffer for argument in others}
    if any(each.stripped or len(each.effect.buffer.value_shape) > 1 for each in others):
        return ()
    copies = _copies(body, entries.members, entries.itemsize, entries.contents)
    count = sum(copy.cells.size for copy in copies)
    # Where two links meet in a cell, their order matters.
    if count != sum(pattern.cells(buffer, write=True).size for buffer in pattern.written):
        return ()
    if any(
        pattern.cells(each, write=True) & pattern.cells(each, False) for each in pattern.written
    ):
        return ()
    boxes = sum(1 for copy in copies for _ in copy.cells.boxes())
    if count < boxes * (_LINKS_FOR_A_BOX + rows / _ROWS_FOR_A_LINK):
        return ()
    return tuple(
        Link(cells, buffers[target], to, buffers[source], start)
        for cells, (target, source), (to, start) in copies
    )


@lru_cache(maxsize=32)
def _copies(
    body: Body, members: tuple[tuple[str, str, int], ...], itemsize: int, contents: bytes
) -> tuple[_Copy, ...]:
    touched, count = touches(body), len(contents) // itemsize
    entries = {
        (str(body.index_list), name): np.ndarray((count,), dtype, contents, offset, (itemsize,))
        for name, dtype, offset in members
    }
    grid = Grid(touched.loops, {str(body.index_list): (count,)}, {}, entries)
    dimensions, found = len(touched.position), []
    for to, start in touched.copied.items():
        if not (start and to.indices and start.indices) or touched.writes[to] is not TRUE:
            return ()
        if to.member or not len(to.indices) == len(start.indices) == dimensions + 1:
            return ()
        terms = (*touched.position, *to.indices, *start.indices)
        columns = [values for values in map(grid.values, terms) if values is not None]
        if len(columns) < len(terms):
            return ()
        cells, *ends = np.split(
            np.stack(np.broadcast_arrays(*columns), axis=1),
            [dimensions, 2 * dimensions + 1],
            axis=1,
        )
        for end in ends:
            end[:, :dimensions] -= cells
        kinds = np.hstack(ends)
        order = np.lexsort(kinds.T)
        changes = 1 + np.flatnonzero(np.diff(kinds[order], axis=0).any(axis=1))
        if len(changes) * _LINKS_FOR_A_BOX > count:
            return ()
        for same in np.split(order, changes):
            target, source = (tuple(end[same[0]].tolist()) for end in ends)
            found.append(
                _Copy(Region.of_cells(cells[same]), (to.field, start.field), (target, source))
            )
    return tuple(found)
