"""What graphdh needs to know of an array, be it NumPy's or CuPy's."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from graphdh import gpu
from graphdh.ir.strides import strided_copy

HostArray: TypeAlias = NDArray[Any]


class Array(Protocol):
    """An array on either side. Indexing it gives a view."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...
    def __getitem__(self, index: Any, /) -> Any: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) or gpu.is_on_gpu(value)


def in_host_memory(array: Array) -> HostArray | None:
    """The array, unless it is on a GPU."""
    return array if isinstance(array, np.ndarray) else None


def on_host(array: Array) -> HostArray:
    """The values, to be read: the memory itself, or a download."""
    return np.asarray(array) if isinstance(array, np.ndarray) else gpu.values(array)


def set_values(array: Array, values: HostArray) -> None:
    if device := gpu.gpu_of(array):
        gpu.upload(array, values)
        device.wait()
    else:
        array[...] = values


def copy_of(array: Array) -> Array:
    """On the same side, with the same strides."""
    return strided_copy(array) if isinstance(array, np.ndarray) else gpu.copy_of(array)


def address_of(array: Array) -> int:
    """Of its first element."""
    if isinstance(array, np.ndarray):
        return int(array.__array_interface__["data"][0])
    return gpu.address_of(array)


def base_of(array: object) -> object:
    """What it is a view of, or None."""
    base = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return gpu.owner_of(array) if base is None and gpu.is_on_gpu(array) else base


def root_of(array: object) -> object:
    """The object at the end of the chain of bases, which owns the memory."""
    while (base := base_of(array)) is not None:
        array = base
    return array


def may_share_memory(first: Array, second: Array) -> bool:
    return np.may_share_memory(_addresses(first), _addresses(second))


def overlap(first: Array, second: Array) -> bool:
    """Whether they have a byte in common, as interleaved arrays do not. True if hard to tell."""
    try:
        return np.shares_memory(_addresses(first), _addresses(second), 10_000)
    except np.exceptions.TooHardError:
        return True


def _addresses(array: Array) -> HostArray:
    """For NumPy to compare, and never to read. The host and all GPUs share one address space."""
    if isinstance(array, np.ndarray):
        return array
    if not (address := address_of(array)):
        return np.empty(0)
    layout = {"shape": array.shape, "strides": array.strides, "typestr": f"V{array.dtype.itemsize}"}
    interface = {"data": (address, True), "version": 3, **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def is_ordinary(array: Array) -> bool:
    """Whether assigning to its cells does just that: it is writable, and has no mask."""
    memory = in_host_memory(array)
    return memory is None or (
        memory.flags.writeable and type(memory).__setitem__ is np.ndarray.__setitem__
    )
