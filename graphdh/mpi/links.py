"""Values that boundary kernels have put into borrowed cells, and that an exchange must spare.

A link-wise boundary, such as lbmpy's NoSlip, visits a fluid cell and writes into the wall cell next
to it. If another rank owns that wall cell, it never sees the value. A serial exchange would leave
the value alone, so a script may well run its boundaries first and its exchange second.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

from graphdh.ir.region import Region
from graphdh.recording.memory import BufferMemory as Storage

SPARED: WeakKeyDictionary[Storage, set[Region]] = WeakKeyDictionary()


def note(storage: Storage, cells: Region | None) -> None:
    """A boundary kernel has written these cells; with None, a sweep has renewed the array."""
    if cells is None:
        SPARED.pop(storage, None)
    else:
        SPARED.setdefault(storage, set()).add(cells)
