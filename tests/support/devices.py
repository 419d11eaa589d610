"""Running a test on the simulated device, and on a real GPU where there is one.

Import the `device` fixture into a test module to use it.
"""

from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from pystencils.gpu.gpu_array_handler import GPUArrayHandler

import graphdh
from graphdh.adapters.gpu.simulation import SimulatedHandler
from graphdh.adapters.hooks import Hooks
from graphdh.device import DeviceArray


@dataclass(frozen=True)
class Device:
    simulated: bool
    handler: Any
    trace: Any
    """The trace that the test runs in."""


@pytest.fixture(params=["simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test inside a trace, in which GPU targets run on this device."""
    simulated = request.param == "simulated"
    handler = SimulatedHandler(0) if simulated else _real_handler()
    with graphdh.trace(simulate_gpu=simulated) as trace:
        yield Device(simulated, handler, trace)


def _real_handler():
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("there is no GPU")
    return GPUArrayHandler(cupy.cuda.runtime.getDevice())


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
