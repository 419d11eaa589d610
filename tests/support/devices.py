"""Running a test on the simulated device, and on a real GPU where there is one.

Import the `device` or the `gpu` fixture into a test module to use it.
"""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from pystencils.gpu.gpu_array_handler import GPUArrayHandler
from support import nvrtc

import graphdh
from graphdh.adapters.gpu.simulation import SIMULATED_DEVICE, SimulatedHandler
from graphdh.adapters.hooks import Hooks
from graphdh.device import DeviceArray
from graphdh.runtime.backends.cuda import code


@dataclass(frozen=True)
class Device:
    simulated: bool
    handler: Any
    trace: Any
    """The trace that the test runs in."""


EITHER = ["simulated", pytest.param("cupy", marks=pytest.mark.gpu)]


@pytest.fixture(params=EITHER)
def device(request):
    """Runs the test inside a trace, in which GPU targets run on this device."""
    simulated = request.param == "simulated"
    handler = SimulatedHandler(0) if simulated else _real_handler()
    with graphdh.trace(simulate_gpu=simulated) as trace:
        yield Device(simulated, handler, trace)


def _real_handler():
    return GPUArrayHandler(_real_cupy().cuda.runtime.getDevice())


def _real_cupy():
    cupy = pytest.importorskip("cupy")
    if cupy is graphdh.device.cupy or not cupy.is_available():
        pytest.skip("there is no GPU")
    return cupy


@dataclass(frozen=True)
class Gpu:
    simulated: bool
    cupy: Any

    def stock(self):
        """A block in which pystencils has this GPU, and nothing is recorded."""
        return SIMULATED_DEVICE.held() if self.simulated else nullcontext()

    def trace(self, **options):
        return graphdh.trace(simulate_gpu=self.simulated, **options)

    def fast(self, **options):
        return self.trace(fast=True, compile="always", **options)


@pytest.fixture(params=EITHER)
def gpu(request, monkeypatch):
    """For a test that opens its own traces. NVRTC must accept each kernel that they generate."""
    simulated, texts, compiled = request.param == "simulated", set(), code.function
    monkeypatch.setattr(
        code, "function", lambda on, text, name: texts.add(text) or compiled(on, text, name)
    )
    yield Gpu(simulated, graphdh.device.cupy if simulated else _real_cupy())
    for text in texts if nvrtc.library() else ():
        assert not nvrtc.complaints(text), text


@contextmanager
def hooked(simulate_gpu=False):
    """graphdh's hooks are in, though nothing records."""
    hooks = Hooks()
    try:
        if simulate_gpu:
            hooks.simulate_device()
        yield
    finally:
        hooks.release()


def from_host(wrapper):
    """A simulated kernel as a function of host arrays."""

    def run(**kwargs):
        arrays = {k: DeviceArray(v) for k, v in kwargs.items() if isinstance(v, np.ndarray)}
        wrapper(**kwargs | arrays)
        for name, array in arrays.items():
            kwargs[name][...] = array.get()

    return run
