"""Values that boundary kernels have put into borrowed cells, and that an exchange must spare.

A link-wise boundary, such as lbmpy's NoSlip, visits a fluid cell and writes into the wall cell next
to it. If another rank owns that wall cell, it never sees the value. A serial exchange would leave
the value alone, so a script may well run its boundaries first and its exchange second.
"""

from __future__ import annotations

from collections.abc import Collection
from weakref import ReferenceType, ref

from graphdh.arrays import Array
from graphdh.ir.region import Region

_SPARED: dict[int, tuple[ReferenceType[Array], set[Region]]] = {}
"""By the `id` of a buffer's own array, since arrays have no hash. An entry ends with its array."""


def note(array: Array, cells: Region | None) -> None:
    """A boundary kernel has written these cells; with None, a sweep has renewed the array."""
    key = id(array)
    if cells is None:
        _SPARED.pop(key, None)
    elif key in _SPARED:
        _SPARED[key][1].add(cells)
    else:
        _SPARED[key] = ref(array, lambda _: _SPARED.pop(key, None)), {cells}


def any_spared() -> bool:
    return bool(_SPARED)


def spared(array: Array) -> Collection[Region]:
    entry = _SPARED.get(id(array))
    return entry[1] if entry else ()
