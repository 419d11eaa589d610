"""An array's place in device memory, and its transfers. array.py adds the operations."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphdh.device import transfers
from graphdh.device.errors import RefusedByCupyWarning
from graphdh.device.memory import Allocation, BaseMemory, MemoryPointer
from graphdh.device.missing import Incomplete
from graphdh.device.streams import Device, Stream, get_current_stream, get_device_id, queue_of
from graphdh.ir.strides import span

Cells: TypeAlias = NDArray[Any]
Order: TypeAlias = Literal["C", "F"]


class Flags:
    def __init__(self, array: StoredArray) -> None:
        flags = array._cells.flags
        self.c_contiguous, self.f_contiguous = flags.c_contiguous, flags.f_contiguous
        self.fnc, self.forc, self.owndata = flags.fnc, flags.forc, array.base is None

    def __getitem__(self, name: str) -> bool:
        return bool(vars(self)[name.lower()])


def _layout(name: str) -> Any:
    return property(lambda self: getattr(self._cells, name))


class StoredArray(Incomplete):
    __slots__ = ("__weakref__", "_cells", "_memory", "_offset", "base")

    _cells: Cells
    _memory: BaseMemory
    base: Self | None

    def __init__(
        self,
        shape: int | Sequence[int] | Cells,
        dtype: DTypeLike = float,
        memptr: MemoryPointer | None = None,
        strides: Sequence[int] | None = None,
        order: Order = "C",
    ) -> None:
        self.base = None
        if isinstance(shape, np.ndarray):
            self._allocate_like(shape)
            self._cells[...] = shape
            return
        if strides is not None and memptr is None:
            raise ValueError("strides can be given only with a memptr")
        size = math.prod(shape) if isinstance(shape, Iterable) else shape
        nbytes = max(int(size), 0) * np.dtype(dtype).itemsize
        self._memory = memptr.mem if memptr else Allocation(nbytes, get_device_id())
        offset = memptr.ptr - memptr.mem.ptr if memptr else 0
        self._cells = np.ndarray(shape, dtype, self._memory.storage, offset, strides, order)

    def _allocate_like(self, model: Cells) -> None:
        low, high = span(model.shape, model.strides) if model.size else (0, -model.itemsize)
        self._memory = Allocation(high - low + model.itemsize, get_device_id())
        storage = self._memory.storage
        self._cells = np.ndarray(model.shape, model.dtype, storage, -low, model.strides)

    def _view(self, cells: Cells) -> Self:
        view = object.__new__(type(self))
        view._cells, view._memory = cells, self._memory
        view.base = self if self.base is None else self.base
        return view

    shape, strides, ndim, size = map(_layout, ("shape", "strides", "ndim", "size"))
    dtype, itemsize, nbytes = map(_layout, ("dtype", "itemsize", "nbytes"))
    flags = property(Flags)

    @property
    def device(self) -> Device:
        return Device(self._memory.device_id)

    @property
    def data(self) -> MemoryPointer:
        memory = self._memory
        if not hasattr(self, "_offset"):  # NumPy takes microseconds to give an address.
            self._offset = self._cells.ctypes.data - memory.ptr if self.size else 0
        return MemoryPointer(memory, self._offset)

    # Transfers

    def get(
        self,
        stream: Stream | None = None,
        order: Literal["C", "F", "A"] = "C",
        out: Cells | None = None,
        blocking: bool = True,
    ) -> Cells:
        """A copy on the host."""
        if out is None:
            out = np.empty_like(self._cells, order=order)
        self._require_like(out)
        if not out.flags.forc:
            warnings.warn("CuPy's get() takes only a contiguous `out`", RefusedByCupyWarning, 2)
        stream = stream or get_current_stream()
        transfers.download(self._cells, out, queue_of(stream, self._memory.device_id))
        if blocking:
            with self.device:
                stream.synchronize()
        return out

    def set(self, arr: Cells, stream: Stream | None = None) -> None:
        """Take the values of a host array of the same shape and dtype."""
        self._require_like(arr)
        if not self._cells.flags.forc:
            warnings.warn("CuPy's set() takes only a contiguous array", RefusedByCupyWarning, 2)
        transfers.upload(self._cells, arr, queue_of(stream, self._memory.device_id))

    def _require_like(self, host: object) -> None:
        if not isinstance(host, np.ndarray):
            raise TypeError(f"expected a numpy.ndarray, got {type(host).__name__}")
        if host.dtype != self.dtype:
            raise TypeError(f"the host array is of {host.dtype}, the device array of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"the host array has shape {host.shape}, the device's {self.shape}")

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> object:
        return self.get().tolist()

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.get(), spec)

    def __str__(self) -> str:
        return str(self.get())

    def __repr__(self) -> str:
        return repr(self.get())

    def __reduce__(self) -> tuple[object, ...]:
        values = np.empty_like(self._cells)
        values[...] = self.get()
        return type(self), (values,)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a device array is not converted to NumPy implicitly: call its .get()")
