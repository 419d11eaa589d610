"""GPU kernels on the simulated device, where each runs as its host version."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, wraps
from types import SimpleNamespace
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pystencils import Field, Target
from pystencils.codegen import Kernel
from pystencils.codegen.config import CpuOptions
from pystencils.codegen.properties import FieldShape
from pystencils.grids import PatchData
from pystencils.jit import CpuJit, CupyJit, CupyKernelWrapper
from pystencils.jit.error import JitError

from graphdh.adapters.kernels.capture import GeneratorCall, capture_of
from graphdh.adapters.kernels.signature import parameters
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.device import DeviceArray, SimulatedArrayHandler
from graphdh.ir.errors import GraphdhError
from graphdh.ir.kernel import Role

T = TypeVar("T")

_ADVICE = "To run without a GPU, use `graphdh run --simulate-gpu` or pass `simulate_gpu=True`."
_HOST_VERSIONS: WeakKeyDictionary[GeneratorCall, Kernel] = WeakKeyDictionary()


class SimulationError(GraphdhError, JitError):  # type: ignore[misc]
    """A kernel cannot run on the simulated device, or not with these arguments."""


@cache
def simulating_jit() -> CpuJit:
    """What compiles every kernel of the simulated device."""
    return CpuJit()


def host_version(kernel: Kernel) -> Kernel | None:
    """The CPU kernel that computes what a GPU kernel does. None for one from before the trace."""
    call = capture_of(kernel).generator_call
    if call is None:
        return None
    if call not in _HOST_VERSIONS:
        # It rests on pystencils' backend, whose changes must not stop a run that simulates nothing.
        from graphdh.adapters.kernels.intrinsics import without_intrinsics

        config = replace(call.config, target=Target.CPU, jit=simulating_jit(), cpu=CpuOptions())
        _HOST_VERSIONS[call] = call.repeat(without_intrinsics(call.driver)(config))
    return _HOST_VERSIONS[call]


class SimulatedKernel(CupyKernelWrapper):  # type: ignore[misc]
    """A compiled GPU kernel that takes `DeviceArray`s. It is built at its first call."""

    def __init__(self, kernel: Kernel) -> None:
        if capture_of(kernel).generator_call is None:
            raise SimulationError(
                f"kernel {kernel.name!r} was not created for the simulated device: create it "
                "after the data handling, or inside graphdh.trace(simulate_gpu=True)"
            )
        super().__init__(kernel, raw_kernel=None)
        described = list(zip(kernel.parameters, parameters(kernel), strict=True))
        self._arrays = dict.fromkeys(p.argument for _, p in described if p.role is not Role.SCALAR)
        self._pointers = [c.name for c, p in described if p.role is Role.DATA and not c.fields]
        self._scalars = {c.name: c.dtype.numpy_dtype for c, p in described if p.role is Role.SCALAR}
        self._accepted: object = None

    @cached_property
    def _run_on_host(self) -> Callable[..., None]:
        # Not its wrapper, which would take views again and be recorded as a second call.
        run: Callable[..., None] = simulating_jit().compile(host_version(self.kernel))._invocable
        return run

    def _invoke(self, **kwargs: object) -> None:
        arguments = {name: self._memory(name, kwargs[name]) for name in self._arrays}
        launch = self.launch_config.jit_cache_key(), [a.shape for a in arguments.values()]
        if launch != self._accepted:
            self._check_launch(arguments, kwargs)
            self._accepted = launch
        # A GPU takes a 0-dimensional array, and casts scalars. The CPU's wrapper does neither.
        arguments |= {n: arguments[n][None] for n in self._pointers if not arguments[n].ndim}
        arguments |= {name: dtype.type(kwargs[name]) for name, dtype in self._scalars.items()}
        self._run_on_host(**arguments)

    def _check_launch(
        self, arrays: Mapping[str, NDArray[np.generic]], kwargs: Mapping[str, object]
    ) -> None:
        """Raise what a GPU launch would, for a missing grid or too large a block."""
        values = {}
        for parameter in self.launch_config.parameters:
            shapes = parameter.get_properties(FieldShape)
            sizes = (arrays[shape.field.name].shape[shape.coordinate] for shape in shapes)
            values[parameter.name] = next(sizes) if shapes else kwargs[parameter.name]
        self.launch_config.evaluate(**values)

    def _memory(self, name: str, array: object) -> NDArray[np.generic]:
        if not isinstance(array, DeviceArray):
            raise SimulationError(
                f"GPU kernel {self.kernel.name!r} needs a device array for {name!r}, "
                f"such as one of dh.gpu_arrays, but got a host {type(array).__name__}"
            )
        return array.memory


def _allocating_on_device(init: Callable[..., None]) -> Callable[..., None]:
    """For a GPU target, `PatchData` imports CuPy and keeps it as its array module."""
    handler = SimulatedArrayHandler()
    cupy = SimpleNamespace(
        ndarray=DeviceArray,
        zeros=handler.zeros,
        array=lambda *args, **kwargs: DeviceArray(np.array(*args, **kwargs)),
        asnumpy=DeviceArray.get,
    )

    @wraps(init)
    def call(*args: object, **kwargs: object) -> None:
        modules = cast("dict[str, object]", sys.modules)
        real, modules["cupy"] = modules.get("cupy"), cupy
        try:
            init(*args, **kwargs)
        finally:
            del modules["cupy"]
            modules.update({"cupy": real} if real else {})

    return call


def _from_device_array(create: Callable[..., Field]) -> Callable[..., Field]:
    @wraps(create)
    def call(field_name: str, array: object, *args: object, **kwargs: object) -> Field:
        memory = array.memory if isinstance(array, DeviceArray) else array
        return create(field_name, memory, *args, **kwargs)

    return staticmethod(call)


def _simulation_patches() -> Iterator[Patch]:
    yield Patch(PatchData, "__init__", _allocating_on_device, "patches stay on the host")
    yield Patch(Field, "create_from_numpy_array", _from_device_array, "fields need host arrays")


SIMULATED_DEVICE = PatchSet(_simulation_patches)
"""While this is held along with `no_gpu_patches`, GPU kernels compile to `SimulatedKernel`s."""


def no_gpu_patches() -> list[Patch]:
    """Where pystencils asks for CuPy: simulate if that was chosen, and else say how to."""
    loss = "GPU targets cannot be simulated"
    return [
        Patch(
            Target, "auto_gpu", lambda stock: staticmethod(_or(stock, lambda: Target.CUDA)), loss
        ),
        Patch(CupyJit, "compile", lambda stock: _or(stock, lambda _, k: SimulatedKernel(k)), loss),
    ]


def _or(stock: Callable[..., T], simulated: Callable[..., T]) -> Callable[..., T]:
    @wraps(stock)
    def call(*args: object, **kwargs: object) -> T:
        if SIMULATED_DEVICE.active:
            return simulated(*args, *kwargs.values())
        try:
            return stock(*args, **kwargs)
        except (RuntimeError, JitError) as error:
            if sys.modules.get("cupy"):
                raise
            raise type(error)(f"{error} {_ADVICE}") from None

    return call
