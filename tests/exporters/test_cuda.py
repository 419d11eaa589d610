"""Exported files are compared with stock: on a GPU if there is one, and on a stand-in for CUDA."""

import ctypes
import json
import shutil
import subprocess
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from lbmpy import LBMConfig, LBStencil, Stencil
from lbmpy.scenarios import create_lid_driven_cavity
from pystencils.sympyextensions.random import Philox
from pystencils.timeloop import TimeLoop
from support import sketches
from support.flow import needs_flow, patch_of, storing
from support.simulations import diffusion
from support.timetables import predecessors

import graphdh
from graphdh.codegen.cuda.file import CudaFile
from graphdh.device import DeviceArray
from graphdh.exporters import cpp, cuda
from graphdh.ir import trace_file
from graphdh.ir.errors import GraphdhError
from graphdh.ir.ops import Launch, Loop, Site
from graphdh.ir.program import Program
from graphdh.ir.schedule import Engine

STAND_IN = Path(__file__).parents[1] / "support" / "cuda"
TRACES = Path(__file__).parents[1] / "ir" / "traces"
NO_ERROR = 'extern "C" const char *graphdh_error() { return nullptr; }'
CUDA = ps.Target.CUDA
AWKWARD = 'u "*/\\ 温度\n#error \\'
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def randomise(dh):
    for seed, array in enumerate(dh.cpu_arrays.values()):
        array[...] = np.random.default_rng(seed).random(array.shape)
    dh.all_to_gpu()


def coupled():
    """A grid large enough to be split, beside a small one that the host works on."""
    dh = ps.create_data_handling((1200, 1000), (True, False), default_target=CUDA)
    small = ps.create_data_handling((4, 3), True, default_target=CUDA)
    u, v, source = dh.add_array("u"), dh.add_array("v"), small.add_array("source")
    small.add_array("marks", dtype=np.float32)
    dt = sp.Symbol("dt")
    flux = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u.center
    step = ps.create_kernel(ps.Assignment(v.center, u.center + dt * flux), target=CUDA).compile()
    decay = ps.create_kernel(ps.Assignment(source.center, source.center * (1 - dt))).compile()
    exchange = dh.synchronization_function(["u"])
    exchange_on_host = small.synchronization_function(["source"], target=ps.Target.CPU)
    randomise(dh)
    randomise(small)

    def advance():
        for n in range(13):
            small.run_kernel(decay, dt=0.01 * n)
            exchange_on_host()
            small.to_gpu("source")
            small.fill("marks", 0.5 + n)
            exchange()
            dh.run_kernel(step, dt=0.1 + 0.01 * n)
            dh.swap("u", "v")

    return [dh, small], advance, 13


def cavity():
    """lbmpy's own time loop, with index lists."""
    method = LBMConfig(stencil=LBStencil(Stencil.D2Q9), relaxation_rate=1.6)
    config = ps.CreateKernelConfig(target=CUDA)
    flow = create_lid_driven_cavity((20, 14), lid_velocity=0.05, lbm_config=method, config=config)
    flow.run(2)
    return [flow.data_handling], lambda: flow.run(18), 9


def box():
    """Three axes in C order, two ghost layers, single precision, and every other cell."""
    dh = ps.create_data_handling(
        (5, 6, 7), (True, False, True), "numpy", default_target=CUDA, default_ghost_layers=2
    )
    u, v = (dh.add_array(name, 2, dtype=np.float32) for name in "uv")
    config = ps.CreateKernelConfig(target=CUDA, iteration_slice=ps.make_slice[2:-2:2, 3, 2:-2])
    config.gpu.indexing_scheme = "blockwise4d"
    update = [
        ps.Assignment(v(0), u[2, 0, -1](1) + 1),
        ps.Assignment(v(1), u[-2, 0, 2](0) - u[0, 1, 0](0)),
    ]
    step, exchange = ps.create_kernel(update, config).compile(), dh.synchronization_function(["u"])
    randomise(dh)

    def advance():
        for _ in range(11):
            exchange()
            dh.run_kernel(step)
            dh.swap("u", "v")

    return [dh], advance, 11


def patch():
    """Fields with different ghost layers, a periodic copy, a wall, and counters as values."""
    box = patch_of(7, 5)
    u, v = (ps.grids.TensorField(name, box.cells, ghost_layers=1) for name in "uv")
    heat = ps.grids.TensorField("heat", box.cells)
    place = ps.tcast(ps.DEFAULTS.spatial_counters[1], "float64")
    on = partial(storing, target=CUDA)
    operators = [
        on((u[-1, 0](), u[6, 0]()), (u[7, 0](), u()), ispace=box.cells[0:1, :]),
        on((u[0, 1](), 1 - u()), ispace=box.cells[:, -1:]),
        on((v(), (u[-1, 0]() + u[1, 0]() + u[0, 1]() + place * heat()) / 4)),
    ]
    data = ps.grids.PatchData(box, fields=[u, v, heat], target=CUDA)
    for seed, field in enumerate((u, v, heat)):
        data[field].set(np.random.default_rng(seed).random(data[field].shape))

    def advance():
        for _ in range(11):
            for operator in operators:
                operator(data)
            data.swap(u, v)

    class Arrays:
        cpu_arrays = property(lambda _: {})
        gpu_arrays = property(lambda _: {field.name: data[field] for field in (u, v, heat)})

    return [Arrays()], advance, 11


@dataclass
class Recording:
    program: Program
    iterations: int
    before: dict
    after: dict


def changed(node, change):
    if isinstance(node, Loop | Program):
        return replace(node, body=tuple(changed(each, change) for each in node.body))
    return change(node) if isinstance(node, Launch) else node


def awkwardly_named(launch):
    kernel = replace(launch.kernel, name=launch.kernel.name + AWKWARD)
    return replace(launch, kernel=kernel, site=Site(AWKWARD, 1, AWKWARD))


@cache
def recording(scenario):
    def arrays():
        found = {}
        for dh in handlings:
            found |= {(name, "host"): np.array(array) for name, array in dh.cpu_arrays.items()}
            found |= {(name, "device"): array.get() for name, array in dh.gpu_arrays.items()}
        return found

    with graphdh.trace(simulate_gpu=True) as trace:
        handlings, advance, iterations = scenario()
        before = arrays()
        advance()
        after = arrays()
    saved = trace_file.decode(trace_file.encode(trace.graph().program))
    return Recording(
        changed(replace(saved, title=AWKWARD), awkwardly_named), iterations, before, after
    )


class Described(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "side", "dtype")),
        *((name, ctypes.c_int64) for name in ("bytes", "rank")),
        *((name, ctypes.c_int64 * 8) for name in ("shape", "strides")),
    )


def load(folder, text, command):
    (folder / "loop.cu").write_text(text, encoding="utf-8")
    subprocess.run([*command, "-std=c++17", "-shared", "-o", "loop.so"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "loop.so"))
    library.graphdh_describe.restype = ctypes.POINTER(Described)
    library.graphdh_error.restype = ctypes.c_char_p
    return library


def on_cpu(folder, text):
    strict = ("-Wall", "-Wextra", "-Wno-unused-variable", "-Werror", "-fno-gnu-unique")
    paths = ("-I.", f"-I{STAND_IN}", STAND_IN / "on_cpu.cpp")
    library = load(folder, text, ["g++", "-fPIC", *strict, *paths])
    library.graphs_built.restype = ctypes.c_char_p
    return library


def with_nvcc(folder, text):
    return load(folder, text, ["nvcc", "-Xcompiler", "-fPIC", "-Werror", "all-warnings", "loop.cu"])


def run(library, before, *counts):
    """The arrays by name and side, after a call for each count."""
    arrays = {}
    while described := library.graphdh_describe(ctypes.c_int64(len(arrays))):
        it = described.contents
        key, memory = (it.name.decode(), it.side.decode()), bytearray(it.bytes)
        layout = {"buffer": memory, "strides": it.strides[: it.rank]}
        arrays[key] = np.ndarray(it.shape[: it.rank], it.dtype.decode(), **layout)
        arrays[key][...] = before[key]
    by_address = {array.ctypes.data: array for array in arrays.values()}
    pointers = (ctypes.c_void_p * len(arrays))(*by_address)
    for count in counts:
        library.graphdh_run(pointers, ctypes.c_int64(count), ctypes.c_int64(0))
    return dict(zip(arrays, map(by_address.get, pointers), strict=True))


def assert_equals_stock(library, recorded, *counts):
    arrays = run(library, recorded.before, *counts)
    assert library.graphdh_error() is None
    assert any(not np.array_equal(array, recorded.before[key]) for key, array in arrays.items())
    for key, array in arrays.items():
        np.testing.assert_allclose(array, recorded.after[key], rtol=0, atol=1e-12, err_msg=str(key))


SCENARIOS = pytest.mark.parametrize(
    "scenario", [coupled, cavity, box, pytest.param(patch, marks=needs_flow)]
)


@SCENARIOS
def test_the_graphs_are_the_schedules_and_compute_what_stock_does(scenario, tmp_path):
    recorded = recording(scenario)
    file = CudaFile(recorded.program)
    library = on_cpu(tmp_path, "\n".join(file.parts()))
    # Enough iterations for the optimised loop, and a few for the loop as recorded.
    assert_equals_stock(library, recorded, 3, recorded.iterations - 3)
    assert library.allocations_left() == 0

    def listed(table):
        kinds = {Engine.STREAM: "kernel", Engine.HOST: "host"}
        return "".join(
            " ".join([kinds.get(each.lane.engine, "copy"), *map(str, sorted(before))]) + ","
            for each, before in zip(table.placements, predecessors(table), strict=True)
        )

    assert set(library.graphs_built().decode().splitlines()) == set(map(listed, file.schedules))


def test_the_large_case_has_split_kernels_on_two_streams_beside_the_host():
    placed = [p for t in CudaFile(recording(coupled).program).schedules for p in t.placements]
    assert {str(each.lane) for each in placed} == {"host", "upload", "stream 0", "stream 1"}
    assert {each.part for each in placed} == {None, "interior", "rim"}


def test_without_its_edges_a_graph_computes_something_else(tmp_path):
    recorded = recording(box)
    text = cuda.export(recorded.program).replace("after.size()", "0")
    with pytest.raises(AssertionError, match="Not equal"):
        assert_equals_stock(on_cpu(tmp_path, text), recorded, recorded.iterations)


def has_gpu():
    command = shutil.which("nvidia-smi")
    return bool(command) and b"GPU" in subprocess.run([command, "-L"], capture_output=True).stdout


@needs_nvcc
@pytest.mark.parametrize("scenario", [coupled, cavity])
def test_nvcc_builds_it_without_a_warning_and_a_missing_gpu_is_reported(scenario, tmp_path):
    recorded = recording(scenario)
    library = with_nvcc(tmp_path, cuda.export(recorded.program))
    run(library, recorded.before, 1)
    assert (library.graphdh_error() is None) == has_gpu()


@pytest.mark.gpu
@needs_nvcc
@pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
@SCENARIOS
def test_on_a_gpu_it_computes_what_stock_does(scenario, tmp_path):
    recorded = recording(scenario)
    library = with_nvcc(tmp_path, cuda.export(recorded.program))
    assert_equals_stock(library, recorded, 3, recorded.iterations - 3)


def test_a_trace_without_a_gpu_kernel_is_refused():
    with pytest.raises(GraphdhError, match=r"calls no GPU kernel.*export it as \.cpp"):
        cuda.export(sketches.heat())


def test_a_kernel_whose_cells_are_unknown_is_refused():
    with pytest.raises(GraphdhError, match="does not say which cells"):
        cuda.export(changed(recording(box).program, lambda launch: replace(launch, space=None)))


def looped(update, **options):
    with graphdh.trace(simulate_gpu=True) as trace:
        dh = ps.create_data_handling((5, 4), default_target=CUDA)
        u, total = dh.add_array("u"), dh.add_array("sums")
        kernel = ps.create_kernel(update(u), target=CUDA, ghost_layers=1, **options).compile()
        randomise(dh)
        before = {(name, "device"): array.get() for name, array in dh.gpu_arrays.items()}
        loop = TimeLoop(steps=1)
        loop.add_call(kernel, {"u": dh.gpu_arrays["u"], "total": dh.gpu_arrays[total.name][:, 0]})
        loop.run(6)
        after = {(name, "device"): array.get() for name, array in dh.gpu_arrays.items()}
    return Recording(trace.graph().program, 6, before, after)


@pytest.mark.parametrize("reduction", [ps.AddReductionAssignment, ps.MaxReductionAssignment])
def test_a_reduction_over_the_cells_is_handed_in_atomically(reduction, tmp_path):
    total = ps.TypedSymbol("total", "float64")
    recorded = looped(lambda u: reduction(total, 1 + sp.sin(u[1, 0])))
    assert_equals_stock(on_cpu(tmp_path, cuda.export(recorded.program)), recorded, 6)


def with_random_numbers(u):
    numbers, draw = Philox("rng", "float64", 2).get_random_vector(1)
    return [draw, ps.Assignment(u.center, numbers[0])]


def test_random_numbers_are_those_of_pystencils(tmp_path):
    recorded = looped(with_random_numbers)
    assert_equals_stock(on_cpu(tmp_path, cuda.export(recorded.program)), recorded, 6)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("r = __shfl_xor_sync(0xffffffff, r, 1u);", "a cell of its own"),
        ("pystencils::runtime::philox();", "needs pystencils' header"),
    ],
)
def test_the_text_of_format_1_is_refused_if_it_cannot_be_launched_for_certain(line, reason):
    document = json.loads((TRACES / "version-1.json").read_bytes())
    source = document["kernels"][1]["source"]
    source["code"] = source["code"].removesuffix("}") + line + "\n}"
    with pytest.raises(GraphdhError, match=reason):
        cuda.export(trace_file.decode(json.dumps(document).encode()))


@pytest.mark.parametrize("export", [cpp.export, cuda.export], ids=["cpp", "cuda"])
def test_the_text_of_format_1_computes_what_the_bodies_of_format_2_do(export, tmp_path):
    start = np.random.default_rng(0).random((8, 6))
    before = {(name, side): start for name in "uv" for side in ("host", "device")}
    results = []
    for version in "12":
        (folder := tmp_path / version).mkdir()
        text = export(trace_file.load(TRACES / f"version-{version}.json"))
        if export is cuda.export:
            library = on_cpu(folder, text)
        else:
            library = load(folder, text + NO_ERROR, ["g++", "-fPIC", "-xc++", "loop.cu"])
        results.append(run(library, before, 5)["u", "device"])
    assert (results[0] != start).any()
    np.testing.assert_allclose(*results, rtol=1e-14)


def test_a_trace_from_a_real_gpu_needs_no_code_for_the_host():
    program = recording(cavity).program
    bare = changed(program, lambda it: replace(it, kernel=replace(it.kernel, host_source=None)))
    assert cuda.export(bare) == cuda.export(program)


def test_a_loop_on_bare_device_arrays_computes_what_the_script_did(tmp_path):
    a, b = (DeviceArray(np.random.default_rng(seed).random((7, 9)).T) for seed in (0, 1))
    before = {("a", "device"): a.get(), ("b", "device"): b.get()}
    with graphdh.trace(check=True, simulate_gpu=True) as trace:
        for _ in range(20):
            diffusion(side=ps.Target.CUDA)(u=a, v=b, rate=0.1)
            a, b = b, a
    after = run(on_cpu(tmp_path, cuda.export(trace.graph().program)), before, 10)
    np.testing.assert_allclose([after[key] for key in before], [a.get(), b.get()], rtol=1e-12)
