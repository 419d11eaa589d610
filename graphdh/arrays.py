"""What graphdh needs to know of an array, be it NumPy's, CuPy's or the simulated device's."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from graphdh.device import DeviceArray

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
    return isinstance(value, np.ndarray | DeviceArray) or hasattr(value, "__cuda_array_interface__")


def memory_of(array: Array) -> Array:
    """The array itself, or the NumPy array behind one of the simulated device."""
    return array.memory if isinstance(array, DeviceArray) else array


def in_host_memory(array: Array) -> HostArray | None:
    """`memory_of(array)`, unless that is on a real GPU."""
    memory = memory_of(array)
    return memory if isinstance(memory, np.ndarray) else None


def on_host(array: Array) -> HostArray:
    """The values, to be read: the memory itself unless that is on a real GPU."""
    memory = in_host_memory(array)
    return np.asarray(array.get() if memory is None else memory)  # type: ignore[attr-defined]


def address_of(array: Array) -> int:
    """Of its first element."""
    memory = memory_of(array)
    name = "__array_interface__" if isinstance(memory, np.ndarray) else "__cuda_array_interface__"
    return int(getattr(memory, name)["data"][0])


def base_of(array: object) -> object:
    """What it is a view of, or None."""
    return array.obj if isinstance(array, memoryview) else getattr(array, "base", None)


def root_of(array: object) -> object:
    """The object at the end of the chain of bases, which owns the memory."""
    while (base := base_of(array)) is not None:
        array = base
    return array


def may_share_memory(first: Array, second: Array) -> bool:
    one, other = in_host_memory(first), in_host_memory(second)
    return one is not None and other is not None and np.may_share_memory(one, other)


def overlap(first: Array, second: Array) -> bool:
    """Whether they have a byte in common, as interleaved arrays do not. True if hard to tell."""
    one, other = in_host_memory(first), in_host_memory(second)
    try:
        return one is not None and other is not None and np.shares_memory(one, other, 10_000)
    except np.exceptions.TooHardError:
        return True


def is_ordinary(array: Array) -> bool:
    """Whether assigning to its cells does just that: it is writable, and has no mask."""
    memory = in_host_memory(array)
    return memory is None or (
        memory.flags.writeable and type(memory).__setitem__ is np.ndarray.__setitem__
    )
