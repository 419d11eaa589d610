"""The simulated device: a stand-in for CuPy, with two GPUs that are made of the host's memory.

    cupy, cupyx, cuda, runtime,   the modules that a script imports
    profiler
    missing                       the errors for the rest of CuPy
    array, routines               operations on arrays, computed by NumPy
    stored_array, transfers       an array's memory, and copies from and to the host
    kernels, host.hpp             CUDA C++, compiled for the host
    streams                       devices, streams, events and graphs
    memory                        allocations, on a device or pinned
    work                          what has been issued, and when it runs

The rest of graphdh knows nothing of it, and treats it as it treats CuPy.
"""

from graphdh.device import cuda, cupy, cupyx, profiler, runtime
from graphdh.device.array import DeviceArray

__all__ = ["DeviceArray"]

MODULES = {
    "cupy": cupy,
    "cupy.cuda": cuda,
    "cupy.cuda.runtime": runtime,
    "cupy.fft": cupy.fft,
    "cupy.linalg": cupy.linalg,
    "cupy.random": cupy.random,
    "cupyx": cupyx,
    "cupyx.profiler": profiler,
}
"""By the name that each stands in for."""
