"""Whatever a gate lets through, the trace and the arrays are as they would be without it."""

import gc
import inspect
import pickle
import threading
import weakref
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.simulations import Heat, assert_same, diffusion, executed, fallbacks

import graphdh
from graphdh.recording.array_table import ArrayTable


def fast():
    return Heat(graphdh.create_data_handling, fast=True, compile="always")


@pytest.fixture
def in_python(monkeypatch):
    """The calls that no gate took."""
    calls, resubmit = [], ArrayTable.resubmit

    def counting(self, subject, given=None):
        calls.append(subject)
        return resubmit(self, subject, given)

    fast().run(9)
    monkeypatch.setattr(ArrayTable, "resubmit", counting)
    return calls


def test_a_steady_loop_runs_no_python_of_graphdhs(in_python):
    assert_same(fast().run(2000), Heat().run(2000))
    assert len(in_python) < 60


def test_an_inner_loop_does_so_between_host_accesses(in_python):
    stock, mine = Heat(), fast()
    for heat in (stock, mine):
        heat.seen = [heat.run(200).dh.max("u") for _ in range(10)]
    np.testing.assert_allclose(mine.seen, stock.seen, rtol=1e-13)
    assert len(in_python) < 10 * 30


def kernel(heat, rate):
    heat.dh.run_kernel(heat.diffuse, rate=rate)


def same_from_another_line(heat, rate):
    heat.dh.run_kernel(heat.diffuse, rate=rate)


def through_a_dictionary(heat, rate):
    heat.dh.run_kernel(heat.diffuse, **dict.fromkeys(["rate"], rate))


def another_kernel(heat, rate):
    heat.diffuse = diffusion("w", "v") if rate == 0.1 else diffusion()
    kernel(heat, rate)


def in_a_thread(heat, rate):
    thread = threading.Thread(target=kernel, args=(heat, rate))
    thread.start()
    thread.join()


CALLS = [kernel, same_from_another_line, through_a_dictionary, another_kernel, in_a_thread]
RATES = [0.1, 0.2, 0.0, -0.0, 0, np.float64(0.1), np.float32(0.1)]
phase = st.tuples(
    st.sampled_from(CALLS), st.sampled_from(RATES), st.sampled_from("vw"), st.integers(1, 9)
)


@settings(max_examples=80)
@given(st.lists(phase, max_size=5), st.integers(1, 3))
def test_any_change_in_mid_loop_is_noticed(phases, rounds):
    stock, recorded, mine = Heat(), Heat(graphdh.create_data_handling), fast()
    for heat in (stock, recorded, mine):
        for call, rate, other, count in phases * rounds:
            for _ in range(count):
                heat.exchange()
                call(heat, rate)
                heat.dh.swap("u", other)
    assert calls_of(mine) == calls_of(recorded)
    assert_same(mine, stock)


def calls_of(heat):
    return [
        (type(call), call.line, repr(getattr(call, "kwargs", {}).get("rate")))
        for call in heat.dh.call_queue
    ]


def test_one_line_may_serve_two_handlings_in_turn():
    with graphdh.trace(fast=True, compile="always"):
        first, second = Heat(), Heat()
        for heat in [first] * 20 + [second] * 31 + [first, second] * 10:
            heat.step()
    assert_same(first, Heat().run(30))
    assert_same(second, Heat().run(41))


def test_a_gated_method_still_reads_as_the_method():
    dh = fast().run(9).dh
    assert type(dh.swap.__func__).__name__ == "Gate"
    assert weakref.WeakMethod(dh.swap)() == dh.swap
    assert pickle.loads(pickle.dumps(dh.swap.__func__)) is type(dh).swap
    with mock.patch.object(type(dh), "swap", autospec=True) as spy:
        dh.swap("u", "v")
    spy.assert_called_once_with(dh, "u", "v")
    assert dh.swap.__name__ == "swap"
    assert list(inspect.signature(dh.swap).parameters) == ["name1", "name2", "gpu"]
    with pytest.raises(TypeError, match="missing 1 required"):
        dh.swap("u")


def test_a_time_loop_of_gated_methods_is_replayed():
    heat = fast().run(9)
    loop = heat.dh.create_timeloop(steps=1)
    loop.add_call(heat.exchange, {})
    loop.add_call(heat.dh.run_kernel, {"kernel_function": heat.diffuse, "rate": 0.1})
    loop.add_call(heat.dh.swap, {"name1": "u", "name2": "v"})
    loop.run(20)
    assert_same(heat, Heat().run(29))
    assert (executed(heat.dh)["native_kernel_calls"], fallbacks(heat.dh)) == (29, [])


def test_a_gate_keeps_no_handling_alive():
    heat = fast().run(50)
    array = weakref.ref(heat.dh.cpu_arrays["u"].base.memory)
    heat.run(50)
    del heat
    gc.collect()
    assert array() is None
