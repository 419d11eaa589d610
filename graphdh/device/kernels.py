"""`RawKernel` and `RawModule`: CUDA C++, compiled for the host behind host.hpp.

A GPU takes whatever bytes it is given for an argument. Here the compiler reports each parameter's
kind and size, and an argument that would be misread is an error.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple
from weakref import ReferenceType, ref

import numpy as np

from graphdh.device.array import DeviceArray, require_current
from graphdh.device.errors import CompileException, CUDADriverError, CUDARuntimeError, Status
from graphdh.device.memory import HOST, Allocation, MemoryPointer, allocation_at
from graphdh.device.missing import Incomplete
from graphdh.device.streams import Stream, get_device_id, queue_of
from graphdh.runtime import libraries

_FOLDER = Path(__file__).parent
_COMMAND = ("g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fno-semantic-interposition", "-w")
# Like NVRTC, it has none of the host's headers. pystencils' would include some for these macros.
_AS_ON_A_GPU = ("-nostdinc", f"-I{_FOLDER / 'include'}", "-U__SSE2__", "-U__ARM_NEON")
_KERNEL_FLAGS = ("-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden")

_LARGEST_GRID = (2**31 - 1, 65_535, 65_535)
_LARGEST_BLOCK = (1024, 1024, 64)
_MOST_THREADS = 1024
_MOST_PARAMETER_BYTES = 4096
_KINDS = {"p": "a pointer", "i": "an integer", "f": "a float", "s": "a struct"}
_EXACT_TYPES = {("i", 8): np.int64, ("f", 8): np.float64, ("p", 8): np.uint64}
"""For the commonest parameters: an argument that needs no further look."""


class _Parameter(NamedTuple):
    kind: str
    """A key of `_KINDS`."""
    size: int


class _Compiled(NamedTuple):
    launch: Callable[..., None]
    parameters: list[_Parameter]
    scheduler: ctypes.c_void_p
    """For a kernel whose threads wait for each other, else null."""


def _built(text: str, command: tuple[str, ...]) -> ctypes.CDLL:
    library = libraries.library(text, command)
    try:
        while (loaded := library.load()) is None:
            libraries.build([library], urgent=True)
            libraries.wait([library], math.inf)
    except libraries.BuildError as error:
        raise CompileException(str(error)) from None
    return loaded


@cache
def _text(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


@cache
def _compiled(code: str, name: str, options: tuple[str, ...], is_c: bool) -> _Compiled:
    understood = (each for each in options if each.startswith(("-I", "-D", "-U")))
    text = f"{_text('host.hpp')}\n#line 1\n{code}\n\nGRAPHDH_ENTRY({name})\n"
    library = _built(text, (*_COMMAND, *_AS_ON_A_GPU, *_KERNEL_FLAGS, *understood))
    if is_c and not hasattr(library, name):
        raise CUDADriverError(Status.cudaErrorSymbolNotFound, f'{name} is not declared extern "C"')
    library.graphdh_parameters.restype = ctypes.POINTER(ctypes.c_int)
    words = library.graphdh_parameters()
    parameters = [_Parameter(chr(words[1 + 2 * n]), words[2 + 2 * n]) for n in range(words[0])]
    if sum(each.size for each in parameters) > _MOST_PARAMETER_BYTES:
        raise CompileException(f"the parameters of {name} take over {_MOST_PARAMETER_BYTES} bytes")
    scheduler = ctypes.c_void_p()
    if library.graphdh_has_barriers():
        run_block = _built(_text("threads.hpp"), _COMMAND).graphdh_run_block
        scheduler = ctypes.cast(run_block, ctypes.c_void_p)
    return _Compiled(library.graphdh_launch, parameters, scheduler)


class RawKernel(Incomplete):
    """It is compiled at its first call."""

    def __init__(
        self, code: str, name: str, options: Sequence[str] = (), backend: str = "nvrtc"
    ) -> None:
        self.code, self.name, self.options, self.backend = code, name, tuple(options), backend
        self._is_c = True

    def compile(self) -> None:
        _compiled(self.code, self.name, self.options, self._is_c)

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Sequence[object],
        *,
        shared_mem: int = 0,
        stream: Stream | None = None,
    ) -> None:
        compiled = _compiled(self.code, self.name, self.options, self._is_c)
        if len(args) < len(compiled.parameters):
            raise TypeError(f"{self.name} takes {len(compiled.parameters)} arguments")
        if not (isinstance(grid, tuple) and isinstance(block, tuple)):
            raise TypeError("a grid and a block are tuples")
        require_current(each for each in args if isinstance(each, DeviceArray))
        queue = queue_of(stream)
        if queue.card.number != get_device_id():
            reason = "the stream is not one of the current device"
            raise CUDADriverError(Status.cudaErrorInvalidResourceHandle, reason)
        packed, used = [], []
        for number, (parameter, given) in enumerate(zip(compiled.parameters, args, strict=False)):
            try:
                packed.append(_packed(given, parameter))
            except TypeError as error:
                raise TypeError(f"argument {number} of {self.name} {error}") from None
            if parameter.kind == "p" and (address := int.from_bytes(packed[-1], sys.byteorder)):
                used.append(_allocation(address, self.name))
        run = partial(compiled.launch, b"".join(packed), _sizes(grid, block), compiled.scheduler)
        # Memory from within a capture returns to that stream's pool, so a graph may go on using it.
        begun = queue.capture.first_allocation if queue.capture else 0
        watched = [ref(each) for each in used if each.serial < begun]
        queue.issue(partial(_run, run, self.name, watched, [each.storage for each in used]))


class RawModule(Incomplete):
    """Each of its kernels is compiled apart, so they share no global variable."""

    def __init__(
        self,
        code: str,
        *,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        name_expressions: Sequence[str] | None = None,
    ) -> None:
        self.code, self.options, self.backend = code, tuple(options), backend
        self.name_expressions = tuple(name_expressions or ())

    def get_function(self, name: str) -> RawKernel:
        kernel = RawKernel(self.code, name, self.options, self.backend)
        kernel._is_c = name not in self.name_expressions
        kernel.compile()
        return kernel


def _run(
    launch: Callable[[], None],
    name: str,
    watched: Sequence[ReferenceType[Allocation]],
    _kept: object,
) -> None:
    if not all(each() for each in watched):
        reason = f"a graph runs {name} on memory that has been freed since the capture"
        raise CUDARuntimeError(Status.cudaErrorIllegalAddress, reason)
    launch()


def _allocation(address: int, name: str) -> Allocation:
    found = allocation_at(address)
    if found is None or found.device_id not in (HOST, get_device_id()):
        reason = f"{name} is given {address:#x}, which is no memory of the current device"
        raise CUDADriverError(Status.cudaErrorIllegalAddress, reason)
    return found


def _packed(given: object, parameter: _Parameter) -> bytes:
    """Its errors go on from "argument n of the kernel"."""
    if type(given) is _EXACT_TYPES.get(parameter) and isinstance(given, np.generic):
        return bytes(given.data)
    if isinstance(given, DeviceArray | MemoryPointer) or given is None:
        pointer = given.data if isinstance(given, DeviceArray) else given
        kind, data = "p", (pointer.ptr if pointer else 0).to_bytes(8, sys.byteorder)
    elif isinstance(given, int | float | complex | np.generic | np.ndarray):
        value = np.asarray(given)
        if value.size != 1:
            raise TypeError("is a host array: pass a cupy.ndarray")
        kind = {"b": "i", "i": "i", "u": "i", "f": "f"}.get(value.dtype.kind, "s")
        data = value.tobytes()
    else:
        raise TypeError(f"is a {type(given).__name__}, which no kernel takes")
    # A GPU reads the low bytes of a wider integer, and takes an integer for an address.
    is_integer = kind == "i" and parameter.kind in "ip" and len(data) >= parameter.size
    if not (is_integer or (parameter.kind in (kind, "s") and len(data) == parameter.size)):
        raise TypeError(
            f"is {_KINDS[kind]} of {len(data)} bytes, which a GPU would read as "
            f"{_KINDS[parameter.kind]} of {parameter.size} bytes"
        )
    return data[: parameter.size]


@lru_cache(maxsize=256)
def _sizes(grid: tuple[int, ...], block: tuple[int, ...]) -> ctypes.Array[ctypes.c_uint]:
    """Three of each. CuPy takes a 0 for a 1."""
    sizes = [max(size, 1) for given in (grid, block) for size in (*given, 1, 1)[:3]]
    pairs = zip(sizes, _LARGEST_GRID + _LARGEST_BLOCK, strict=True)
    if any(size > most for size, most in pairs) or math.prod(sizes[3:]) > _MOST_THREADS:
        reason = f"no GPU launches a grid of {grid} blocks of {block} threads"
        raise CUDADriverError(Status.cudaErrorInvalidValue, reason)
    return (ctypes.c_uint * 6)(*sizes)
