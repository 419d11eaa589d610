"""pystencils' CUDA kernels as functions of one cell, so that a node can visit any box.

__global__ void kernel (double *u)                   __device__ void kernel (
{                                                       const int64_t ctr_0, double *u)
   const int64_t ctr_0 = 1LL + threadIdx.x;    ==>   {
   if(ctr_0 < 33LL) ...                                 if(ctr_0 < 33LL) ...
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from graphdh.exporters.cpp.definitions import describe
from graphdh.exporters.cpp.standalone import CannotExport
from graphdh.ir.buffer import Origin
from graphdh.ir.kernel import Kernel, Source
from graphdh.ir.ops import Launch

_OPENING = re.compile(r"__global__ +(?:__launch_bounds__\(\d+\) +)?void +(\w+) *\(")
_COUNTER = re.compile(r"(?m)^ *(const u?int\d+_t) (\w+) = (.*\b(?:threadIdx|blockIdx)\b.*);\n")
_TOGETHER = re.compile(
    r"\b(?:threadIdx|blockIdx|blockDim|gridDim|__shfl\w*|__shared__|__sync\w*)\b"
)
_RUNTIME = ('"pystencils_runtime/cuda.cuh"', '"pystencils_runtime/generic_gpu.hpp"')
_NEEDS_RUNTIME = re.compile(r"pystencils::|\bPS_FP\d|\b_*half\b")


@dataclass(frozen=True)
class CellFunction:
    code: str
    counters: tuple[str, ...]
    """Its first parameters. The first is the one along which neighbouring threads lay."""


def as_it_is(kernel: Kernel) -> Kernel:
    """The kernel with pystencils' own text as its only one, less the headers that it can spare."""
    source = kernel.source
    if source and not _NEEDS_RUNTIME.search(source.code):
        source = replace(source, headers=tuple(h for h in source.headers if h not in _RUNTIME))
    return replace(kernel, source=source, host_source=source)


def cell_function(launch: Launch) -> CellFunction:
    function = launch.kernel.source and _cell_function(launch.kernel.source)
    if not function:
        raise CannotExport(
            f"'{describe(launch)}' does not give each thread a cell of its own: "
            "create it without assume_warp_aligned_block_size and without a block reduction"
        )
    return function


def counter_ranges(launch: Launch) -> dict[str, range]:
    """The values that each counter takes."""
    counters = cell_function(launch).counters
    axes = {f"ctr_{axis}": cells for axis, cells in enumerate(launch.space or ())}
    if axes.keys() == set(counters):
        return {name: axes[name] for name in counters}
    lists = {e.buffer for e in launch.effects if e.buffer.origin is Origin.INDEX_LIST}
    if counters == ("sparse_idx",) and lists and not launch.unseen:
        return {"sparse_idx": range(launch.visits)}
    raise CannotExport(
        f"the trace does not say which cells '{describe(launch)}' visits: "
        "they must be a box, or an index list, and the launch grid must not be set by hand"
    )


@lru_cache(maxsize=256)
def _cell_function(source: Source) -> CellFunction | None:
    found = sorted(_COUNTER.findall(source.code), key=lambda line: _speed(line[2]))
    body = _COUNTER.sub("", source.code)
    opening = _OPENING.search(body)
    if not opening or not 0 < len(found) <= 3 or _TOGETHER.search(body):
        return None
    declared = "".join(f"{ctype} {name}, " for ctype, name, _ in found)
    head = f"__device__ __forceinline__ void {opening[1]} ({declared}"
    code = body[: opening.start()] + head + body[opening.end() :]
    return CellFunction(code, tuple(name for _, name, _ in found))


def _speed(index: str) -> list[tuple[bool, str]]:
    """Sorts the fastest first: threads before blocks, and x before y before z."""
    return sorted(
        (unit == "block", axis) for unit, axis in re.findall(r"(thread|block)Idx\.(\w)", index)
    )
