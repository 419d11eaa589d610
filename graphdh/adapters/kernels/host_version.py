"""A GPU kernel generated again for the CPU, so that a .cpp file can hold it."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from pystencils import Target
from pystencils.codegen import Kernel
from pystencils.codegen.config import CpuOptions
from pystencils.jit import CpuJit

from graphdh.adapters.kernels.capture import capture_of


@cache
def host_jit() -> CpuJit:
    return CpuJit()


def host_version(kernel: Kernel) -> Kernel | None:
    """None for a kernel from before the trace."""
    call = capture_of(kernel).generator_call
    if call is None:
        return None
    # It rests on pystencils' backend, whose changes must not stop a run that has no GPU kernel.
    from graphdh.adapters.kernels.intrinsics import without_intrinsics

    config = replace(call.config, target=Target.CPU, jit=host_jit(), cpu=CpuOptions())
    return call.repeat(without_intrinsics(call.driver)(config))
