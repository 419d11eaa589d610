"""Putting a box of the serial array together from the ranks that own its cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphdh.arrays import HostArray
from graphdh.ir.region import Box
from graphdh.mpi.held import Held
from graphdh.mpi.selection import index_of, overlap
from graphdh.mpi.world import together


def piece(held: Held, box: Box, values: Sequence[object] = ()) -> tuple[Box, HostArray]:
    """The part of the box that this rank owns, and a view of it. `values` index the value axes."""
    block, layers = held.buffer.block, held.buffer.ghost_layers
    assert block
    part = overlap(box, block.owned(layers))
    return part, held.array[(*index_of(part, block.held(layers)), *values)]


def gathered(
    held: Held, box: Box, values: Sequence[object] = (), everywhere: bool = False
) -> HostArray | None:
    """A read-only copy on the root, or `everywhere`. Elsewhere, None."""
    part, cells = piece(held, box, values)
    pieces = (together().allgather if everywhere else together().gather)((part, cells.copy("K")))
    if pieces is None:
        return None
    whole = np.empty_like(cells, shape=(*map(len, box), *cells.shape[len(box) :]))
    for part, cells in pieces:
        whole[index_of(part, box)] = cells
    whole.flags.writeable = False
    return whole
