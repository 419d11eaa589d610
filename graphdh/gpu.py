"""CuPy's arrays, devices and streams, as graphdh uses them. All the rules of CuPy's that it must
keep are kept here:

- An operation runs on the current device and on that device's current stream.
- While that stream captures, nothing may wait for it, upload or download.
- The end of `with stream:` forgets a stream that the script made current by `use()`.
- `set` takes only C's and Fortran's order, and `get` reorders through a copy on the device.
- `data.ptr` gives an address on ROCm too, which `__cuda_array_interface__` does not.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.strides import span

Cupy: TypeAlias = Any
"""The module `cupy`."""
GpuArray: TypeAlias = Any
"""A `cupy.ndarray`."""

OPEN_CAPTURES: set[int] = set()
"""The handles of the streams that are capturing a graph, in any thread."""


@lru_cache(maxsize=256)
def _cupy_for(kind: type) -> Cupy | None:
    """The module whose arrays are of this class, if that is CuPy."""
    return next(filter(None, map(_defining, kind.__mro__)), None)


def _defining(kind: type) -> Cupy | None:
    module = sys.modules.get(kind.__module__)
    names = vars(module) if isinstance(module, ModuleType) else {}
    return module if names.get("ndarray") is kind and "cuda" in names else None


class Gpu(NamedTuple):
    cupy: Cupy
    number: int

    def entered(self) -> AbstractContextManager[object]:
        """Makes it the current device."""
        device: AbstractContextManager[object] = self.cupy.cuda.Device(self.number)
        return device

    @contextmanager
    def using(self, stream: Any) -> Iterator[None]:
        """Makes it the current device, and this its current stream."""
        with self.entered():
            outer = self.cupy.cuda.get_current_stream()
            stream.use()
            try:
                yield
            finally:
                outer.use()

    def new_stream(self) -> Any:
        """It waits for no other stream, not even the default one."""
        with self.entered():
            return self.cupy.cuda.Stream(non_blocking=True)

    def is_capturing(self) -> bool:
        """Whether the work that this thread issues to it goes into a graph."""
        if not OPEN_CAPTURES:
            return False
        with self.entered():
            stream = self.cupy.cuda.get_current_stream()
            return bool(stream.ptr and stream.is_capturing())

    def wait(self) -> bool:
        """For the work on this thread's stream. False if that is capturing, and so runs none."""
        if self.is_capturing():
            return False
        with self.entered():
            self.cupy.cuda.get_current_stream().synchronize()
        return True


def is_on_gpu(value: object) -> bool:
    """Whether it is an array of CuPy's."""
    return _cupy(value) is not None


def is_plain(value: object) -> bool:
    """Whether it is an array of CuPy's, and of no subclass. It keeps no other class alive."""
    return _defining(type(value)) is not None


def is_in_own_memory(array: GpuArray) -> bool:
    """Whether CuPy has allocated it, and not borrowed it by address or through DLPack."""
    kind, borrowed = type(array.data.mem), _cupy(array).cuda.UnownedMemory
    return kind is not borrowed and kind.__module__ == borrowed.__module__


def gpu_of(array: GpuArray) -> Gpu | None:
    """The device that holds it. None for anything that is no array of CuPy's."""
    cupy = _cupy(array)
    return cupy and Gpu(cupy, array.device.id)


def device_of(value: object) -> AbstractContextManager[object]:
    """Makes the array's device current, if it is on one."""
    gpu = gpu_of(value)
    return gpu.entered() if gpu else nullcontext()


@contextmanager
def catching_up(gpus: Collection[Gpu]) -> Iterator[None]:
    """For work that the script issued earlier, and may believe that it has waited for.

    Another thread may have issued it, behind other work on a stream of its own.
    """
    if threading.active_count() > 1 and not OPEN_CAPTURES:
        for gpu in gpus:
            gpu.cupy.cuda.Device(gpu.number).synchronize()
    try:
        yield
    finally:
        for gpu in gpus:
            gpu.wait()


# Views


def view(array: GpuArray, offset: int, shape: Sequence[int], strides: Sequence[int]) -> GpuArray:
    """Any cells of the array's allocation. The offset counts bytes from its first cell."""
    return _cupy(array).ndarray(shape, array.dtype, array.data + offset, strides)


def lent(array: GpuArray, owner: object) -> GpuArray:
    """The same cells. `owner` lives for as long as the result does, or any view made from it."""
    cupy, whole = _cupy(array), array.data.mem
    memory = cupy.cuda.UnownedMemory(whole.ptr, whole.size, owner, whole.device_id)
    start = cupy.cuda.MemoryPointer(memory, array.data.ptr - whole.ptr)
    return cupy.ndarray(array.shape, array.dtype, start, array.strides)


def address_of(array: GpuArray) -> int:
    return int(array.data.ptr)


def owner_of(array: GpuArray) -> object:
    """What keeps its allocation alive."""
    owner = getattr(array.data.mem, "_owner", None)
    return array.data.mem if owner is None else owner


# Allocation and transfers


def empty_like(gpu: Gpu, model: GpuArray | NDArray[Any]) -> GpuArray:
    """With the same strides, which kernels for fields of fixed size insist on."""
    order, (low, high) = _memory_order(model), span(model.shape, model.strides)
    with gpu.entered():
        if model.transpose(order).flags.c_contiguous:
            dense = gpu.cupy.empty([model.shape[axis] for axis in order], model.dtype)
            return dense if order == sorted(order) else dense.transpose(np.argsort(order).tolist())
        start = gpu.cupy.empty(high - low + model.itemsize, np.uint8).data + -low
        return gpu.cupy.ndarray(model.shape, model.dtype, start, model.strides)


def copy_of(array: GpuArray) -> GpuArray:
    copy = empty_like(Gpu(_cupy(array), array.device.id), array)
    with array.device:
        _bytes(copy)[...] = _bytes(array)  # CuPy assigns no structs.
    return copy


def upload(array: GpuArray, host: NDArray[Any]) -> None:
    """From pinned memory, it may return before it has read `host`."""
    order = _memory_order(array)
    target, source = array.transpose(order), _alike(array, host).transpose(order)
    with array.device:
        if target.flags.c_contiguous:
            target.set(source)
        else:
            dense = _cupy(array).empty(target.shape, target.dtype)
            dense.set(source)
            target[...] = dense


def download(array: GpuArray, host: NDArray[Any]) -> None:
    order = _memory_order(array)
    source, target = array.transpose(order), _alike(array, host).transpose(order)
    with array.device:
        if target.flags.c_contiguous and target.flags.writeable and target.dtype == source.dtype:
            source.get(out=target)
        else:
            target[...] = source.get()


def values(array: GpuArray) -> NDArray[Any]:
    """A copy on the host, with its axes in the same order in memory.

    During a capture it is made on another stream, and shows what there was when the capture began.
    """
    gpu, order = Gpu(_cupy(array), array.device.id), _memory_order(array)
    with gpu.using(gpu.new_stream()) if gpu.is_capturing() else gpu.entered():
        dense: NDArray[Any] = array.transpose(order).get()
    return dense.transpose(np.argsort(order).tolist())


def gather(flat: GpuArray, positions: NDArray[np.intp]) -> NDArray[Any]:
    """Some elements of a flat array, on the host."""
    with flat.device:
        return values(flat[_cupy(flat).asarray(positions)])


def scatter(flat: GpuArray, positions: NDArray[np.intp], new: NDArray[Any]) -> None:
    with flat.device:
        flat[_cupy(flat).asarray(positions)] = _cupy(flat).asarray(new)


def _cupy(array: GpuArray) -> Cupy:
    kind: type = type(array)
    return _cupy_for(kind)


def _memory_order(array: GpuArray | NDArray[Any]) -> list[int]:
    """Its axes, slowest first. One of length 1 has the stride of the axis outside it."""
    shape, strides = array.shape, array.strides
    return sorted(range(len(shape)), key=lambda axis: (-abs(strides[axis]), -shape[axis]))


def _alike(array: GpuArray, host: NDArray[Any]) -> NDArray[Any]:
    if not isinstance(host, np.ndarray):
        raise TypeError(f"expected a numpy.ndarray, got {type(host).__name__}")
    if host.shape != array.shape:
        raise ValueError(f"the host array has shape {host.shape}, the device's {array.shape}")
    return host


def _bytes(array: GpuArray) -> GpuArray:
    low, high = span(array.shape, array.strides) if array.size else (0, -array.itemsize)
    return _cupy(array).ndarray((high - low + array.itemsize,), np.uint8, array.data + low)
