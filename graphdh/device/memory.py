"""Allocations: on a device, or pinned on the host.

Pending work holds an allocation's `storage`, and never the allocation. So it keeps no object of the
script's alive, and an allocation ends when it would in CuPy.
"""

from __future__ import annotations

import math
import threading
from bisect import bisect_right, insort
from itertools import count
from typing import Literal
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from graphdh.device.errors import CUDARuntimeError, OutOfMemoryError, Status

HOST = -1
"""In place of a device's number."""
TOTAL_BYTES = 80 * 2**30
_ALIGNMENT = 256

LIMITS: dict[int, int] = {}
"""By device: the bytes to which the script has limited its memory pool."""
SERIALS = count()
"""Tell the order in which things were allocated and issued."""


class BaseMemory:
    __slots__ = ("__weakref__", "device_id", "ptr", "size", "storage")

    def __init__(self, ptr: int, size: int, device_id: int, storage: NDArray[np.uint8]) -> None:
        self.ptr, self.size, self.device_id, self.storage = ptr, size, device_id, storage


class Allocation(BaseMemory):
    __slots__ = ("serial",)

    def __init__(self, size: int, device_id: int) -> None:
        limit = LIMITS.get(device_id)
        if size > TOTAL_BYTES or (limit and used_bytes(device_id) + size > limit):
            raise OutOfMemoryError(f"there is no room for {size:,} bytes on device {device_id}")
        block = np.zeros(size + _ALIGNMENT, np.uint8)
        start = block.ctypes.data
        skipped = -start % _ALIGNMENT
        super().__init__(size and start + skipped, size, device_id, block[skipped:][:size])
        self.serial = next(SERIALS)
        if size:
            _LIVE.add(self)


class UnownedMemory(BaseMemory):
    """Part of an allocation, which `owner` keeps alive."""

    __slots__ = ("_owner",)

    def __init__(self, ptr: int, size: int, owner: object, device_id: int = -1) -> None:
        whole = allocation_at(ptr) if ptr else Allocation(0, device_id)
        if whole is None or whole.device_id == HOST:
            raise CUDARuntimeError(Status.cudaErrorInvalidValue, f"{ptr:#x} is on no device")
        super().__init__(ptr, size, whole.device_id, whole.storage[ptr - whole.ptr :])
        self._owner = owner


class MemoryPointer:
    __slots__ = ("device_id", "mem", "ptr")

    def __init__(self, mem: BaseMemory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __int__(self) -> int:
        return self.ptr

    def __add__(self, offset: int) -> MemoryPointer:
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def __sub__(self, offset: int) -> MemoryPointer:
        return self + -offset


class PinnedMemory:
    """Lets NumPy see an allocation on the host. As in CuPy, an array's base is then no array."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[np.generic], order: Literal["C", "F"]
    ) -> None:
        self._allocation = Allocation(max(math.prod(shape) * dtype.itemsize, 1), HOST)
        cells = np.ndarray(
            shape, dtype, self._allocation.storage, order="F" if order in "Ff" else "C"
        )
        self.__array_interface__ = cells.__array_interface__


class _Allocations:
    """The live ones, by address."""

    def __init__(self) -> None:
        self.by_start: WeakValueDictionary[int, Allocation] = WeakValueDictionary()
        self._starts: list[int] = []
        """Sorted. It also has those of allocations that have ended."""
        self._lock = threading.RLock()

    def add(self, allocation: Allocation) -> None:
        with self._lock:
            if len(self._starts) > 2 * len(self.by_start) + 64:
                self._starts = sorted(self.by_start)
            self.by_start[allocation.ptr] = allocation
            insort(self._starts, allocation.ptr)

    def at(self, address: int) -> Allocation | None:
        with self._lock:
            for position in reversed(range(bisect_right(self._starts, address))):
                if found := self.by_start.get(self._starts[position]):
                    return found if address <= found.ptr + found.size else None
            return None


_LIVE = _Allocations()
allocation_at = _LIVE.at


def used_bytes(device: int) -> int:
    return sum(each.size for each in list(_LIVE.by_start.values()) if each.device_id == device)
