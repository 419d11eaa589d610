"""This machine's memory bandwidth."""

import time

import numpy as np
import pystencils as ps


def triad_bytes_per_second(size=1 << 25):
    """The best of five runs of a = b + 3c on all threads, counting 24 bytes an element."""
    a, b, c = ps.fields(f"a, b, c: [{size}]")
    config = ps.CreateKernelConfig()
    config.cpu.openmp.enable = True
    triad = ps.create_kernel(ps.Assignment(a.center, b.center + 3 * c.center), config).compile()
    arrays = {name: np.ones(size) for name in "abc"}
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        triad(**arrays)
        seconds.append(time.perf_counter() - start)
    return 24 * size / min(seconds)
