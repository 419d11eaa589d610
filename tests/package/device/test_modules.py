"""Against CuPy itself, where it is installed. None of this needs a GPU."""

import gc
import weakref
from importlib import import_module

import numpy as np
import pytest
from support.command import ROOT

import graphdh
from graphdh import arrays, device, gpu
from graphdh.adapters.gpu.streams import stream_patches
from graphdh.adapters.patches import PatchSet


@pytest.fixture(params=["simulated", pytest.param("cupy", marks=pytest.mark.gpu)])
def cupy(request):
    return device.cupy if request.param == "simulated" else real_cupy()


def real_cupy():
    gc.collect()  # A handling of an earlier test may hold the simulation.
    return pytest.importorskip("cupy")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["Device", "Event", "Graph", "Stream", "MemoryPool", "ndarray"])
def test_a_class_has_nothing_that_cupys_lacks(name):
    ours, theirs = (getattr(m.cuda, name, None) or m.ndarray for m in (device.cupy, real_cupy()))
    assert {each for each in dir(ours) if not each.startswith("_")} <= set(dir(theirs))


@pytest.mark.gpu
@pytest.mark.parametrize("name", device.MODULES)
def test_a_module_defines_nothing_that_cupys_lacks(name):
    real_cupy()
    ours, theirs = device.MODULES[name], import_module(name)
    own = (
        n for n, value in vars(ours).items() if getattr(value, "__module__", "") == ours.__name__
    )
    assert [n for n in own if n != "DeviceArray" and n[0] != "_" and not hasattr(theirs, n)] == []


def test_a_lent_array_and_its_views_keep_their_owner_alive(cupy):
    real = device.cupy.empty(60)  # CuPy is never asked to read it.
    memory = cupy.cuda.UnownedMemory(real.data.ptr, real.nbytes, real, 0)
    array = cupy.ndarray((3, 4, 5), np.float64, cupy.cuda.MemoryPointer(memory, 0)).swapaxes(0, 2)
    owner = type("Owner", (), {})()
    view, alive = gpu.lent(array, owner)[1:, ::-1], weakref.ref(owner)
    assert arrays.root_of(view) is owner and gpu.gpu_of(view) == (cupy, 0)
    whole = gpu.view(view, real.data.ptr - arrays.address_of(view), array.shape, array.strides)
    assert arrays.address_of(whole) == real.data.ptr and whole.strides == array.strides
    assert arrays.overlap(view, array[1]) and not arrays.overlap(view, array[0])
    del owner, view
    assert alive()
    del whole
    assert not alive()


def test_the_hooks_on_streams_go_in_and_come_out(cupy):
    patches, before = PatchSet(lambda: stream_patches(cupy)), cupy.cuda.Stream.begin_capture
    with patches.held():
        assert cupy.cuda.Stream.begin_capture is not before and not patches.missing
    assert cupy.cuda.Stream.begin_capture is before


@pytest.mark.parametrize(
    "code, name",
    [
        ("import cupyx.distributed.array", "cupyx.distributed"),
        ("from cupy import ElementwiseKernel", "cupy.ElementwiseKernel"),
        ("from cupy.cuda import nccl", "cuda.nccl"),
        ("import cupy; cupy.cuda.runtime.memcpy", "cupy.cuda.runtime.memcpy"),
        ("import cupy.random; cupy.random.XORWOW", "cupy.random.XORWOW"),
        ("import cupy; cupy.cuda.Device().attributes", "Device.attributes"),
        ("import cupy; cupy.ones(1).toDlpack", "DeviceArray.toDlpack"),
    ],
)
def test_what_is_missing_is_named_as_missing_from_the_simulation(code, name):
    with graphdh.trace(simulate_gpu=True), pytest.raises((ImportError, AttributeError)) as raised:
        exec(code, {})
    assert str(raised.value) == f"the simulated device has no {name}"


def test_the_manuals_example_holds():
    page = (ROOT / "docs" / "device.md").read_text(encoding="utf-8")
    with graphdh.trace(simulate_gpu=True):
        exec("import cupy\n" + page.partition("```python")[2].partition("```")[0], {})
