"""`lbmpy.lattice.Advance`, which streams by flipping the lattice's parity.

It is no recorded call: operators take the parity as a scalar. But stock needs longer for the flip
than all the deferred calls of a step take, so each of its two outcomes is worked out only once.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING

from pystencils.grids import PatchData

from graphdh.adapters.patch_data.entries import entries_of
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.recording.watching.callables import uses_no_held_array
from graphdh.recording.watching.watcher import WATCHER

if TYPE_CHECKING:
    from lbmpy.lattice import Advance


def advance_class() -> type | None:
    """The class, if the script has imported it."""
    return getattr(sys.modules.get("lbmpy.lattice.streaming"), "Advance", None)


def _remembering(stock: Callable[..., None]) -> Callable[..., None]:
    @uses_no_held_array
    @wraps(stock)
    def advance(streaming: Advance, pdata: PatchData) -> None:
        entries = entries_of(pdata) if type(pdata) is PatchData else None
        entry = None if entries is None else entries.find(streaming._lattice.t)
        if entries is None or entry is None:
            WATCHER.stop()
            stock(streaming, pdata)
            return
        with entries.table.lock:
            before = entry.number
            if (after := entry.flips.get(before)) and entries.table.recorder.captured is None:
                entry.value, entry.number = after
            else:
                stock(streaming, pdata)
                entry.flips[before] = entry.value, entry.number

    return advance


ADVANCE = PatchSet(
    lambda: [Patch(advance_class(), "__call__", _remembering, "it is slower", needs=("_lattice",))]
)
