import gc
import threading
import weakref
from collections import deque
from functools import cache
from types import SimpleNamespace

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from pystencils.timeloop import TimeLoop
from support.devices import hooked
from support.simulations import Heat, assert_same, diffusion, executed, fallbacks

import graphdh
from graphdh.device import DeviceArray
from graphdh.ir.coverage import coverage
from graphdh.ir.ops import Launch, Loop, View
from graphdh.ir.program import walk
from graphdh.ir.region import Region
from graphdh.testing import assert_clean

NATIVE = {"fast": True, "compile": "always", "strict": True, "verify": True}


@cache
def smoothing(values=""):
    """dst = rate * (src[x - 1] + src[x + 1]), for any strides; with `values`, for each of them."""
    src, dst = ps.fields(f"src{values}, dst{values}: float64[2D]")
    rate, indices = (
        sp.Symbol("rate"),
        [(i,) for i in range(src.values_per_cell())] if values else [()],
    )
    updates = [ps.Assignment(dst(*i), rate * (src[1, 0](*i) + src[-1, 0](*i))) for i in indices]
    with hooked():
        return ps.create_kernel(updates).compile()


def noise(*shape):
    return np.random.default_rng(0).random(shape)


def launches(trace):
    return [op for op, _ in walk(trace.graph().program.body) if isinstance(op, Launch)]


def names(trace):
    return sorted(buffer.array for buffer in trace.graph().program.buffers)


def size(trace):
    return len(list(walk(trace.graph().program.body)))


def swapped(steps):
    old, new = noise(9, 8), noise(9, 8)
    for step in range(steps):
        old[0], old[-1] = old[-2], old[1]
        smoothing()(src=old, dst=new, rate=0.5 - 1e-3 * step)
        old, new = new, old
    return old


def rotated(steps):
    levels = deque(noise(9, 8) for _ in range(3))
    for _ in range(steps):
        smoothing()(src=levels[0], dst=levels[1], rate=0.5)
        levels.rotate(-1)
    return levels[0]


def with_temporaries(steps):
    def advanced(state):
        result = np.zeros_like(state)
        smoothing()(src=state + 1, dst=result, rate=0.3)
        return result

    u = _initial = noise(9, 8)  # If it were freed, a temporary might get its id and its name.
    for _ in range(steps):
        u = advanced(u)
    return u


def in_one_array(steps):
    both = noise(2, 9, 8)
    for step in range(steps):
        smoothing()(src=both[step % 2], dst=both[1 - step % 2], rate=0.5)
    return both


SCRIPTS = pytest.mark.parametrize("script", [swapped, rotated, with_temporaries, in_one_array])


@SCRIPTS
@pytest.mark.parametrize("options", [{}, {"check": True}, {"fast": True}], ids=str)
def test_a_loop_gives_stocks_bits_and_a_trace_that_does_not_grow(script, options, tmp_path):
    sizes = []
    for steps in (36, 360):
        with graphdh.trace(**options) as trace:
            result = script(steps)
        assert (result == script(steps)).all()
        assert executed(trace)["kernel_calls"] == steps
        sizes.append(size(trace))
    assert sizes[0] == sizes[1] < 30
    assert_clean(trace, notes=True)
    trace.graph().export(tmp_path / "run.json")
    assert graphdh.load(tmp_path / "run.json").program == trace.graph().program


@pytest.mark.parametrize(
    ("script", "period", "expected"),
    [
        (swapped, 2, ["new", "old"]),
        (rotated, 3, ["levels[0]", "levels[1]", "levels[2]"]),
        (in_one_array, 2, ["both"]),
    ],
)
def test_a_loop_rolls_with_its_arrays_period_and_names(script, period, expected):
    with graphdh.trace() as trace:
        script(12)
    (loop,) = trace.graph().program.body
    assert (type(loop), loop.count, names(trace)) == (Loop, 12 // period, expected)


def test_arrays_are_named_after_the_outermost_variable_an_attribute_a_key_or_the_field():
    def step(first, second):
        smoothing()(src=first, dst=second, rate=0.5)

    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError("naming ran the script's code")

    _touchy, model, fields = Touchy(), SimpleNamespace(rho=noise(5, 5)), {"phi": noise(5, 5)}
    pressure = noise(7, 7)
    inner = pressure[1:-1, 1:-1]
    with graphdh.trace() as trace:
        step(inner, pressure.copy()[1:-1, 1:-1])
        smoothing()(src=model.rho, dst=fields["phi"], rate=0.5)
        smoothing()(src=noise(5, 5), dst=model.rho, rate=0.5)
    assert names(trace) == ["phi", "pressure", "rho", "second", "src"]


def test_a_changing_scalar_is_recorded_for_each_call():
    a, b, rates = noise(5, 5), noise(5, 5), [0.5, 0.5, 0.0, -0.0, np.float32(0.25), 1]
    with graphdh.trace() as trace:
        for rate in rates:
            smoothing()(src=a, dst=b, rate=rate)
    (loop,) = trace.graph().program.body
    ((_, column),) = loop.body[-1].scalars
    assert [repr(column.entry(n)) for n in range(6)] == [repr(float(rate)) for rate in rates]


@pytest.mark.parametrize("options", [{}, {"check": True}, {"fast": True}], ids=str)
def test_a_trace_keeps_no_array_alive(options):
    gc.disable()
    try:
        with graphdh.trace(**options):
            a, b = noise(9, 8), noise(11, 8)
            for _ in range(5):
                smoothing()(src=a, dst=b[1:-1], rate=0.5)
            alive = weakref.ref(a), weakref.ref(b)
            del a, b
            assert [each() for each in alive] == [None, None]
    finally:
        gc.enable()


def aligned():
    return ps.field.create_numpy_array_with_layout((8, 6), (0, 1), alignment=64, byte_offset=8)


ARRAYS = {
    "plain": lambda: noise(8, 6),
    "Fortran": lambda: np.asfortranarray(noise(8, 6)),
    "transposed": lambda: noise(6, 8).T,
    "reshaped": lambda: noise(48).reshape(8, 6),
    "from bytes": lambda: np.frombuffer(bytearray(384)).reshape(8, 6),
}


@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_views_are_regions_of_one_buffer_whichever_comes_first(make):
    array = make()
    with graphdh.trace() as trace:
        smoothing()(src=array[:4], dst=array[4:], rate=0.5)
        smoothing()(src=array[4:], dst=array[:4], rate=0.5)
    (buffer,) = trace.graph().program.buffers
    written = [Region.union(e.must_write for e in op.effects) for op in launches(trace)]
    assert buffer.shape == (8, 6)
    assert written == [
        Region.box(range(1), rows, range(1, 5)) for rows in (range(5, 7), range(1, 3))
    ]
    assert not trace.graph().check()


@pytest.mark.parametrize("make", [*ARRAYS.values(), aligned], ids=[*ARRAYS, "aligned"])
def test_two_views_of_the_same_cells_are_aliased_arguments(make):
    array = make()
    with graphdh.trace() as trace:
        smoothing()(src=array[...], dst=array[::-1], rate=0.5)
    assert [(e.code, e.array) for e in trace.graph().check()] == [("aliased-arguments", "array")]


def test_overlapping_arrays_that_are_no_slices_of_one_are_not_called_checked():
    memory = bytearray(8 * 48)
    with graphdh.trace() as trace:
        a, b = (np.frombuffer(memory).reshape(8, 6) for _ in range(2))
        smoothing()(src=a, dst=b, rate=0.5)
    (note,) = trace.graph().check()
    assert (note.code, coverage(trace.graph().program).checked) == ("unseen", 0)
    assert "share memory" in note.message


def test_an_array_that_changes_its_shape_in_place_is_looked_at_again():
    a, b = noise(4, 6), noise(4, 6)
    with graphdh.trace() as trace:
        for shape in ((4, 6), (8, 3)):
            a.__setstate__(noise(*shape).__reduce__()[2])
            b.__setstate__(noise(*shape).__reduce__()[2])
            smoothing()(src=a, dst=b, rate=0.5)
    assert [op.visits for op in launches(trace)] == [2 * 4, 6 * 1]


@pytest.mark.parametrize(
    "wrong",
    [{"dst": None}, {"dst": np.ones((3, 3))}, {"dst": np.ones((5, 5), int)}, {"rate": "x"}, {}],
    ids=["no array", "shape", "dtype", "scalar", "missing"],
)
def test_a_call_that_stock_refuses_raises_its_error_and_is_not_recorded(wrong):
    def call():
        with pytest.raises((TypeError, ValueError, KeyError)) as raised:
            smoothing()(
                **{"src": noise(5, 5), "rate": 0.5}
                | ({"dst": noise(5, 5)} if wrong else {})
                | wrong
            )
        return raised.type, str(raised.value)

    with graphdh.trace() as trace:
        smoothing()(src=noise(5, 5), dst=noise(5, 5), rate=0.5)
        recorded = call()
    assert recorded == call()
    assert str(coverage(trace.graph().program)) == "1 kernel call checked, 0 not checked"


def test_a_kernel_from_before_the_trace_has_its_footprint():
    u, v = ps.fields("u, v: float64[1D]")
    early = ps.create_kernel(ps.Assignment(v[0], u[1])).compile()
    early.kernel.metadata.clear()  # as if no recording had been going on when it was made
    line = noise(9)
    with graphdh.trace() as trace:
        early(u=line, v=line)
    assert [error.code for error in trace.graph().check().errors] == ["aliased-arguments"]


def test_arrays_of_the_simulated_device_are_recorded_on_the_device():
    def run():
        a, b = (DeviceArray(np.asfortranarray(noise(9, 8))) for _ in range(2))
        for _ in range(6):
            diffusion(side=ps.Target.CUDA)(u=a, v=b[...], rate=0.1)
            a, b = b, a
        return a.get()

    with graphdh.trace(simulate_gpu=True, check=True) as trace:
        result = run()
    buffers = trace.graph().program.buffers
    assert sorted((each.array, each.side) for each in buffers) == [("a", "device"), ("b", "device")]
    with hooked(simulate_gpu=True):
        assert (result == run()).all()
    assert_clean(trace, notes=True)


@pytest.mark.parametrize(("script", "written"), [(swapped, ["new", "old"]), (rotated, [])])
def test_a_check_finds_whether_the_script_writes_between_the_calls(script, written):
    with graphdh.trace(check=True) as trace:
        script(12)
    views = [op for op, _ in walk(trace.graph().program.body) if isinstance(op, View)]
    assert sorted({view.target.array for view in views if view.changed is None}) == written


def time_loop(a, b, kernel):
    loop = TimeLoop(steps=2)
    loop.add_call(kernel, [{"src": a, "dst": b, "rate": 0.49}, {"src": b, "dst": a, "rate": 0.5}])
    return loop


PAIRS = {
    "whole": lambda: (noise(40, 30), noise(40, 30)),
    "aligned": lambda: (aligned(), aligned()),
    "halves of one": lambda: tuple(noise(2, 40, 30)),
    "slices": lambda: (noise(44, 30)[2:-2, ::2], noise(40, 15)[::-1]),
    "vectors": lambda: (noise(2, 30, 40).T, noise(2, 30, 40).T),
}


@pytest.mark.parametrize("make", PAIRS.values(), ids=PAIRS)
def test_a_time_loop_on_bare_arrays_is_replayed_natively(make):
    def run():
        a, b = make()
        a[...], b[...] = noise(*a.shape), 1
        time_loop(a, b, smoothing("(2)" if a.ndim == 3 else "")).run(60)
        return a, b

    with graphdh.trace(**NATIVE) as trace:
        result = run()
    assert executed(trace)["native_kernel_calls"] == 60
    np.testing.assert_allclose(result, run(), rtol=1e-13)


def test_a_time_loop_stays_on_stock_kernels_while_a_thread_could_read_its_arrays():
    done = threading.Event()
    thread = threading.Thread(target=lambda: done.wait())
    thread.start()
    try:
        with graphdh.trace(fast=True, compile="always") as trace:
            time_loop(noise(9, 8), noise(9, 8), smoothing()).run(60)
    finally:
        done.set()
        thread.join()
    assert executed(trace)["native_kernel_calls"] == 0
    assert "another thread" in fallbacks(trace)[0]


def test_a_plain_loop_is_a_fallback_that_counts_its_calls():
    with graphdh.trace(fast=True) as trace:
        swapped(20)
    (fallback,) = trace.graph().program.fallbacks
    assert (fallback.calls, "TimeLoop" in fallback.reason) == (20, True)
    with graphdh.trace(**NATIVE) as strict:  # The command then exits with 1.
        swapped(20)
    assert fallbacks(strict) == [fallback.reason]


@pytest.mark.parametrize("steps", [3, 700])
def test_calls_beside_a_handling_run_once_and_leave_its_loop_native(steps):
    def run():
        heat, a, b = Heat(), noise(9, 8), noise(9, 8)
        for step in range(steps):
            heat.step(rate=0.1 * a[4, 4])
            smoothing()(src=a, dst=b, rate=0.5 - 1e-5 * step)
            a, b = b, a
        heat.state()
        return heat, a

    with graphdh.trace(fast=True, compile="always") as trace:
        heat, result = run()
    stock, expected = run()
    assert_same(heat, stock)
    assert (result == expected).all()
    assert executed(trace)["kernel_calls"] == 2 * steps
    assert executed(trace)["native_kernel_calls"] >= steps - 3
    assert [op.kernel.name for op in launches(trace)][:4] == ["diffuse", "update_dst"] * 2


def test_an_array_that_joins_a_handling_is_the_handlings_from_then_on():
    with graphdh.trace() as trace:
        dh, a, b = Heat().dh, *(np.asfortranarray(noise(9, 7)) for _ in range(2))
        for _ in range(2):
            diffusion()(u=a, v=b, rate=0.1)
            dh.cpu_arrays["w"] = a
    read = [
        effect.operand.array for op in launches(trace) for effect in op.effects if effect.may_read
    ]
    assert read == ["a", "w"]


@pytest.mark.parametrize("joins_the_trace", [True, False])
def test_a_captured_step_refuses_a_call_on_bare_arrays(joins_the_trace):
    dh, a, b = graphdh.create_data_handling((3, 3)), noise(5, 5), noise(5, 5)
    with graphdh.trace():
        dh = graphdh.create_data_handling((3, 3)) if joins_the_trace else dh
        smoothing()(src=a, dst=b, rate=0.5)
        with pytest.raises(graphdh.GraphdhError, match="no array of the handling"), dh.capture():
            smoothing()(src=a, dst=b, rate=0.5)


def test_strict_allows_a_helper_kernel_before_and_beside_a_handling():
    with graphdh.trace(fast=True, compile="always", strict=True) as trace:
        swapped(10)
        heat = Heat()
        for _ in range(10):
            swapped(2)
            heat.run(5)
    assert fallbacks(trace) == []
    assert_same(heat, Heat().run(50))
