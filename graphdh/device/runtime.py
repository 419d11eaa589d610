"""Stands in for the module `cupy.cuda.runtime`, and so has CUDA's spelling."""

from __future__ import annotations

from graphdh.device.errors import CUDARuntimeError
from graphdh.device.missing import lacking
from graphdh.device.streams import Device, get_device_id, set_device_id
from graphdh.device.work import CARDS

__all__ = ["CUDARuntimeError"]
__getattr__ = lacking("cupy.cuda.runtime")

is_hip = False
streamCaptureModeGlobal, streamCaptureModeThreadLocal, streamCaptureModeRelaxed = range(3)
getDevice, setDevice = get_device_id, set_device_id


def getDeviceCount() -> int:
    return len(CARDS)


def getDeviceProperties(device: int) -> dict[str, object]:
    total = Device(device).mem_info[1]
    limits = {"warpSize": 32, "maxThreadsPerBlock": 1024, "multiProcessorCount": 1}
    return {"name": b"simulated device", "major": 8, "minor": 0, "totalGlobalMem": total, **limits}


def runtimeGetVersion() -> int:
    return 12000


driverGetVersion = runtimeGetVersion


def deviceSynchronize() -> None:
    Device().synchronize()


def memGetInfo() -> tuple[int, int]:
    return Device().mem_info
