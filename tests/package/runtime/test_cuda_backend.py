"""The `cuda` back end, on the simulated device and on a GPU. NVRTC sees every kernel: see `gpu`."""

import gc
import runpy
import sys
import warnings
import weakref
from contextlib import contextmanager

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from pystencils.boundaries import BoundaryHandling, Dirichlet, Neumann
from pystencils.timeloop import TimeLoop
from support import gpu_programs
from support.command import WORKLOADS
from support.devices import gpu  # noqa: F401
from support.flow import needs_flow
from support.simulations import Counting, GpuCounting, executed, fallbacks
from support.spies import spying

import graphdh
from graphdh.codegen.cuda import units
from graphdh.codegen.cuda.grids import grid_for_box
from graphdh.device.cuda import MemoryPool, Stream
from graphdh.device.work import CARDS
from graphdh.recording.watching.watcher import WATCHER
from graphdh.runtime.backends.cuda import self_check
from graphdh.runtime.backends.cuda.graphs import Launcher

# ruff: noqa: F811
GPU = ps.Target.GPU


@pytest.fixture
def unchecked(monkeypatch):
    """No code has passed its check yet."""
    passed = set()
    monkeypatch.setattr(self_check, "has_passed", lambda _, kernels: tuple(kernels) in passed)
    monkeypatch.setattr(self_check, "note_passed", lambda _, kernels: passed.add(tuple(kernels)))
    return passed


@contextmanager
def graphs():
    """Gives a list that gets the launches of each round, for each graph that is captured."""
    found, capture = [], Launcher._captured
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Launcher, "_captured", lambda it: found.append(it._rounds[0]) or capture(it))
        yield found


def adding_one():
    u, v = ps.fields("u, v: double[2D]")
    return ps.create_kernel(ps.Assignment(v.center, u.center + 1), target=GPU).compile()


def strategies(trace):
    return {strategy for *_, strategy in trace._snapshot().replay.native}


def test_a_lattice_takes_less_than_one_launch_a_step_and_gives_stocks_result(
    gpu, tmp_path, monkeypatch
):
    def final_state():
        monkeypatch.setattr(
            sys, "argv", ["gpu_shear", "--steps=101", f"--out={tmp_path}/state.npy"]
        )
        runpy.run_path(str(WORKLOADS / "gpu_shear.py"), run_name="__main__")
        return np.load(tmp_path / "state.npy")

    monkeypatch.syspath_prepend(WORKLOADS)
    with gpu.trace() as trace:
        plain = final_state()
    assert executed(trace)["device_launches"] >= 27 * 101
    with gpu.fast(strict=True) as trace:
        np.testing.assert_allclose(final_state(), plain, rtol=0, atol=1e-10)
    ran = executed(trace)
    assert ran["native_kernel_calls"] >= 0.9 * ran["kernel_calls"] and ran["device_launches"] < 101


@pytest.mark.parametrize("seed", range(7))
def test_a_random_script_agrees_with_stock(gpu, seed):
    given = seed, gpu.cupy, gpu.simulated
    with gpu.fast() as trace:
        ours = gpu_programs.run(*given, walls=seed < 2)
    with gpu.stock():
        stock = gpu_programs.run(*given, walls=seed < 2)
    for mine, expected in zip(ours, stock, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=0, atol=1e-10)
    assert executed(trace)["native_kernel_calls"] > 0
    assert all("runs on the host" in reason for reason in fallbacks(trace))


@pytest.mark.parametrize(
    "options", [{}, {"fast": True}, {"fast": True, "compile": "always"}], ids=str
)
def test_device_launches_are_those_that_the_device_got(options, monkeypatch):
    monkeypatch.setattr(self_check, "has_passed", lambda *_: True)
    with graphdh.trace(simulate_gpu=True, **options) as trace:
        grid = GpuCounting()
        before = executed(trace)["device_launches"] - CARDS[0].launches
        for steps in (3, 70, 9, 9, 9):
            grid.run(steps)
            grid.count()
    assert executed(trace)["device_launches"] - CARDS[0].launches == before


def test_new_scalars_and_counts_need_no_new_capture(gpu):
    def advance(gains):
        for gain in gains:
            grid.run(1, gain=float(gain))
        return grid.count()

    with gpu.fast(strict=True):
        grid = GpuCounting()
        advance(range(100, 200))
        with graphs() as first:
            expected = advance(np.arange(126) / 2)
        with graphs() as later:
            for gains in (np.ones(54), np.arange(150), np.full(126, 0.25)):
                expected += gains.sum()
                assert advance(gains) == expected
    assert len(first) <= 3 and not later


class Walled(GpuCounting):
    def __init__(self):
        super().__init__()
        stencil = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)]
        self.walls = BoundaryHandling(self.dh, "u", stencil, target=GPU)
        self.hot, self.insulated = Dirichlet(1.0), Neumann()

    def advance(self, position):
        self.walls.set_boundary("domain", ps.make_slice[:, :], ghost_layers=False)
        self.walls.set_boundary(self.hot, ps.make_slice[2:4, position : position + 1])
        self.walls.set_boundary(self.insulated, ps.make_slice[7:9, position : position + 1])
        for _ in range(40):
            self.walls()
            self.exchange()
            self.dh.run_kernel(self.kernel, gain=1.0)
            self.dh.swap("u", "v")
        return self.dh.gpu_arrays["u"].get()


def test_boundaries_share_a_launch_and_move_without_a_new_capture(gpu):
    with gpu.trace():
        grid = Walled()
        expected = [grid.advance(position) for position in (3, 4, 5, 4)]
    with gpu.fast(strict=True):
        grid = Walled()
        with graphs() as first:
            found = [grid.advance(3), grid.advance(4)]
        with graphs() as later:
            found += [grid.advance(5), grid.advance(4)]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
    assert {len(launches) for launches in first} >= {2 * 3} and not later


def test_the_exchanges_of_two_grids_are_one_kernel_and_their_kernels_overlap(gpu):
    with gpu.fast(strict=True) as trace, graphs() as captured:
        grids = GpuCounting(), GpuCounting()
        for step in range(60):
            for grid in grids:
                grid.exchange()
            for gain, grid in zip((1.0, float(step)), grids, strict=True):
                grid.dh.run_kernel(grid.kernel, gain=gain)
                grid.dh.swap("u", "v")
        assert [grid.count() for grid in grids] == [60, sum(range(60))]
    assert len(captured[0]) == 2 * 3 and strategies(trace) == {
        "on the GPU, as CUDA graphs, on 2 streams"
    }


@pytest.mark.parametrize("how", ["capture", "time loop", "bound time loop"])
def test_a_captured_body_runs_as_a_graph(gpu, how):
    with gpu.fast(strict=True) as trace:
        grid = GpuCounting()
        if how == "capture":
            with grid.dh.capture() as loop:
                grid.run(1)
        else:
            loop = grid.named_loop() if how == "time loop" else grid.bound_loop()
        loop.run(200)
        assert grid.count() == 200
    assert executed(trace)["native_kernel_calls"] == 200 > 4 * executed(trace)["device_launches"]


def test_bare_arrays_views_and_every_reduction_run_as_a_graph(gpu):
    u, v = ps.fields("u, v: float32[2D]")
    names = ["total", "product", "least", "most"]
    kinds = ["Add", "Mul", "Min", "Max"]
    updates = [ps.Assignment(v.center, sp.sqrt(u[1, 0] * u[0, -1]))]
    for name, kind in zip(names, kinds, strict=True):
        reduction = getattr(ps, f"{kind}ReductionAssignment")
        updates.append(reduction(ps.TypedSymbol(name, "float32"), 1 + (u.center - 1.5) / 500))

    def run():
        kernel = ps.create_kernel(updates, target=GPU, default_dtype="float32").compile()
        both = gpu.cupy.asarray(np.random.default_rng(0).uniform(1, 2, (2, 6, 150)), np.float32)
        results, loop = gpu.cupy.ones(4, np.float32), TimeLoop(steps=2)
        places = {name: results[n : n + 1] for n, name in enumerate(names)}
        loop.add_call(kernel, {"u": both[0], "v": both[1], **places})
        loop.add_call(kernel, {"u": both[1], "v": both[0], **places})
        loop.run(24)
        return np.append(both.get(), results.get())

    with gpu.fast(strict=True) as trace:
        ours = run()
    with gpu.stock():
        np.testing.assert_allclose(ours, run(), rtol=1e-3)
    assert executed(trace)["native_kernel_calls"] >= 22


@pytest.mark.skipif(not WATCHER.is_possible, reason="needs sys.monitoring")
@pytest.mark.parametrize("how", ["bare", "held", "passed"])
def test_a_plain_loop_waits_until_the_script_uses_its_arrays(gpu, how):
    with gpu.fast() as trace:
        dh, kernel, seen = GpuCounting().dh, adding_one(), []
        u, v = (gpu.cupy.zeros((10, 10)) if how == "bare" else dh.gpu_arrays[n] for n in "uv")
        cell = u[4, 4]
        for step in range(1, 241):
            if how == "held":
                dh.run_kernel(kernel)
                dh.swap("u", "v")
            else:
                kernel(u=u, v=v)
            u, v = v, u
            if step % 80 == 0:
                seen.append(float(cell))
                u[...] = 0
    assert seen == [80, 80, 80]
    assert executed(trace)["native_kernel_calls"] >= 230 > 3 * executed(trace)["device_launches"]


@pytest.mark.parametrize("reset_every", [1, 60])
def test_a_reduction_into_a_device_array_waits_until_the_script_uses_that(gpu, reset_every):
    with gpu.fast() as trace:
        grid, total, seen = GpuCounting(), gpu.cupy.zeros(1), []
        update = ps.AddReductionAssignment(
            ps.TypedSymbol("total", "double"), grid.dh.fields["u"][0, 0]
        )
        summing = ps.create_kernel(update, target=GPU, ghost_layers=1).compile()
        for step in range(1, 121):
            grid.run(1)
            grid.dh.run_kernel(summing, total=total)
            if step % reset_every == 0:
                seen.append(float(total[0]))
                total.fill(0)
    assert seen == (80 * np.arange(1, 121).reshape(-1, reset_every).sum(1)).tolist()
    if reset_every > 1 and WATCHER.is_possible:
        assert executed(trace)["native_kernel_calls"] >= 220


def test_a_borrowed_alias_sees_each_call_on_a_bare_array(gpu):
    with gpu.fast():
        kernel, cupy = adding_one(), gpu.cupy
        u, v, w = (cupy.zeros((10, 10)) for _ in "uvw")
        memory = cupy.cuda.UnownedMemory(u.data.ptr, u.nbytes, None)
        alias = cupy.ndarray(u.shape, u.dtype, cupy.cuda.MemoryPointer(memory, 0))
        for _ in range(20):
            kernel(u=u, v=v)
            kernel(u=v, v=u)
            kernel(u=alias, v=w)
        assert float(w[4, 4]) == 41


@needs_flow
def test_operators_on_patch_data_run_as_a_graph(gpu):
    from support.patches import PATCH, diffusion, rate, u, v, wrapping

    def run():
        wrap, diffuse = wrapping(u, target=ps.Target.CUDA), diffusion(u, v, ps.Target.CUDA)
        data = ps.grids.PatchData(PATCH, {rate: 0.1}, fields=[u, v], target=GPU)
        data[u].set(np.random.default_rng(0).random(data[u].shape))
        for _ in range(80):
            wrap(data)
            diffuse(data)
            data.swap(u, v)
        return data.asnumpy(u)

    with gpu.fast(strict=True) as trace:
        ours = run()
    with gpu.stock():
        np.testing.assert_allclose(ours, run(), rtol=0, atol=1e-13)
    assert executed(trace)["native_kernel_calls"] >= 156 > 4 * executed(trace)["device_launches"]


@pytest.mark.parametrize("cause", ["hip", "refusal"])
def test_without_graphs_the_same_kernels_are_launched_one_by_one(gpu, cause, monkeypatch):
    def refuse(*_):
        raise RuntimeError("not now")

    with gpu.fast(strict=True) as trace:
        grid = GpuCounting()
        if cause == "hip":
            monkeypatch.setattr(gpu.cupy.cuda.runtime, "is_hip", True)
        else:
            monkeypatch.setattr(Launcher, "_capture_round", refuse)
        grid.run(60)
        assert grid.count() == 60
    assert strategies(trace) == {"on the GPU, without a graph"}
    assert 2 * 60 <= executed(trace)["device_launches"] < 2 * 60 + 12


def test_a_loop_on_the_host_stays_native_between_work_on_the_device(gpu):
    with gpu.fast(strict=True) as trace:
        on_host, on_device = Counting(ps.create_data_handling), GpuCounting()
        for _ in range(60):
            on_host.step()
        on_device.run(60)
        assert on_device.count() == on_host.dh.min("u") == 60
    assert executed(trace)["native_kernel_calls"] == 120


def test_code_is_checked_once(gpu, unchecked):
    with spying(self_check, "difference") as checks, gpu.fast():
        grid = GpuCounting()
        for _ in range(3):
            grid.run(40)
            grid.count()
    assert len(checks) == len(unchecked) == 1


def test_the_check_frees_no_block_that_a_graph_of_the_scripts_may_use(unchecked, monkeypatch):
    freed = []
    monkeypatch.setattr(MemoryPool, "free_all_blocks", lambda _, stream=None: freed.append(stream))
    with graphdh.trace(simulate_gpu=True, fast=True, compile="always"), Stream() as own:
        grid = GpuCounting()
        grid.run(40)
        assert grid.count() == 40
    assert len(freed) == 1 and freed[0] not in (None, own, Stream.null)


def test_wrong_code_gives_one_warning_and_stocks_result(gpu, unchecked, monkeypatch):
    right = units.cell_code
    monkeypatch.setattr(units, "cell_code", lambda op: right(op).replace("= gain", "= 2 * gain"))
    with warnings.catch_warnings(record=True) as warned, gpu.fast() as trace:
        warnings.simplefilter("always")
        grid = GpuCounting()
        for total, steps in ((40, 40), (81, 41)):
            grid.run(steps)
            assert grid.count() == total
    (warning,) = warned
    assert "other results than stock's" in str(warning.message) and not unchecked
    assert executed(trace)["native_kernel_calls"] == 0 and "other results" in fallbacks(trace)[0]


def test_without_room_for_the_check_a_loop_stays_on_stock_and_says_so(gpu, unchecked):
    pool = gpu.cupy.get_default_memory_pool()
    with gpu.fast() as trace:
        grid = GpuCounting()
        gc.collect()
        pool.free_all_blocks()
        pool.set_limit(size=pool.used_bytes() + 1)
        try:
            grid.run(40)
            assert grid.count() == 40
        finally:
            pool.set_limit(size=0)
    assert executed(trace)["native_kernel_calls"] == 0 and "do not fit" in fallbacks(trace)[0]
    assert executed(trace)["device_launches"] <= 9 * 40 + 3


def test_a_kernel_with_a_grid_of_its_own_stays_on_stock_and_says_why(gpu):
    config = ps.CreateKernelConfig(target=GPU)
    config.gpu.manual_launch_grid = True
    with gpu.fast() as trace:
        grid = GpuCounting()
        u = grid.dh.fields["u"]
        kernel = ps.create_kernel(ps.Assignment(u.center, u.center + 1), config).compile()
        kernel.launch_config.block_size, kernel.launch_config.grid_size = (4, 4, 1), (1, 1, 1)
        for _ in range(30):
            grid.dh.run_kernel(kernel)
        assert float(grid.dh.gpu_arrays["u"].sum()) == 30 * 16
    assert "launch grid" in fallbacks(trace)[0]


def test_a_graph_keeps_no_array_alive(gpu):
    with gpu.fast():
        grid = GpuCounting()
        grid.run(60)
        array = weakref.ref(grid.dh.gpu_arrays["u"].data.mem._owner.memory.array)
        del grid
        gc.collect()
        assert array() is None


@pytest.mark.parametrize("cells", [(1,), (300, 2), (2, 70_000 * 64), (1, 1, 2**23), (2**33, 3, 3)])
@pytest.mark.parametrize("reduces", [False, True])
def test_a_grid_stays_within_cudas_limits(cells, reduces):
    blocks, threads = grid_for_box(cells, reduces)
    assert np.prod(threads) <= 128 and threads[2] <= 64 and min(*blocks, *threads) >= 1
    assert blocks[0] * threads[0] < 2**32 and max(blocks[1:]) <= 65_535
