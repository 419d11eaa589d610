"""Stands in for the module `cupy`. Whatever it does not define is NumPy's, run on the device."""

from __future__ import annotations

import sys
from types import ModuleType

import numpy as np

from graphdh.device import cuda as cuda
from graphdh.device import kernels, routines
from graphdh.device.array import DeviceArray
from graphdh.device.missing import NO_SUBMODULES, lacking
from graphdh.device.routines import Functions, Indexed, Random, on_device

__version__ = "14.0.0+simulated"
__path__ = NO_SUBMODULES

ndarray, RawKernel, RawModule = DeviceArray, kernels.RawKernel, kernels.RawModule
array, asarray, asnumpy = routines.array, routines.asarray, routines.asnumpy
empty, zeros, ones, full = routines.empty, routines.zeros, routines.ones, routines.full
random, linalg, fft = Random(), Functions(np.linalg, "linalg"), Functions(np.fft, "fft")
mgrid, ogrid, r_, c_ = map(Indexed, (np.mgrid, np.ogrid, np.r_, np.c_))
get_default_memory_pool = get_default_pinned_memory_pool = cuda.MemoryPool


def is_available() -> bool:
    return True


def get_array_module(*args: object) -> ModuleType:
    return sys.modules[__name__] if any(isinstance(each, DeviceArray) for each in args) else np


def __getattr__(name: str) -> object:
    found = vars(np).get(name)
    if name.startswith("_") or name not in vars(np) or isinstance(found, ModuleType):
        lacking("cupy")(name)
    return on_device(found) if callable(found) and not isinstance(found, type) else found
