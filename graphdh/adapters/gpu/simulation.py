"""Puts the simulated device in CuPy's place. pystencils then takes its own path for a GPU."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import TypeVar

import numpy as np
from pystencils import Target, field
from pystencils.codegen import Kernel
from pystencils.gpu import gpu_array_handler
from pystencils.gpu.gpu_array_handler import GPUArrayHandler
from pystencils.include import get_pystencils_include_path
from pystencils.jit import CupyJit, CupyKernelWrapper, gpu_cupy
from pystencils.jit.error import JitError

from graphdh import device
from graphdh.adapters.gpu.arguments import cached_by_value
from graphdh.adapters.gpu.handler import TRANSFERS
from graphdh.adapters.gpu.streams import stream_patches
from graphdh.adapters.kernels.signature import signature, stable_name
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.ir.errors import GraphdhError

T = TypeVar("T")

_ADVICE = "To run without a GPU, use `graphdh run --simulate-gpu` or pass `simulate_gpu=True`."
_HOST_ONLY = '"pystencils_runtime/half.h"'


class SimulationError(GraphdhError, JitError):  # type: ignore[misc]
    """A kernel cannot run on the simulated device with these arguments."""


class _LoadedModules:
    """Has the entries of `sys.modules` as its attributes, so that they can be patched."""

    def __init__(self) -> None:
        self.__dict__ = sys.modules


def _simulation_patches() -> Iterator[Patch]:
    cupy, cupyx = device.cupy, device.cupyx
    for owner, attributes in (
        (_LoadedModules(), device.MODULES),
        (gpu_array_handler, {"cp": cupy, "cpx": cupyx}),
        (gpu_cupy, {"cp": cupy, "HAVE_CUPY": True}),
        (field, {"cp": cupy, "_has_cupy": True}),
    ):
        for name, value in attributes.items():
            yield Patch(owner, name, lambda _, value=value: value, "", adds=True)
    yield Patch(CupyJit, "compile", _compiling, "GPU targets cannot be simulated")
    yield from stream_patches(cupy)


def _compiling(stock: Callable[[CupyJit, Kernel], object]) -> Callable[[CupyJit, Kernel], object]:
    @wraps(stock)
    def compile(jit: CupyJit, kernel: Kernel) -> object:
        # A script's own patch over this one can keep it in after the simulation has ended.
        simulates = SIMULATED_DEVICE.active and kernel.target.is_gpu()
        return SimulatedKernel(kernel) if simulates else stock(jit, kernel)

    return compile


SIMULATED_DEVICE = PatchSet(_simulation_patches)


def _simulating(function: Callable[..., T]) -> Callable[..., T]:
    """What was made on the simulated device goes on working after its trace has ended."""

    @wraps(function)
    def call(*args: object, **kwargs: object) -> T:
        with SIMULATED_DEVICE.held():
            return function(*args, **kwargs)

    return call


class SimulatedHandler(GPUArrayHandler):  # type: ignore[misc]
    zeros, ones, empty, randn = (
        _simulating(getattr(GPUArrayHandler, name)) for name in ("zeros", "ones", "empty", "randn")
    )
    to_gpu, from_numpy, upload, download = map(_simulating, TRANSFERS.values())
    pinned_numpy_array = staticmethod(_simulating(GPUArrayHandler.pinned_numpy_array))


def on_device_of(handler: object) -> AbstractContextManager[None]:
    """For making kernels that work on this handler's arrays."""
    return SIMULATED_DEVICE.held() if isinstance(handler, SimulatedHandler) else nullcontext()


class SimulatedKernel(CupyKernelWrapper):  # type: ignore[misc]
    """pystencils' own code for CUDA or HIP, on the simulated device."""

    _get_cached_args = cached_by_value(CupyKernelWrapper._get_cached_args)  # After its trace too.

    def __init__(self, kernel: Kernel) -> None:
        # pystencils' own text differs from process to process, and would never be found cached.
        headers = sorted(kernel.required_headers - {_HOST_ONLY})
        name = stable_name(kernel)
        lines = [
            *(f"#include {header}" for header in ("<cuda/std/cstdint>", *headers)),
            "#define RESTRICT __restrict__",
            'extern "C" ' + kernel.get_c_code().replace(kernel.name, name, 1),
        ]
        options = (f"-I{get_pystencils_include_path()}",)
        super().__init__(kernel, device.cupy.RawKernel("\n".join(lines), name, options))
        self._arrays = signature(kernel).arrays

    def _invoke(self, **kwargs: object) -> None:
        for name in self._arrays:
            if isinstance(kwargs.get(name), np.ndarray):
                raise SimulationError(
                    f"GPU kernel {self.kernel.name!r} needs a device array for {name!r}, "
                    "such as one of dh.gpu_arrays, but got a host array"
                )
        with SIMULATED_DEVICE.held():
            super()._invoke(**kwargs)


def no_gpu_patches() -> list[Patch]:
    """Where pystencils asks for CuPy and finds none, say how to simulate it."""
    loss = "its error does not mention the simulated device"
    return [
        Patch(Target, "auto_gpu", lambda stock: staticmethod(_advising(stock)), loss),
        Patch(CupyJit, "compile", _advising, loss),
    ]


def _advising(stock: Callable[..., T]) -> Callable[..., T]:
    @wraps(stock)
    def call(*args: object, **kwargs: object) -> T:
        try:
            return stock(*args, **kwargs)
        except (RuntimeError, JitError) as error:
            if sys.modules.get("cupy"):
                raise
            raise type(error)(f"{error} {_ADVICE}") from None

    return call
