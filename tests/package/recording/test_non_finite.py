"""Where a NaN came from: the first kernel call, step and cell, and only if a loop carries it."""

from functools import cache

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from support.devices import device  # noqa: F401

import graphdh
from graphdh.recording.non_finite.journal import Journal

CPU, GPU = ps.Target.CPU, ps.Target.CUDA
u, v, w = ps.fields("u, v, w: double[2D]")
rate = sp.Symbol("rate")
MEAN = (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4
RULES = {
    "drain": (v.center, MEAN - rate * sp.sqrt(u.center)),
    "invert": (w.center, 1 / u.center),
    "add": (u.center, sp.Piecewise((u.center + w.center, u.center > rate), (u.center, True))),
}


@cache
def kernel(name, target=CPU, simulated=None):
    config = ps.CreateKernelConfig(target=target, ghost_layers=1)
    return ps.create_kernel(ps.Assignment(*RULES[name]), config).compile()


def start(value=1.0, **options):
    dh = ps.create_data_handling((8, 6), True, **options)
    for field in dh.add_arrays("u, v, w"):
        dh.fill(field.name, value, ghost_layers=True)
    return dh


def drain(dh, steps, step_kernel=None, each_step=lambda step: None, rate=0.01):
    exchange = dh.synchronization_function(["u"])
    for step in range(steps):
        each_step(step)
        exchange()
        dh.run_kernel(step_kernel or kernel("drain"), rate=rate)
        dh.swap("u", "v")


def first_negative(value=1.0, rate=0.01):
    """The step in which a uniform field has drained, and its value then."""
    step = 0
    while value >= 0:
        value, step = value - rate * np.sqrt(value), step + 1
    return step, value


def mistakes(trace):
    found = trace.graph().check()
    assert not [each for each in found if each.code == "unseen"]
    return found.at_least("warning")


def assert_drained(trace, array="v"):
    step, value = first_negative()
    (error,) = mistakes(trace)
    assert (error.code, error.first_step) == ("non-finite", step)
    assert error.array == array
    assert f"sqrt(u[0,0]) fails first, as sqrt({value:.6g}) = nan" in error.cause
    assert f"{array}[1, 1] is nan, and so are 47 other values" in error.cells
    assert f"u[0,0] = {value:.6g}" in error.cells


@pytest.mark.parametrize("later_steps", [0, 1, 2000])
def test_the_first_step_and_cell_are_named_however_long_the_loop_goes_on(later_steps):
    with graphdh.trace(check=True) as trace:
        dh = start()
        drain(dh, first_negative()[0] + 1 + later_steps)
    assert_drained(trace)


def test_a_loop_that_stops_just_in_time_has_no_error():
    with graphdh.trace(check=True) as trace:
        drain(start(), first_negative()[0])
    assert not mistakes(trace)


def test_it_is_found_in_a_handling_that_is_gone_and_in_a_saved_trace(tmp_path):
    with graphdh.trace(check=True) as trace:
        drain(start(), 205)
    trace.graph().export(tmp_path / "run.json")
    assert graphdh.load(tmp_path / "run.json").check().errors == mistakes(trace)
    assert_drained(trace)


def test_it_is_found_on_the_device_through_transfers(device):  # noqa: F811
    with graphdh.trace(check=True, simulate_gpu=device.simulated) as trace:
        dh = start(default_target=GPU)
        there_and_back = lambda _: (dh.to_cpu("u"), dh.to_gpu("u"))  # noqa: E731
        drain(dh, 220, kernel("drain", GPU, device.simulated), there_and_back)
    assert_drained(trace)


@pytest.mark.parametrize("fast", [False, True])
def test_it_is_found_in_a_time_loop(fast):
    with graphdh.trace(check=True, fast=fast) as trace:
        dh, loop = start(), ps.timeloop.TimeLoop(steps=2)
        for source, target in ("uv", "vu"):
            arrays = {"u": dh.cpu_arrays[source], "v": dh.cpu_arrays[target]}
            loop.add_call(dh.synchronization_function([source]), {})
            loop.add_call(kernel("drain"), {**arrays, "rate": 0.01})
        loop.run(300)
    assert_drained(trace, "vu"[first_negative()[0] % 2])


def test_it_is_found_among_deferred_calls():
    with graphdh.trace(check=True, fast=True) as trace:
        drain(start(), 300)
    assert_drained(trace)


def test_on_bare_arrays_the_replay_has_the_script_s_own_writes():
    def simulate():
        a, b = np.ones((10, 8)), np.ones((10, 8))
        for _ in range(205):
            a[0], a[-1], a[:, 0], a[:, -1] = a[-2], a[1], a[:, -2], a[:, 1]
            kernel("drain")(u=a, v=b, rate=0.01)
            a, b = b, a

    with graphdh.trace(check=True) as trace:
        simulate()
    assert_drained(trace, "ba"[first_negative()[0] % 2])


def test_on_views_of_one_array_the_cell_is_that_array_s():
    levels = np.ones((2, 10, 8))
    levels[0, 4, 3] = -4.0
    with graphdh.trace(check=True) as trace:
        for step in range(6):
            kernel("drain")(u=levels[step % 2], v=levels[1 - step % 2], rate=0.01)
    (error,) = mistakes(trace)
    assert error.cells == "first cell: levels[1, 4, 3] is nan; it was computed from u[0,0] = -4"


def test_one_bad_case_of_a_sweep_is_found_though_the_next_one_resets_the_arrays():
    with graphdh.trace(check=True) as trace:
        dh = start()
        for case in range(40):
            dh.fill("u", -1.0 if case == 30 else 1.0)
            drain(dh, 6)
            dh.max("u")
    assert [error.first_step for error in mistakes(trace)] == [30 * 6]


def test_a_value_that_the_script_stores_is_among_those_read():
    def spoil(step):
        if step == 70:
            dh.cpu_arrays["u"][5, 2] = -4.0

    with graphdh.trace(check=True) as trace:
        drain(dh := start(), 100, each_step=spoil)
    (error,) = mistakes(trace)
    assert error.first_step == 70
    assert error.cells == "first cell: v[5, 2] is nan; it was computed from u[0,0] = -4"


@pytest.mark.parametrize("given", ["cell", "scalar"])
def test_a_nan_of_the_script_s_is_no_error_however_far_it_spreads(given):
    with graphdh.trace(check=True) as trace:
        dh = start()
        dh.cpu_arrays["u"][3, 3] = np.nan if given == "cell" else 1.0
        drain(dh, 100, rate=np.nan if given == "scalar" else 0.01)
    assert np.isnan(dh.gather_array("u")).all()
    assert not mistakes(trace)


def test_a_nan_that_the_script_mends_in_every_step_is_no_error():
    def mend(_):
        np.nan_to_num(dh.cpu_arrays["u"], copy=False, nan=-1.0)

    with graphdh.trace(check=True) as trace:
        drain(dh := start(-1.0), 100, each_step=mend)
    assert np.isnan(dh.gather_array("u")).all()
    assert not mistakes(trace)


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("taken_from", [None, 300])
def test_a_scratch_infinity_is_an_error_only_once_a_select_takes_it(once, taken_from):
    with graphdh.trace(check=True) as trace:
        dh = start()
        dh.fill("u", 0.0, slice_obj=ps.make_slice[2, 3])
        for step in range(400):
            if not (once and step):
                dh.run_kernel(kernel("invert"))
            dh.run_kernel(kernel("add"), rate=-1.0 if step == taken_from else 0.5)
    found = [(e.array, e.first_step, e.cause.split(";")[0]) for e in mistakes(trace)]
    expected = ("w", 0 if once else 300, "1/u[0,0] fails first, as 1/0 = inf")
    assert found == [expected] * bool(taken_from)


def test_a_nan_in_an_output_that_nothing_reads_is_no_error():
    with graphdh.trace(check=True) as trace:
        dh = start(0.0)
        drain(dh, 50, each_step=lambda _: dh.run_kernel(kernel("invert")))
    assert np.isinf(dh.gather_array("w")).all()
    assert not mistakes(trace)


def test_arrays_are_tested_seldom_and_only_under_check(monkeypatch):
    tests, exceeds = [], Journal._exceeds
    monkeypatch.setattr(Journal, "_exceeds", lambda *a: tests.append(1) or exceeds(*a))
    with graphdh.trace():
        drain(start(), 10, rate=0.0)
    assert not tests
    with graphdh.trace(check=True):
        drain(start(), 2000, rate=0.0)
    assert 0 < len(tests) < 2000 / 30


def test_arrays_that_are_too_large_to_copy_get_a_note(monkeypatch):
    monkeypatch.setattr("graphdh.recording.non_finite.journal._MOST_BYTES", 100)
    with graphdh.trace(check=True) as trace:
        drain(start(), 300)
    (note,) = (each for each in trace.graph().check() if each.code == "unseen")
    assert "NaN and infinity are not traced" in note.message


def test_a_time_step_that_the_script_takes_from_the_field_does_not_hide_the_origin():
    with graphdh.trace(check=True) as trace:
        dh = start()
        for _ in range(first_negative()[0] + 5):
            drain(dh, 1, rate=0.01 + 0 * dh.max("u"))
    assert_drained(trace)
