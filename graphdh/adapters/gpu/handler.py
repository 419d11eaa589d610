"""Transfers for pystencils' `GPUArrayHandler` that go by the arrays' strides.

Its own take an array's `base` to be the same cells with the axes reordered. That is not true of a
lease, nor of a slice.
"""

from __future__ import annotations

from collections.abc import Callable

from pystencils.gpu import gpu_array_handler
from pystencils.gpu.gpu_array_handler import GPUArrayHandler

from graphdh import gpu
from graphdh.adapters.patches import Patch
from graphdh.arrays import HostArray


def _to_gpu(handler: GPUArrayHandler, numpy_array: HostArray) -> gpu.GpuArray:
    cupy = gpu_array_handler.cp
    device = gpu.Gpu(cupy, cupy.cuda.Device(handler._device_number).id)
    array = gpu.empty_like(device, numpy_array)
    gpu.upload(array, numpy_array)
    device.wait()  # The host array may be pinned, and is about to get its first values.
    return array


def _upload(_: GPUArrayHandler, array: gpu.GpuArray, numpy_array: HostArray) -> None:
    gpu.upload(array, numpy_array)


def _download(_: GPUArrayHandler, array: gpu.GpuArray, numpy_array: HostArray) -> None:
    gpu.download(array, numpy_array)


TRANSFERS: dict[str, Callable[..., object]] = {
    "to_gpu": _to_gpu,
    "from_numpy": _to_gpu,
    "upload": _upload,
    "download": _download,
}


def handler_patches() -> list[Patch]:
    loss = "it may refuse the arrays of a recorded container"
    return [
        Patch(GPUArrayHandler, name, lambda _, ours=ours: ours, loss, needs=("_device_number",))
        for name, ours in TRANSFERS.items()
    ]
