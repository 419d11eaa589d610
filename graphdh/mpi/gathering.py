"""Putting a box of the serial array together from the ranks that own its cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from graphdh.arrays import HostArray
from graphdh.ir.region import Box
from graphdh.mpi.held import Held
from graphdh.mpi.meetings import together
from graphdh.mpi.selection import index_of, overlap
from graphdh.mpi.world import RANK

T = TypeVar("T")

_GAVE_NONE: dict[str, None] = {}
"""The methods that have given None on this rank."""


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
    ranks = together(f"a gather of {held.buffer.array!r}", (box, everywhere))
    pieces = (ranks.allgather if everywhere else ranks.gather)((part, cells.copy("K")))
    if pieces is None:
        return None
    whole = np.empty_like(cells, shape=(*map(len, box), *cells.shape[len(box) :]))
    for part, cells in pieces:
        whole[index_of(part, box)] = cells
    whole.flags.writeable = False
    return whole


def for_script(method: str, result: T) -> T:
    """Note that a method of the data handling has given the script this."""
    if result is None:
        _GAVE_NONE[method] = None
    return result


def explain_none(error: BaseException) -> None:
    """Add the cause and the cure to an exception that comes of such a None."""
    if _GAVE_NONE and isinstance(error, AttributeError | TypeError) and "None" in str(error):
        error.add_note(
            f"graphdh: under MPI, {' and '.join(_GAVE_NONE)} gave None on rank {RANK}, since only "
            "the root gets the result. Use it under `if dh.is_root:`, or add --as-serial, under "
            "which every rank gets it and only the root prints"
        )
