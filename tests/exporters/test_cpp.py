import ctypes
import runpy
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support import formulas
from support.command import WORKLOADS
from support.flow import lattice_program, needs_flow, tensor_program
from support.loops import World, star, weighted_sum
from support.simulations import diffusion

import graphdh
from graphdh.exporters.cpp import export
from graphdh.ir.column import Column
from graphdh.ir.errors import GraphdhError
from graphdh.ir.kernel import Parameter, Role
from graphdh.ir.ops import Effect, HostCall, Loop, Site, View
from graphdh.ir.region import Region

NASTY = ('u"\n#error <b>{}\\', "*/ вода ??/")


class Array(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "side", "dtype")),
        *((name, ctypes.c_int64) for name in ("bytes", "rank")),
        *((name, ctypes.c_int64 * 8) for name in ("shape", "strides")),
    )


class Compiled:
    def __init__(self, path):
        flags = ["-std=c++17", "-O1", "-fopenmp", "-Wall", "-Werror", "-shared", "-fPIC"]
        subprocess.run(["g++", *flags, path, "-o", path.with_suffix(".so")], check=True)
        self.library = ctypes.CDLL(str(path.with_suffix(".so")))
        describe = self.library.graphdh_describe
        describe.restype, self.described = ctypes.POINTER(Array), []
        while each := describe(ctypes.c_int64(len(self.described))):
            self.described.append(each.contents)

    def run(self, arrays, iterations, threads):
        """Takes and gives the arrays by name."""
        names = [each.name.decode() for each in self.described]
        for name, each in zip(names, self.described, strict=True):
            assert (tuple(each.strides[: each.rank]), each.bytes) == (
                arrays[name].strides,
                arrays[name].nbytes,
            )
        at = {arrays[name].ctypes.data: arrays[name] for name in names}
        pointers = (ctypes.c_void_p * len(at))(*at)
        self.library.graphdh_run(pointers, ctypes.c_int64(iterations), ctypes.c_int64(threads))
        return {name: at[pointer] for name, pointer in zip(names, pointers, strict=True)}


def heat(u="u", v="v", a=1.0, shape=(6, 9)):
    world = World(shape).add(u, v)
    launch = world.launch(weighted_sum(star(2)), {"a": a}, u=u, v=v)
    launch = replace(launch, kernel=replace(launch.kernel, name=u), site=Site(u, 1, v))
    world.kernels[launch.kernel] = weighted_sum(star(2))
    return world, (world.exchange(u), launch, world.swap(u, v))


def written(tmp_path, program):
    (tmp_path / "loop.cpp").write_text(export(program), encoding="utf-8")
    return tmp_path / "loop.cpp"


def test_any_count_gives_stocks_result_and_names_stay_text(tmp_path):
    world, step = heat(*NASTY, shape=(90, 99))
    loop = Compiled(written(tmp_path, replace(world.program(Loop(50, step)), title=NASTY[0])))
    assert loop.library.graphdh_set_scalar(b"a", ctypes.c_double(0.9)) == 1
    step = (step[0], replace(step[1], scalars=(("a", 0.9),)), step[2])
    for count in (0, 1, 2, 7, 8, 9, 40, 41):
        stock = list(world.stock(Loop(count, step) if count else step[2]).values())
        arrays = {name: world.arrays[world.buffers[name]].copy(order="K") for name in NASTY}
        result = loop.run(arrays, count, threads=2)
        np.testing.assert_allclose([result[n] for n in NASTY], stock[:: (-1) ** count], rtol=1e-12)


def test_recorded_scalars_and_fills_go_on_from_call_to_call(tmp_path):
    world, step = heat(a=Column(np.linspace(0.9, 1.1, 25).tobytes()))
    step = (world.fill("u", Region.box(range(1), range(2, 4), range(3, 4)), -0.5), *step)
    stock = list(world.stock(Loop(30, step)).values())
    loop = Compiled(written(tmp_path, world.program(Loop(25, step))))
    arrays = {name: world.arrays[buffer] for name, buffer in world.buffers.items()}
    result = loop.run(loop.run(arrays, 13, threads=1), 17, threads=1)
    np.testing.assert_allclose([result["u"], result["v"]], stock, rtol=1e-12)


def test_a_saved_trace_with_boundaries_runs_as_stock_does(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(WORKLOADS)
    monkeypatch.setattr("sys.argv", ["channel.py", "--steps", "20"])
    with graphdh.trace() as trace:
        script = runpy.run_path(str(WORKLOADS / "channel.py"))
    trace.graph().export(tmp_path / "run.json")
    graphdh.load(tmp_path / "run.json").export(tmp_path / "loop.cpp")
    (tmp_path / "main.c").write_text('#define GRAPHDH_INTERFACE_ONLY\n#include "loop.cpp"\n')
    subprocess.run(["gcc", "-fsyntax-only", tmp_path / "main.c"], check=True)

    stock = script["dh"].cpu_arrays
    arrays = {name: stock[name].copy(order="K") for name in ("src", "dst", "velocity")}
    result = Compiled(tmp_path / "loop.cpp").run(arrays, 37, threads=2)
    script["advance"](37)
    for name in arrays:
        np.testing.assert_allclose(result[name], stock[name], rtol=0, atol=1e-17)
    assert result["velocity"].max() > 1e-5


@needs_flow
@pytest.mark.parametrize("program", [tensor_program, lattice_program])
def test_a_loop_on_the_fields_of_a_patch_runs_as_stock_does(program, tmp_path):
    world, loop = program(seed=3)
    loop = Loop(12, loop.body)  # After an even number of swaps, each name has its own array.
    stock, compiled = world.stock(loop), Compiled(written(tmp_path, world.program(loop)))
    compiled.run({b.array: array for b, array in world.arrays.items()}, loop.count, threads=2)
    world.assert_holds(stock)


def test_functions_random_numbers_and_reductions_stand_alone_on_the_narrowest_vectors(tmp_path):
    world = World((19, 5)).add("u", "v", "w")
    names = ("functions", "selects and coordinates", "flags and precisions", "shared functions")
    calls = [formulas.launch(world, name) for name in (*names, "random numbers", "branches")]
    # Each result is kept, in the next kernel's input.
    mix = world.launch(weighted_sum(star(2)), {"a": 0.1}, u="v", v="u")
    loop = Loop(2, tuple(op for call in calls for op in (call, mix)))
    stock, compiled = world.stock(loop), Compiled(written(tmp_path, world.program(loop)))
    compiled.run({b.array: array for b, array in world.arrays.items()}, loop.count, threads=2)
    world.assert_holds(stock)


def test_each_op_stands_under_its_line_and_host_reads_are_left_out():
    world, step = heat()
    read = HostCall("max", (Effect.exact(world.name("u"), world.buffers["u"].inner),))
    text = export(world.program(Loop(9, (*step, read))))
    assert "// kernel u @u~" in text
    assert "script.py:2\n" in text
    assert "// max" not in text


def test_what_cannot_stand_alone_is_refused_with_its_cause():
    world, (exchange, launch, swap) = heat()

    def with_source(**changes):
        source = replace(launch.kernel.host_source, **changes)
        return Loop(9, (replace(launch, kernel=replace(launch.kernel, host_source=source)),))

    stray = Parameter(Role.STOP, "", -7)
    view = View(world.name("u"), world.buffers["u"].cells, site=Site("script.py", 7))
    pinned = launch.rebound(lambda name: world.buffers[name.array])
    for loop, cause in [
        (launch, "no loop"),
        (Loop(9, (exchange,)), "no loop"),
        (Loop(9, (launch, view)), "needs Python .* script.py:7"),
        (Loop(9, (pinned, swap)), "bound to its first buffer"),
        (with_source(headers=('"pystencils_runtime/half.h"',)), "needs pystencils' header"),
        (with_source(headers=("<a>\nint x;",)), "no header"),
        (with_source(parameters=(*launch.kernel.host_source.parameters, stray)), "do not fit"),
        (with_source(function="f(); g"), "function is called"),
    ]:
        with pytest.raises(GraphdhError, match=cause):
            export(world.program(loop))


def on_bare_arrays(a, b, steps, between=lambda array: None):
    for _ in range(steps):
        between(a)
        diffusion()(u=a, v=b, rate=0.1)
        a, b = b, a


def test_a_loop_on_bare_arrays_stands_alone_unless_the_script_writes_them_in_it(tmp_path):
    a, b = (np.asfortranarray(np.random.default_rng(seed).random((9, 7))) for seed in (0, 1))
    with graphdh.trace(check=True) as trace:
        diffusion()(u=a, v=b, rate=0.1)
        a[3, 3] = 5.0  # set-up, between a first call and the loop
        start = {"a": a.copy("K"), "b": b.copy("K")}
        on_bare_arrays(a, b, 20)
    ended = Compiled(written(tmp_path, trace.graph().program)).run(start, 10, threads=1)
    np.testing.assert_allclose([ended["a"], ended["b"]], [a, b], rtol=1e-12)

    for options, between in (({"check": True}, lambda array: array.fill(1)), ({}, len)):
        with graphdh.trace(**options) as trace:
            on_bare_arrays(a, b, 20, between)
        with pytest.raises(GraphdhError, match="needs Python"):
            export(trace.graph().program)
