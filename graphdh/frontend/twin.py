"""GPU kernels on the simulated device: each runs as a twin, generated for the CPU."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property, wraps
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from pystencils import AssignmentCollection, Field, Target
from pystencils.codegen.config import CpuOptions
from pystencils.codegen.driver import DefaultKernelCreationDriver
from pystencils.codegen.properties import FieldShape
from pystencils.grids import PatchData
from pystencils.jit import CupyJit, CupyKernelWrapper
from pystencils.jit.error import JitError

from graphdh.adapters.patches import Patch, PatchSet
from graphdh.device import DeviceArray, SimulatedArrayHandler
from graphdh.frontend.signature import parameters
from graphdh.ir.errors import GraphdhError
from graphdh.ir.kernel import Role

_TWIN = "graphdh.twin"
_ADVICE = "To run without a GPU, use `graphdh run --simulate-gpu` or pass `simulate_gpu=True`."


class SimulationError(GraphdhError, JitError):  # type: ignore[misc]
    """A kernel cannot run on the simulated device, or not with these arguments."""


def host_twin(kernel: Any) -> Any | None:
    """The CPU kernel that computes what a GPU kernel made under simulation does, else None."""
    generate = kernel.metadata.get(_TWIN)
    return generate and generate()


class SimulatedKernel(CupyKernelWrapper):  # type: ignore[misc]
    """A compiled GPU kernel that takes `DeviceArray`s. Its twin is compiled at the first call."""

    def __init__(self, kernel: Any) -> None:
        if _TWIN not in kernel.metadata:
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
    def _run_twin(self) -> Callable[..., None]:
        # Not the twin's wrapper, which would take views again and be recorded as a second call.
        run: Callable[..., None] = self.kernel.metadata[_TWIN]().compile()._invocable
        return run

    def _invoke(self, **kwargs: Any) -> None:
        arguments = {name: self._memory(name, kwargs[name]) for name in self._arrays}
        launch = self.launch_config.jit_cache_key(), [a.shape for a in arguments.values()]
        if launch != self._accepted:
            self._check_launch(kwargs)
            self._accepted = launch
        # A GPU takes a pointer of any rank, and casts scalars. The CPU's wrapper does neither.
        arguments |= {n: arguments[n][None] for n in self._pointers if not arguments[n].ndim}
        arguments |= {name: dtype.type(kwargs[name]) for name, dtype in self._scalars.items()}
        self._run_twin(**arguments)

    def _check_launch(self, kwargs: dict[str, Any]) -> None:
        """Raise what a GPU launch would, for a missing grid or too large a block."""
        values = {}
        for parameter in self.launch_config.parameters:
            shapes = parameter.get_properties(FieldShape)
            sizes = (kwargs[shape.field.name].shape[shape.coordinate] for shape in shapes)
            values[parameter.name] = next(sizes) if shapes else kwargs[parameter.name]
        self.launch_config.evaluate(**values)

    def _memory(self, name: str, array: object) -> Any:
        if not isinstance(array, DeviceArray):
            raise SimulationError(
                f"GPU kernel {self.kernel.name!r} needs a device array for {name!r}, "
                f"such as one of dh.gpu_arrays, but got a host {type(array).__name__}"
            )
        return array.memory


def _keeping_twin(create: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(create)
    def call(driver: Any, *args: Any, **kwargs: Any) -> Any:
        kernel = create(driver, *args, **kwargs)
        if kernel.target.is_gpu():
            # Copied now, because the script may change them before the twin is needed.
            config = replace(driver._cfg, target=Target.CPU, jit=None, cpu=CpuOptions())
            args = tuple(
                a.copy() if isinstance(a, list | AssignmentCollection) else a for a in args
            )
            kind = type(driver)
            kernel.metadata[_TWIN] = cache(lambda: _cpu_driver(kind, config)(*args, **kwargs))
        return kernel

    return call


def _cpu_driver(kind: type[Any], config: Any) -> Any:
    # It rests on pystencils' backend, whose changes must not stop a run that simulates nothing.
    from graphdh.frontend.intrinsics import without_intrinsics

    return without_intrinsics(kind(config))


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
    def call(*args: Any, **kwargs: Any) -> None:
        modules: dict[str, Any] = sys.modules
        real, modules["cupy"] = modules.get("cupy"), cupy
        try:
            init(*args, **kwargs)
        finally:
            del modules["cupy"]
            modules.update({"cupy": real} if real else {})

    return call


def _from_device_array(create: Callable[..., Any]) -> Any:
    @wraps(create)
    def call(field_name: str, array: Any, *args: Any, **kwargs: Any) -> Any:
        memory = array.memory if isinstance(array, DeviceArray) else array
        return create(field_name, memory, *args, **kwargs)

    return staticmethod(call)


def _simulation_patches() -> Iterator[Patch]:
    drivers = [DefaultKernelCreationDriver]
    if find_spec("pystencils.flow.codegen"):  # Since pystencils 2.1.
        from pystencils.flow.codegen import FlowCodegenDriver

        drivers.append(FlowCodegenDriver)
    for driver in drivers:
        yield Patch(driver, "__call__", _keeping_twin, "GPU kernels cannot be simulated")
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


def _or(stock: Callable[..., Any], simulated: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        if SIMULATED_DEVICE.active:
            return simulated(*args, *kwargs.values())
        try:
            return stock(*args, **kwargs)
        except (RuntimeError, JitError) as error:
            if sys.modules.get("cupy"):
                raise
            raise type(error)(f"{error} {_ADVICE}") from None

    return call
