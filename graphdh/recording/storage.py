"""The memory behind a buffer, and the leases through which the script sees it.

The script never gets a handling's own array object. It gets a plain ndarray whose base is a
`Lease`, as is that of every view made from it. While no lease lives, the script cannot look.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ReferenceType, WeakSet, WeakValueDictionary, ref

import numpy as np

from graphdh.device import DeviceArray
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.ops import Site, Window
from graphdh.ir.strides import PAGE, span, stagger

if TYPE_CHECKING:
    from graphdh.recording.store import Store


class Lease:
    __slots__ = ("__array_interface__", "__weakref__", "storage", "whole")

    def __init__(self, storage: Storage, interface: dict[str, Any], whole: bool) -> None:
        self.storage, self.__array_interface__, self.whole = storage, interface, whole


class Taken(NamedTuple):
    """How the script came by a view."""

    name: str
    """The one that the array had then."""
    site: Site
    writable: bool


class Storage:
    """One array of a handling: NumPy's, CuPy's or the simulated device's."""

    def __init__(self, store: Store, buffer: Buffer, array: Any, site: Site) -> None:
        self.store, self.buffer, self.array = ref(store), buffer, array
        self.site = site
        """Where the handling got it."""
        self.memory = memory_of(array)
        self.address = address_of(self.memory)
        self.copiers: dict[object, Callable[[], object]] = {}
        """Each exchange's copies, bound to this memory."""
        self.views: dict[object, Any] = {}
        """The calls that stand for the script's views of it."""
        self.lendings = 0
        """How often it was lent for writing."""
        self._typestr = array.dtype.str
        self.exposed = buffer.origin is Origin.FOREIGN
        """Whether the script has had the array object itself, and so may have it for ever."""
        self._leases: dict[ReferenceType[Lease], Taken | None] = {}
        self._whole: Callable[[], Any] = lambda: None
        _BY_ARRAY[id(self.memory)] = self
        self._siblings = _BY_ROOT.setdefault(id(root_of(self.memory)), WeakSet())
        self._siblings.add(self)

    @property
    def leased(self) -> bool:
        return self.exposed or bool(self._leases)

    def watch_lease(self, ended: Callable[[object], object]) -> object:
        """Call `ended` when some lease that lives now has ended, if the result is still held."""
        lease = next(filter(None, (each() for each in self._leases.copy())), None)
        return lease and ref(lease, ended)

    @property
    def holder(self) -> Taken | None:
        """The oldest of the views that the script still has."""
        return next(filter(None, list(self._leases.values())), None)

    def lend(
        self, window: Window | None = None, writable: bool = True, taken: Taken | None = None
    ) -> Any:
        """The array, or a view of it, for the script."""
        self.lendings += writable
        # CuPy's arrays take no foreign base, and so no lease.
        self.exposed |= not isinstance(self.memory, np.ndarray)
        if window or not writable:
            return self._view(window, writable, taken)
        whole = self.array if self.exposed else self._whole()
        if whole is None:
            whole = self._view(None, True, taken)
            self._whole = ref(whole)
        return whole

    def adopt_read_only_flag(self) -> None:
        """If the script has cleared `writeable` on its view of the whole, the array follows."""
        whole = self._whole()
        if whole is not None and not memory_of(whole).flags.writeable:
            self.memory.flags.writeable = False
            self.exposed, self._whole = True, lambda: None

    def window_of(self, view: Any) -> Window | None:
        """Where a view of this array lies in it; None if it is the whole."""
        memory = memory_of(view)
        return window_on(self.buffer, address_of(memory) - self.address, memory)

    def _view(self, window: Window | None, writable: bool, taken: Taken | None) -> Any:
        memory = self.memory
        if window and not isinstance(memory, np.ndarray):  # NumPy must not get a GPU's address
            start = memory.data + window.offset
            return type(memory)(window.shape, memory.dtype, start, window.strides)
        seen = window or memory
        interface = {
            "data": (self.address + (window.offset if window else 0), not writable),
            "shape": seen.shape,
            "strides": seen.strides,
            "typestr": self._typestr,
            "version": 3,
        }
        lease = Lease(self, interface, window is None)
        self._leases[ref(lease, self._leases.pop)] = taken
        lent = np.asarray(lease)
        if self.buffer.members:
            lent = lent.view(memory.dtype)
        return lent if memory is self.array else DeviceArray(lent)


class Place(NamedTuple):
    """Where an array lies: in which storage, and where in it, unless it is the whole."""

    storage: Storage
    window: Window | None


_BY_ARRAY: WeakValueDictionary[int, Storage] = WeakValueDictionary()
_BY_ROOT: WeakValueDictionary[int, WeakSet[Storage]] = WeakValueDictionary()
"""By the object that owns the memory. Arrays that the script brings may share one."""


def locate(array: Any) -> Place | None:
    """The storage, of any handling, that `array` is or is a view of."""
    memory = memory_of(array)
    base = getattr(memory, "base", None)
    if type(base) is Lease and base.whole:
        return Place(base.storage, None)
    if storage := _BY_ARRAY.get(id(memory)):
        return Place(storage, None)
    root = root_of(memory)
    leased = type(root) is Lease
    candidates = (root.storage,) if leased else _BY_ROOT.get(id(root))
    if not candidates or not is_array(memory):
        return None
    address, found = address_of(memory), None
    for storage in candidates:
        offset = address - storage.address
        if (window := window_on(storage.buffer, offset, memory)) is None:
            return Place(storage, None)
        nearer = found is None or abs(offset) < abs(found[1].offset)
        if nearer and (leased or lies_in(storage.buffer, offset, memory)):
            found = storage, window
    return found and Place(*found)


def window_on(buffer: Buffer, offset: int, view: Any) -> Window | None:
    window = Window(offset, tuple(view.shape), tuple(view.strides))
    return (
        None if window == Window(0, buffer.shape + buffer.value_shape, buffer.strides) else window
    )


def lies_in(buffer: Buffer, offset: int, view: Any) -> bool:
    """Whether a view that starts `offset` bytes from the buffer's first cell stays in its span."""
    low, high = span(buffer.shape + buffer.value_shape, buffer.strides)
    first, last = span(view.shape, view.strides)
    return low <= offset + first and offset + last <= high


def staggered(empty: Any, number: int, buffer: Buffer) -> Any:
    """An array like `empty`, placed to suit the cache. A pinned or aligned one stays as it is."""
    root = root_of(empty)
    plain = type(root) is np.ndarray and root.flags.owndata and root.nbytes == empty.nbytes
    if not (plain and type(empty) is np.ndarray and empty.dtype.kind == "f" and root.nbytes > PAGE):
        return empty
    block = np.empty(empty.nbytes + PAGE, np.uint8)
    spatial = buffer.strides[: len(buffer.shape)]
    offset = stagger(address_of(block), number, spatial, buffer.ghost_layers * buffer.itemsize)
    return np.ndarray(empty.shape, empty.dtype, block, offset, empty.strides)


def overlap(first: Any, second: Any) -> bool:
    memories = memory_of(first), memory_of(second)
    return all(isinstance(m, np.ndarray) for m in memories) and np.may_share_memory(*memories)


def is_ordinary(array: Any) -> bool:
    """Whether assigning to its cells does just that: it is writable, and has no mask."""
    memory = memory_of(array)
    if not isinstance(memory, np.ndarray):
        return True
    return memory.flags.writeable and type(memory).__setitem__ is np.ndarray.__setitem__


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | DeviceArray) or hasattr(value, "__cuda_array_interface__")


def memory_of(array: Any) -> Any:
    return array.memory if isinstance(array, DeviceArray) else array


def on_host(array: Any) -> np.ndarray[Any, Any]:
    """The values, to be read: the memory itself unless that is on a real GPU."""
    memory = memory_of(array)
    return np.asarray(memory if isinstance(memory, np.ndarray) else memory.get())


def address_of(memory: Any) -> int:
    interface = getattr(memory, "__array_interface__", None) or memory.__cuda_array_interface__
    return int(interface["data"][0])


def root_of(memory: Any) -> Any:
    """The object at the end of the chain of bases: the owner of the memory, or a lease."""
    while True:
        base = memory.obj if isinstance(memory, memoryview) else getattr(memory, "base", None)
        if base is None:
            return memory
        memory = base


def layout_of(array: Any) -> dict[str, Any]:
    """The fields of a `Buffer` that describe the array's elements and their order."""
    return {**_elements(array.dtype), "strides": tuple(array.strides)}


@lru_cache(maxsize=64)
def _elements(dtype: np.dtype[Any]) -> dict[str, Any]:
    members = ((name, str(field[0]), field[1]) for name, field in (dtype.fields or {}).items())
    return {
        "dtype": "struct" if dtype.fields else str(dtype),
        "itemsize": max(dtype.itemsize, 1),
        "members": tuple(members),
    }


def geometry(buffer: Buffer) -> tuple[object, ...]:
    """Equal for two buffers if every op treats them alike."""
    layout = buffer.dtype, buffer.members, buffer.strides
    return buffer.shape, buffer.value_shape, buffer.ghost_layers, buffer.periodic, *layout
