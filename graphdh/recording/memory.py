"""The memory behind a buffer, and the leases through which the script sees it.

Work on an array may wait only while the script cannot see the array. Reference counts cannot tell
that, and an ndarray subclass would leak into the script's results. So the script never gets the
array object itself. It gets a plain ndarray on the same memory whose base is a `Lease`:

    u[1:].T ──base──► u ──base──► Lease ──► BufferMemory ──► the array
                                    ▲            │
                                    └─── weak ───┘

NumPy keeps a view's base alive, so the lease lives exactly as long as any view that was made from
it, be it a slice, a memoryview or a masked array. A CuPy array takes no foreign base, but all its
views share one allocation object, and that holds the lease.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from weakref import ReferenceType, WeakSet, WeakValueDictionary, ref

import numpy as np

from graphdh import gpu
from graphdh.arrays import Array, HostArray, address_of, in_host_memory, is_array, root_of
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.ops import Site, Window
from graphdh.ir.strides import PAGE, span, stagger


class Lease:
    __slots__ = ("__array_interface__", "__weakref__", "memory", "whole")

    def __init__(self, memory: BufferMemory, interface: dict[str, object], whole: bool) -> None:
        self.memory, self.__array_interface__, self.whole = memory, interface, whole


class Taken(NamedTuple):
    """How the script came by a lease."""

    name: str
    """The one that the array had then."""
    site: Site
    writable: bool


class BufferMemory:
    """One array of a container: NumPy's or CuPy's."""

    def __init__(self, table: object, buffer: Buffer, array: Array, site: Site) -> None:
        self.table, self.buffer, self.array = ref(table), buffer, array
        self.site = site
        """Where the container got it."""
        self.exposed = buffer.origin is Origin.FOREIGN
        """Whether the script has had the array object itself, and so may have it for ever."""
        self.writable_leases = 0
        """How many it has given out. While that stays the same, the script has not written."""
        self.identity = object()
        """Stands for it in caches, without keeping it alive. It changes along with `exposed`."""
        self._address = address_of(array)
        self._typestr = array.dtype.str
        self._leases: dict[ReferenceType[Lease], Taken | None] = {}
        self._whole: Callable[[], Array | None] = lambda: None
        _BY_ARRAY[id(self.array)] = self
        self._on_same_root = _BY_ROOT.setdefault(id(root_of(self.array)), WeakSet())
        self._on_same_root.add(self)

    @property
    def leased(self) -> bool:
        """Whether the script can see it."""
        return self.exposed or bool(self._leases)

    @property
    def whole_lease(self) -> Array | None:
        """The writable view of all of it, if the script has one."""
        return self._whole()

    @property
    def is_private(self) -> bool:
        """Whether only the script's own statements can reach it, and no other buffer shares it."""
        return not self.exposed or (is_private(self.array) and len(self._on_same_root) == 1)

    @property
    def oldest_lease(self) -> Taken | None:
        return next(filter(None, list(self._leases.values())), None)

    @property
    def holder(self) -> Hashable:
        """Equal for as long as it is leased for the same reason."""
        for taken in list(self._leases.values()):
            if taken:
                return id(taken.site), taken.name
        return self.identity

    def watch_lease(self, ended: Callable[[object], object]) -> object:
        """Call `ended` when some lease that lives now has ended, if the result is still held."""
        lease = next(filter(None, (each() for each in self._leases.copy())), None)
        return lease and ref(lease, ended)

    def lease(
        self, window: Window | None = None, writable: bool = True, taken: Taken | None = None
    ) -> Array:
        """The array, or a view of it, for the script."""
        self.writable_leases += writable
        if window or not writable:
            return self._new_lease(window, writable, taken)
        whole = self.array if self.exposed else self._whole()
        if whole is None:
            whole = self._new_lease(None, True, taken)
            self._whole = ref(whole)
        return whole

    def adopt_read_only_flag(self) -> None:
        """If the script has cleared `writeable` on its view of the whole, the array follows."""
        whole = self._whole()
        if whole is None:
            return
        view = in_host_memory(whole)
        if view is not None and not view.flags.writeable and isinstance(self.array, np.ndarray):
            self.array.flags.writeable = False
            self.expose()

    def window_of(self, view: Array) -> Window | None:
        """Where a view of this array lies in it; None if it is the whole."""
        return window_on(self.buffer, address_of(view) - self._address, view)

    def expose(self) -> None:
        """From now on the script can reach it by a way that no lease tells of."""
        self.exposed, self.identity, self._whole = True, object(), lambda: None

    def _new_lease(self, window: Window | None, writable: bool, taken: Taken | None) -> Array:
        array = self.array
        seen = window or array
        interface: dict[str, object] = {
            "data": (self._address + (window.offset if window else 0), not writable),
            "shape": seen.shape,
            "strides": seen.strides,
            "typestr": self._typestr,
            "version": 3,
        }
        lease = Lease(self, interface, window is None)
        self._leases[ref(lease, self._leases.pop)] = taken
        if not isinstance(array, np.ndarray):
            del lease.__array_interface__  # NumPy must not get a GPU's address.
            lent: Array = gpu.lent(array, lease)
            return gpu.view(lent, window.offset, window.shape, window.strides) if window else lent
        view = np.asarray(lease)
        return view.view(array.dtype) if self.buffer.members else view


class Place(NamedTuple):
    """Where an array lies: in which buffer's memory, and where in it, unless it is the whole."""

    memory: BufferMemory
    window: Window | None


_BY_ARRAY: WeakValueDictionary[int, BufferMemory] = WeakValueDictionary()
_BY_ROOT: WeakValueDictionary[int, WeakSet[BufferMemory]] = WeakValueDictionary()
"""By the object that owns the memory. Arrays that the script brings may share one."""
BARE_ROOTS: WeakValueDictionary[int, object] = WeakValueDictionary()
"""The owners of the arrays that kernels have been given, and that no container holds."""


def is_private(array: Array) -> bool:
    """Whether it is an ordinary array in its library's memory: not mapped, shared or borrowed."""
    if gpu.is_plain(array):
        return gpu.is_in_own_memory(array)
    root = root_of(array)
    own = isinstance(root, np.ndarray) and root.flags.owndata
    return own and type(array) is np.ndarray and array.flags.writeable


def is_borrowed(array: Array) -> bool:
    """Whether it is a NumPy array on memory that another process may see, such as a file's."""
    return isinstance(array, np.ndarray) and not isinstance(root_of(array), np.ndarray | Lease)


def is_near_container(array: Array) -> bool:
    """Whether it has the same owner as an array of a container."""
    return bool(_BY_ROOT.get(id(root_of(array))))


def is_apart_from_kernels(array: HostArray) -> bool:
    """Whether no recorded call has used its memory, so that none on it can be waiting."""
    root = array if array.base is None else root_of(array)
    is_own = type(root) is np.ndarray and root.flags.owndata
    return is_own and id(root) not in BARE_ROOTS and id(root) not in _BY_ROOT


def locate(array: Array) -> Place | None:
    """The buffer's memory, of any container, that `array` is or is a view of."""
    base = getattr(array, "base", None)
    if type(base) is Lease and base.whole:
        return Place(base.memory, None)
    if memory := _BY_ARRAY.get(id(array)):
        return Place(memory, None)
    root = root_of(array)
    candidates = (root.memory,) if type(root) is Lease else _BY_ROOT.get(id(root))
    if not candidates or not is_array(array):
        return None
    found = None
    for memory in candidates:
        if (window := memory.window_of(array)) is None:
            return Place(memory, None)
        nearer = found is None or abs(window.offset) < abs(found[1].offset)
        if nearer and (type(root) is Lease or lies_in(memory.buffer, window)):
            found = memory, window
    return found and Place(*found)


def window_on(buffer: Buffer, offset: int, view: Array) -> Window | None:
    """For a view that starts `offset` bytes from the buffer's first cell; None for the whole."""
    shape, strides = tuple(view.shape), tuple(view.strides)
    whole = not offset and (shape, strides) == (buffer.shape + buffer.value_shape, buffer.strides)
    return None if whole else Window(offset, shape, strides)


def lies_in(buffer: Buffer, window: Window) -> bool:
    """Whether the window stays between the buffer's lowest and highest address."""
    low, high = span(buffer.shape + buffer.value_shape, buffer.strides)
    first, last = span(window.shape, window.strides)
    return low <= window.offset + first and window.offset + last <= high


def staggered(empty: Array, number: int, buffer: Buffer) -> Array:
    """Zeros in the layout of `empty`, placed to suit the cache. A pinned or aligned array stays."""
    root = root_of(empty)
    if not (type(empty) is np.ndarray and type(root) is np.ndarray and root.flags.owndata):
        return empty
    if empty.dtype.kind != "f" or not PAGE < root.nbytes == empty.nbytes:
        return empty
    block = np.zeros(empty.nbytes + PAGE, np.uint8)
    spatial = buffer.strides[: len(buffer.shape)]
    offset = stagger(address_of(block), number, spatial, buffer.ghost_layers * buffer.itemsize)
    return np.ndarray(empty.shape, empty.dtype, block, offset, empty.strides)


def laid_out_as(array: Array, buffer: Buffer) -> Buffer:
    """The buffer with the array's shape, elements and strides. All of its axes are spatial."""
    dtype, itemsize, members = _elements(array.dtype)
    shape, strides = tuple(map(int, array.shape)), tuple(array.strides)
    return replace(
        buffer, shape=shape, strides=strides, dtype=dtype, itemsize=itemsize, members=members
    )


def has_elements_of(array: Array, buffer: Buffer) -> bool:
    return _elements(array.dtype) == (buffer.dtype, buffer.itemsize, buffer.members)


@lru_cache(maxsize=64)
def _elements(dtype: np.dtype[np.generic]) -> tuple[str, int, tuple[tuple[str, str, int], ...]]:
    members = ((name, str(field[0]), field[1]) for name, field in (dtype.fields or {}).items())
    return "struct" if dtype.fields else str(dtype), max(dtype.itemsize, 1), tuple(members)


def geometry(buffer: Buffer) -> tuple[object, ...]:
    """Equal for two buffers if every op treats them alike."""
    layout = buffer.dtype, buffer.members, buffer.strides
    return buffer.shape, buffer.value_shape, buffer.ghost_layers, buffer.uneven_layers, *layout
