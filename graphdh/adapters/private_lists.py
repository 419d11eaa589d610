"""Index lists in which a boundary keeps state, as lbmpy's extrapolating outflow does.

A call that writes such a list may wait only while the script cannot read the list. All that leads
to it are two dictionaries of the boundary handling's custom data. So the list is *private* from a
call at which reference counts show that nothing else holds it, until someone next asks for one of
those dictionaries, or copies the data. That runs the queue first.

A list on a GPU is made private too, since any other list is compared with its old entries at each
call, and would have to be downloaded for that.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from pystencils.boundaries.boundaryconditions import Boundary
from pystencils.boundaries.boundaryhandling import BoundaryHandling

from graphdh.adapters.patches import Patch
from graphdh.arrays import Array
from graphdh.gpu import is_on_gpu
from graphdh.recording.foreign import IndexList
from graphdh.recording.recorder import Recorder

CustomData: TypeAlias = object
K = TypeVar("K")

_LISTS, _SETTERS = "boundary_object_to_index_list", "boundary_object_to_data_setter"
_PRIVATE: WeakKeyDictionary[CustomData, dict[IndexList, Recorder]] = WeakKeyDictionary()


def private_list_patches() -> Iterator[Patch]:
    loss = "boundaries that keep state in their index list run at once"
    for name in (_LISTS, _SETTERS):
        guard = partial(_guarded, name)
        yield Patch(BoundaryHandling.IndexFieldBlockData, name, guard, loss, adds=True)
    yield Patch(
        BoundaryHandling.IndexFieldBlockData, "__getstate__", lambda _: _lent, loss, adds=True
    )


def lists_in(data: CustomData) -> dict[Boundary, Array]:
    """Each boundary's index list, if this is a boundary handling's data. They stay private."""
    lists: dict[Boundary, Array] = getattr(data, "__dict__", {}).get(_LISTS, {})
    return lists


def is_out_of_reach(data: CustomData, boundary: Boundary) -> bool:
    """Whether only `data` leads to the boundary's list. The caller must not hold it either."""
    own = vars(data)
    if not all(isinstance(getattr(type(data), name, None), property) for name in own):
        return False
    on_gpu = is_on_gpu(own[_LISTS][boundary])
    is_plain = on_gpu or type(own[_LISTS][boundary]) is np.ndarray
    if not is_plain or own[_LISTS][boundary].base is not None:
        return False
    holders = (
        _holders(own, _LISTS),
        _holders(own, _SETTERS),
        *(() if on_gpu else [_holders(own[_SETTERS], boundary)]),
        _holders(own[_LISTS], boundary) - (not on_gpu),  # On the host, its setter holds it too.
    )
    return set(holders) == {_holders({None: object()}, None)}


def make_private(data: CustomData, index_list: IndexList, recorder: Recorder) -> None:
    _PRIVATE.setdefault(data, {})[index_list] = recorder
    index_list.set_private(True)


@contextmanager
def kept_private(data: CustomData) -> Iterator[None]:
    """For library code that passes the lists to kernels, and to nothing that the script gets."""
    private = _PRIVATE.pop(data, {})
    try:
        yield
    finally:
        _PRIVATE[data] = private


def _holders(table: Mapping[K, object], key: K) -> int:
    return sys.getrefcount(table[key])


def _guarded(name: str, _stock: object) -> property:
    return property(
        lambda data: _lent(data)[name], lambda data, value: _lent(data).update({name: value})
    )


def _lent(data: CustomData) -> dict[str, object]:
    """Its attributes, with every list up to date and no longer private."""
    for index_list, recorder in _PRIVATE.pop(data, {}).items():
        with recorder.lock:
            recorder.flush()
            index_list.set_private(False)
    return vars(data)
