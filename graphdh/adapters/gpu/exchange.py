"""pystencils' exchange on a GPU: a kernel for each direction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from pystencils import Target
from pystencils.codegen import Kernel
from pystencils.gpu.periodicity import create_copy_kernel
from pystencils.jit import KernelWrapper

from graphdh.adapters.kernels.wrapper import call_unrecorded
from graphdh.arrays import Array
from graphdh.recording.selection import Index

_GENERATED: dict[str, Kernel] = {}
"""They take any shape. Generating the 26 of a lattice in 3D takes seconds."""


def exchange_by_kernels(
    slices: Sequence[tuple[Index, Index]], dimensions: int, keywords: Mapping[str, object]
) -> Callable[[Array], None]:
    """What `get_periodic_boundary_functor` gives for these keywords."""
    layout = {name: keywords[name] for name in ("index_dimensions", "index_dim_shape", "dtype")}
    kernels = []
    for source, destination in slices:
        key = repr((Target.auto_gpu(), source, destination, dimensions, layout))
        if key not in _GENERATED:
            _GENERATED[key] = create_copy_kernel((0,) * dimensions, source, destination, **layout)
        kernels.append(_GENERATED[key].compile())
    return calling_each(kernels, "field")


def calling_each(kernels: Sequence[KernelWrapper], field: str) -> Callable[[Array], None]:
    """Calls the kernels on an array, as parts of one op."""
    return partial(_call_each, kernels, field)


def _call_each(kernels: Sequence[KernelWrapper], field: str, array: Array) -> None:
    for kernel in kernels:
        call_unrecorded(kernel, **{field: array})
