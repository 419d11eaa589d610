"""Stock containers from before the trace, whose arrays reach kernels as if they were bare.

Their kernel calls are recorded, but not their exchanges, transfers and swaps. A check would pass
whatever those do, so it must not count such calls as checked.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from weakref import ReferenceType, WeakKeyDictionary, ref

from pystencils.datahandling.serial_datahandling import SerialDataHandling

from graphdh.arrays import Array, is_array, root_of
from graphdh.recording.recorder import Recorder

_MAPPINGS = ("cpu_arrays", "gpu_arrays", "_data")
"""The attributes in which stock's containers keep their arrays."""

_FOUND: WeakKeyDictionary[Recorder, list[ReferenceType[object]]] = WeakKeyDictionary()


def in_earlier_container(recorder: Recorder, arrays: Iterable[Array]) -> bool:
    if recorder not in _FOUND:
        _FOUND[recorder] = list(map(ref, _containers()))
    roots = {id(root_of(array)) for array in arrays}
    return any(
        is_array(array) and id(root_of(array)) in roots
        for container in _FOUND[recorder]
        for name in _MAPPINGS
        # A recorded container has a mapping of graphdh's there.
        if isinstance(mapping := getattr(container(), name, None), dict)
        for array in mapping.values()
    )


def _containers() -> list[object]:
    """Nothing was patched when they were made, so only the collector knows of them."""
    kinds = list(_with_subclasses(SerialDataHandling))
    if grids := sys.modules.get("pystencils.grids"):
        kinds += _with_subclasses(grids.PatchData)
    return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    each: type
    for each in kind.__subclasses__():
        yield from _with_subclasses(each)
