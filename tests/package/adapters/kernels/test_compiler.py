"""Each kernel is built again with the compiler and flags that really built it."""

import ctypes
import gc
import shlex
import subprocess
import sys
from functools import cache

import numpy as np
import pystencils as ps
import pytest
from pystencils.jit import CpuJit, JitBase, KernelWrapper
from pystencils.jit.cpu import GccInfo
from support.devices import hooked
from support.kernels import compensated_sum

import graphdh
from graphdh.adapters.kernels.compiler import compiler_of
from graphdh.ir.errors import GraphdhError
from graphdh.runtime import libraries

STEPS = 1000


@cache
def jit(optlevel="2", *extra):
    return CpuJit(GccInfo(optlevel=optlevel, extra_cxxflags=list(extra)))


def summation(**config):
    return ps.create_kernel(compensated_sum(*ps.fields("total, lost: [2D]")), **config)


def summed(*compile_each):
    """Whether each kernel of one loop keeps its compensation, and the trace."""
    with graphdh.trace(fast=True, compile="always") as trace:
        dh = ps.create_data_handling((16, 16))
        kernels = []
        for number, compile in enumerate(compile_each):
            fields = [*dh.add_arrays(f"total{number}, lost{number}")]
            dh.fill(fields[0].name, 1.0, ghost_layers=True)
            dh.fill(fields[1].name, 0.0, ghost_layers=True)
            kernels.append(compile(compensated_sum(*fields)))
        for _ in range(STEPS):
            for kernel in kernels:
                dh.run_kernel(kernel, tiny=1e-17)
        kept = [dh.min(f"total{number}") > 1 for number in range(len(kernels))]
    return kept, trace


def strictly(update):
    return jit().compile(ps.create_kernel(update))


def by_default(update):
    return ps.create_kernel(update).compile()


@cache
def mixed():
    return summed(strictly, by_default)


def test_two_kernels_of_one_native_loop_each_keep_their_flags():
    kept, trace = mixed()
    assert kept == [True, False]
    assert trace.graph().report()["executed"]["native_kernel_calls"] == 2 * STEPS


def test_one_kernel_that_is_compiled_twice_has_two_commands():
    with hooked():
        kernel = summation(jit=jit("1", "-fwrapv"))
        own, other = (compiler_of(w).command for w in (kernel.compile(), jit().compile(kernel)))
    assert {"-O1", "-fwrapv"} <= set(own)
    assert {"-O2", "-fwrapv"} & set(other) == {"-O2"}
    assert not any(flag.startswith("-I") for flag in own)


def test_before_the_trace_the_flags_are_proven_from_the_librarys_name_or_else_unknown():
    assert "-O2" in compiler_of(jit().compile(summation())).command
    assert "-fwrapv" in compiler_of(summation(jit=jit("1", "-fwrapv")).compile()).command
    assert compiler_of(jit("1", "-fwrapv").compile(summation())).command == ()


def test_a_jit_that_runs_a_command_of_its_own_is_never_taken_for_its_base_class():
    class Careful(CpuJit):
        def _compile_extension_module(self, *files):
            super()._compile_extension_module(*files)

    assert compiler_of(Careful(GccInfo(optlevel="2")).compile(summation())).command == ()
    with hooked():
        assert compiler_of(Careful(GccInfo(optlevel="2")).compile(summation())).command == ()
    del Careful
    gc.collect()  # Or no later test could prove the flags of a kernel.


def test_a_kernel_of_an_unknown_jit_stays_on_stock_and_the_fallback_says_why(tmp_path):
    class Own(JitBase):
        def compile(self, kernel):
            return KernelWrapper(kernel, jit().compile(kernel)._invocable)

    kept, trace = summed(lambda update: Own().compile(ps.create_kernel(update)))
    assert kept == [True]
    assert trace.graph().report()["executed"]["native_kernel_calls"] == 0
    assert "flags that built kernel" in str(trace.graph().report()["fallbacks"])
    with pytest.raises(GraphdhError, match="flags that built kernel"):
        trace.graph().export(tmp_path / "loop.cpp")


@pytest.mark.parametrize("later_flags", [[], ["-Ofast"]])
def test_an_exported_file_gives_each_kernel_its_flags_under_any_command(tmp_path, later_flags):
    mixed()[1].graph().export(tmp_path / "this_file.cpp")
    command = shlex.split((tmp_path / "this_file.cpp").read_text().splitlines()[3].lstrip("/ "))
    assert "-O2" in command
    subprocess.run([*command, *later_flags, "-fPIC", "-Wall", "-Werror"], cwd=tmp_path, check=True)
    subprocess.run(
        ["g++", "-shared", "-fopenmp", "this_file.o", "-o", "a.so"], cwd=tmp_path, check=True
    )
    library = ctypes.CDLL(str(tmp_path / "a.so"))
    library.graphdh_describe.restype = ctypes.POINTER(ctypes.c_char_p)
    names = [library.graphdh_describe(ctypes.c_int64(n))[0].decode() for n in range(4)]
    arrays = {name: np.full((18, 18), float("total" in name)) for name in names}
    pointers = (ctypes.c_void_p * 4)(*(array.ctypes.data for array in arrays.values()))
    library.graphdh_run(pointers, ctypes.c_int64(STEPS), ctypes.c_int64(1))
    assert [arrays[f"total{n}"][5, 5] > 1 for n in range(2)] == [True, False]


def test_loading_a_fast_math_library_leaves_tiny_numbers_alone():
    process, before = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    process.fegetenv(before)
    process.fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV: stock's kernels may have left it otherwise
    try:
        library = libraries.library("int tiny_numbers;", ("g++", "-Ofast", "-shared", "-fPIC"))
        libraries.build([library], urgent=True)
        libraries.wait([library], 60)
        assert library.load()
        assert sys.float_info.min / 2 > 0
    finally:
        process.fesetenv(before)
