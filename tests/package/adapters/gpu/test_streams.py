"""Deferred calls beside the script's own use of CuPy."""

import numpy as np
import pystencils as ps
import pytest
from support.devices import gpu  # noqa: F401
from support.simulations import GpuCounting, executed, fallbacks

from graphdh.recording.watching.watcher import WATCHER

# ruff: noqa: F811
MODES = pytest.mark.parametrize(
    "options", [{}, {"check": True}, {"fast": True}, {"fast": True, "compile": "always"}], ids=str
)


@MODES
@pytest.mark.parametrize("time_loop", [False, True])
def test_the_script_captures_steps_into_a_graph_of_its_own(gpu, options, time_loop):
    with gpu.trace(**options) as trace:
        grid = GpuCounting()
        advance = grid.named_loop().run if time_loop else grid.run
        for _ in range(3):
            advance(2)
        gpu.cupy.cuda.Device().synchronize()
        with gpu.cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            advance(2)
            graph = stream.end_capture()
            for _ in range(5):
                graph.launch()
                grid.run(2, gain=0.5)
            stream.synchronize()
        assert grid.count() == 6 + 5 * 3
    assert not trace.graph().check().at_least("warning")


def test_calls_run_before_a_graph_of_the_scripts_or_else_it_is_named_as_the_reason(gpu):
    with gpu.trace(fast=True) as trace, gpu.cupy.cuda.Stream() as stream:
        grid = GpuCounting()
        stream.begin_capture()
        grid.run(2)
        graph = stream.end_capture()
        for _ in range(20):
            grid.run(2)
            graph.launch()
        assert grid.count() == 80
    assert WATCHER.is_possible or "CUDA graph of the script's" in fallbacks(trace)[0]


def test_a_graph_of_cupys_own_operations_on_a_view_keeps_its_place_among_the_calls(gpu):
    with gpu.fast(), gpu.cupy.cuda.Stream() as stream:
        grid = GpuCounting()
        stream.begin_capture()
        grid.dh.gpu_arrays["u"][...] *= 2
        graph = stream.end_capture()
        for _ in range(3):
            grid.run(2)
            graph.launch()
        assert grid.count() == ((2 * 2 + 2) * 2 + 2) * 2


def test_deferred_calls_keep_their_place_among_the_work_of_two_streams(gpu):
    first, second = (gpu.cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with gpu.fast() as trace:
        grid = GpuCounting()
        gpu.cupy.cuda.Device().synchronize()
        with first:
            grid.dh.gpu_arrays["u"][...] += 100
            grid.run(30)
        second.wait_event(first.record())
        with second:
            grid.run(30)
            assert grid.count() == 160
    assert executed(trace)["native_kernel_calls"] >= 58


@pytest.mark.parametrize("timed", [False, True])
def test_an_event_after_a_loop_comes_after_its_work(gpu, timed):
    with gpu.fast():
        grid = GpuCounting()
        address = grid.dh.gpu_arrays["u"].data.ptr  # graphdh cannot know of this way in.
        memory = gpu.cupy.cuda.UnownedMemory(address, 8 * 12 * 10, None)
        unseen = gpu.cupy.ndarray((10, 12), float, gpu.cupy.cuda.MemoryPointer(memory, 0))
        grid.run(30)
        if timed:
            gpu.cupy.cuda.Event().record()
        copy = unseen.copy()
    assert float(copy[2, 2]) == 30 * timed


@MODES
def test_arrays_on_another_device_than_the_current_one(gpu, options):
    if gpu.cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    with gpu.trace(**options):
        grid = GpuCounting(device_number=1)
        grid.run(40)
        assert grid.count() == 40 and grid.dh.gpu_arrays["u"].device.id == 1
        assert gpu.cupy.cuda.Device().id == 0


def test_calls_wait_again_once_the_script_has_let_go_of_a_device_array(gpu):
    with gpu.fast() as trace:
        grid = GpuCounting()
        grid.kernel(u=grid.dh.gpu_arrays["u"], v=grid.dh.gpu_arrays["v"], gain=0.0)
        row, seen = grid.dh.gpu_arrays["u"][2], []
        for _ in range(3):
            grid.run(2)
            seen.append(float(row[2]))
        del row
        grid.run(40)
        assert (seen, grid.count()) == ([2, 4, 6], 46)
    assert executed(trace)["native_kernel_calls"] >= 40


@MODES
def test_a_device_index_list_that_the_script_changes_is_followed(gpu, options):
    kind = np.dtype([("x", "i8"), ("y", "i8")], align=True)
    cells = ps.Field.create_generic("cells", 1, kind, field_type=ps.FieldType.INDEXED)
    u = ps.fields("u: double[2D]", layout="fzyx")
    with gpu.trace(**options):
        grid, entries = GpuCounting(), gpu.cupy.empty(1, kind)
        update = ps.Assignment(u.center, u.center + 1)
        mark = ps.create_kernel(update, target=ps.Target.GPU, index_field=cells).compile()
        for x in (1, 3):
            entries.set(np.array([(x, 2)], kind))
            for _ in range(10 * x):
                grid.dh.run_kernel(mark, cells=entries)
        assert grid.dh.gpu_arrays["u"].get()[:5, 2].tolist() == [0, 10, 0, 30, 0]


@MODES
def test_a_stream_that_the_script_made_current_by_use_stays_current(gpu, options):
    cuda = gpu.cupy.cuda
    with gpu.trace(**options), cuda.Stream.null:
        stream = cuda.Stream(non_blocking=True).use()
        grid = GpuCounting()
        grid.run(60)
        assert grid.count() == 60 and cuda.get_current_stream() == stream
        stream.begin_capture()
        grid.run(2)
        stream.end_capture().launch()
        assert grid.count() == 62 and cuda.get_current_stream() == stream
