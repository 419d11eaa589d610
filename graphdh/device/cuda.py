"""Stands in for the module `cupy.cuda`."""

from __future__ import annotations

from types import SimpleNamespace

from graphdh.device import errors, runtime
from graphdh.device.memory import (
    LIMITS,
    TOTAL_BYTES,
    Allocation,
    MemoryPointer,
    UnownedMemory,
    used_bytes,
)
from graphdh.device.missing import NO_SUBMODULES, Incomplete, lacking
from graphdh.device.streams import (
    Device,
    Event,
    Graph,
    Stream,
    get_current_stream,
    get_device_id,
    get_elapsed_time,
)

__all__ = ["Graph", "UnownedMemory", "get_elapsed_time", "runtime"]
__path__, __getattr__ = NO_SUBMODULES, lacking("cupy.cuda")

compiler = SimpleNamespace(CompileException=errors.CompileException)
device = SimpleNamespace(Device=Device, get_device_id=get_device_id)
driver = SimpleNamespace(CUDADriverError=errors.CUDADriverError)
memory = SimpleNamespace(OutOfMemoryError=errors.OutOfMemoryError)
nvtx = SimpleNamespace(RangePush=lambda message, id_color=-1: None, RangePop=lambda: None)
stream = SimpleNamespace(Stream=Stream, Event=Event, get_current_stream=get_current_stream)


def is_available() -> bool:
    return True


def alloc(size: int) -> MemoryPointer:
    return MemoryPointer(Allocation(size, get_device_id()), 0)


class MemoryPool(Incomplete):
    """Of the current device. It keeps no memory that is free."""

    def used_bytes(self) -> int:
        return used_bytes(get_device_id())

    total_bytes = used_bytes

    def free_bytes(self) -> int:
        return 0

    n_free_blocks = free_bytes

    def free_all_blocks(self, stream: Stream | None = None) -> None:
        """There are none."""

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        LIMITS[get_device_id()] = int((fraction or 0) * TOTAL_BYTES) if size is None else size

    def get_limit(self) -> int:
        return LIMITS.get(get_device_id(), 0)
