"""Brings the JSON of an older trace up to the present format.

Format 1 knew a kernel only as C text. So this is the one place that reads facts out of code, and
that cuts it apart. Whatever is malformed is left as it is, for the decoder to name.
"""

from __future__ import annotations

import re
from typing import TypeAlias

Entry: TypeAlias = dict[str, object]

_RUNTIME_HEADERS = tuple(
    f'"pystencils_runtime/{name}"' for name in ("generic_cpu.hpp", "generic_gpu.hpp", "cuda.cuh")
)
_NEEDS_RUNTIME = re.compile(r"pystencils::|\bPS_FP\d|\b_*half\b")
_SCALAR_TYPE = re.compile(r"\b(?:(u?int(?:8|16|32|64))_t|(bool|half|float|double))\b")
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_OPENING = re.compile(r"__global__ +(?:__launch_bounds__\(\d+\) +)?void +(\w+) *\(")
_COUNTER = re.compile(r" *(const u?int\d+_t) (ctr_\d|sparse_idx) = ")
_THREAD_INDEX = re.compile(r"\b(thread|block)Idx\.(\w)")
_AMONG_THREADS = re.compile(
    r"\b(?:threadIdx|blockIdx|blockDim|gridDim|__shfl\w*|__shared__|__sync\w*)\b"
)
_STORES = re.compile(r"\] *[-+*/]?=[^=]|\.(fill|set)\(|copyto\(")
_STORES_ALL = re.compile(r"\[(\.\.\.|:(, *:)*)\] *=[^=]|\.fill\(|copyto\(")
_WITHIN = {
    "all-transfers": re.compile(r"all_to_[cg]pu"),
    "checkpoint": re.compile(r"(save|load)_all"),
    "time-loop": re.compile(r"\.(run|run_time_span|benchmark|benchmark_run)\("),
}


def migrated(document: Entry) -> Entry:
    """It may change `document`."""
    if document["version"] == 1:
        document["expressions"] = []
        for kernel in _entries(document.get("kernels")):
            _migrate_kernel(kernel)
        _migrate_lines(document)
    return document


def _migrate_lines(document: Entry) -> None:
    """What a line of the script does is now recorded. Format 1 has only its text to tell by."""
    sites = _entries(document.get("sites"))
    texts = [str(site.get("text")) for site in sites]
    for site, text in zip(sites, texts, strict=True):
        for within, pattern in _WITHIN.items():
            if pattern.search(text):
                site["within"] = within
    pending = _entries([document.get("program")])
    while pending:
        node = pending.pop()
        pending += _entries(node.get("body")) + _entries(node.get("ranks"))
        index = node.get("site")
        text = texts[index] if type(index) is int and 0 <= index < len(texts) else ""
        if node.get("op") == "view" and not node.get("held") and _STORES.search(text):
            whole = "all" if "pu_arrays" in text else "inner"  # a block may lack the ghost cells
            node.update(stored=whole if _STORES_ALL.search(text) else "some", stored_at_site=True)


def _entries(values: object) -> list[Entry]:
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []


def _migrate_kernel(kernel: Entry) -> None:
    for source in _entries([kernel.get("source"), kernel.get("host_source")]):
        if isinstance(code := source.get("code"), str):
            _migrate_source(source, code)
            if source is kernel.get("source") and kernel.get("side") == "device":
                kernel["cell_function"] = _cell_function(source, code)


def _migrate_source(source: Entry, code: str) -> None:
    # The pragma that it stood for is true only of some calls, and the text has to serve them all.
    lines = (line for line in code.split("\n") if line.strip() != "INDEPENDENT_CELLS")
    source["code"] = "\n".join(lines)
    source["threaded"] = "#pragma omp" in code
    source.pop("arithmetic", None)
    if isinstance(headers := source.get("headers"), list) and not _NEEDS_RUNTIME.search(code):
        source["headers"] = [each for each in headers if each not in _RUNTIME_HEADERS]
    for parameter in _entries(source.get("parameters")):
        parameter.pop("name", None)
        found = _SCALAR_TYPE.search(str(parameter.pop("ctype", "")))
        if found and parameter.get("role") == "scalar":
            parameter["type"] = found[1] or _FLOATS.get(found[2], found[2])


def _cell_function(source: Entry, kernel: str) -> Entry | None:
    """pystencils' CUDA kernel as a function of one cell. None if its threads work together.

    __global__ void kernel (double *u)                   __device__ void kernel (
    {                                                       const int64_t ctr_0, double *u)
       const int64_t ctr_0 = 1LL + threadIdx.x;    ==>   {
       if(ctr_0 < 33LL) ...                                 if(ctr_0 < 33LL) ...
    """
    counters, rest = [], []
    for line in kernel.split("\n"):
        declared, indices = _COUNTER.match(line), _THREAD_INDEX.findall(line)
        if declared and indices:
            # The fastest sorts first: threads before blocks, and x before y before z.
            speed = sorted((unit == "block", axis) for unit, axis in indices)
            counters.append((speed, declared[1], declared[2]))
        else:
            rest.append(line)
    counters.sort()
    code = "\n".join(rest)
    opening = _OPENING.search(code)
    if not opening or not 0 < len(counters) <= 3 or _AMONG_THREADS.search(code):
        return None
    names = [name for _, _, name in counters]
    taken = "".join(f"{c_type} {name}, " for _, c_type, name in counters)
    head = f"__device__ __forceinline__ void {opening[1]} ({taken}"
    return {
        "source": source | {"code": code[: opening.start()] + head + code[opening.end() :]},
        "axes": [0 if name == "sparse_idx" else int(name[-1]) for name in names],
        "over_list": "sparse_idx" in names,
    }
