"""A boundary's mask callback on ranks.

A serial run calls it once, with the midpoints of all cells. It need not work cell by cell: it may
draw a porous medium, or put a cylinder at `x.mean()`. So each rank makes that very call.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graphdh.arrays import HostArray
from graphdh.ir.region import Box
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.meetings import on_all_ranks
from graphdh.mpi.selection import index_of

Callback = Callable[..., HostArray]

MOST_CELLS = 1 << 25
"""A larger domain might not fit on one rank, so there the callback must work cell by cell."""


def on_block(callback: Callback, whole: Box, part: Box) -> Callback:
    """A callback that gives the `part` of the serial mask. Cell 0 is the first inner cell."""
    if math.prod(map(len, whole)) <= MOST_CELLS:
        mask = (
            _mask(callback, whole)[index_of(part, whole)] if all(part) else _mask(callback, whole)
        )
    else:
        mask = on_all_ranks("set_boundary", partial(_pointwise_mask, callback, part))
    return lambda *_: mask


def _mask(callback: Callback, cells: Box) -> HostArray:
    midpoints = np.meshgrid(*(np.add(axis, 0.5) for axis in cells), indexing="ij", copy=False)
    mask = np.zeros(midpoints[0].shape, bool)
    mask[callback(*midpoints)] = True  # It may be any index, as for stock.
    return mask


def _pointwise_mask(callback: Callback, cells: Box) -> HostArray:
    """It is tried on the second half of each axis too, which must come out the same."""
    if not all(cells):
        return np.zeros(0, bool)
    mask, corner = _mask(callback, cells), tuple(axis[len(axis) // 2 :] for axis in cells)
    if (mask[index_of(corner, cells)] != _mask(callback, corner)).any():
        raise NotDistributable(
            f"under MPI, a mask callback on over {MOST_CELLS:,} cells must decide each cell from "
            "its coordinates alone: take sizes from dh.shape, and draw no random numbers in it"
        )
    return mask
