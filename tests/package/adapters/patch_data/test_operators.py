"""Operators are recorded by name, and give stock's results and stock's errors."""

import copy
import random
import signal
import threading

import numpy as np
import pystencils as ps
import pytest
from support.patches import (
    FAST,
    NX,
    NY,
    PATCH,
    Channel,
    Strip,
    diffusion,
    either,
    rate,
    summation,
    total,
    u,
    v,
    w,
    wrapping,
)
from support.simulations import Heat, assert_same, executed

import graphdh
from graphdh.ir.ops import Exchange, Launch, Loop, View
from graphdh.ir.program import walk
from graphdh.recording.recorder import Recorder


def loops(trace):
    return [node for node in trace.graph().program.body if isinstance(node, Loop)]


def test_a_step_is_an_exchange_a_kernel_and_a_swap_without_any_view():
    with graphdh.trace() as trace:
        mine = Strip().run(50)
    assert (mine.state() == Strip().run(50).state()).all()
    (loop,) = loops(trace)
    assert loop.count == 50
    assert [type(op).__name__ for op in loop.body] == ["Exchange", "Launch", "Swap"]
    assert (executed(trace)["kernel_calls"], executed(trace)["exchanges"]) == (100, 50)


@either
def test_one_call_that_wraps_two_arrays_is_two_exchanges(options):
    def run():
        strip = Strip().run(1)
        strip.wrap = wrapping(u, v)
        return strip.run(40)

    with graphdh.trace(**options) as trace:
        mine = run()
    assert_same(mine, run())
    ops = [op for op, _ in walk(trace.graph().program.body) if isinstance(op, Exchange)]
    assert [(op.target.array, op.is_kernel_call) for op in ops[-2:]] == [("u", True), ("v", False)]


def random_steps(seed):
    """Loops over two containers, whose entries and keywords override each other."""
    chance, first, second = random.Random(seed), Strip(), Strip().run(3)
    a, b, own = first.data, second.data, np.zeros((NX + 2, NY + 2))
    few = ps.grids.PatchData(PATCH, fields=[v])
    a.add_reduction(total, "+")
    kinds = [
        lambda n: first.diffuse(a),
        lambda n: first.diffuse(b, a),
        lambda n: first.diffuse(a, few),
        lambda n: first.diffuse(few, b, rate=0.2 / (1 + n % 3)),
        lambda n: first.diffuse(a, rate=n % 2),
        lambda n: first.wrap(a),
        lambda n: first.wrap(a, b),
        lambda n: a.swap(u, v),
        lambda n: b.swap(u, v),
        lambda n: a.swap(v, w),
        lambda n: a.set_data(rate, 0.01 * (n % 5)),
        lambda n: summation()(a),
        lambda n: few.set_data(rate, 0.15) if n % 2 else few.data.pop(rate, None),
        lambda n: first.diffuse(a, v=own),
        lambda n: a[u].__setitem__((2, 2), n),
    ]
    for _ in range(4):
        body = chance.choices(kinds, [4] * 12 + [1] * 3, k=chance.randint(2, 5))
        for n in range(chance.randint(2, 40)):
            for call in body:
                call(n)
    arrays = first.state(), second.state(), few[v], own, a[total]
    return np.concatenate([array.ravel() for array in arrays])


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_over_several_containers_give_stocks_values(seed):
    expected = random_steps(seed)
    with graphdh.trace(check=True):
        assert (random_steps(seed) == expected).all()
    with graphdh.trace(fast=True, compile="always" if seed < 2 else "auto"):
        np.testing.assert_allclose(random_steps(seed), expected, rtol=1e-9, atol=1e-12)


@either
@pytest.mark.parametrize(
    "mistake",
    [
        lambda s: s.diffuse(ps.grids.PatchData(PATCH, fields=[u, v])),
        lambda s: s.diffuse(ps.grids.PatchData(PATCH, {rate: 0.1}, fields=[u])),
        lambda s: s.diffuse(s.data, rate="high"),
        lambda s: s.diffuse(s.data, v=None),
        lambda s: s.diffuse(s.data, 3),
        lambda s: s.diffuse(),
        lambda s: s.data.set_data(v, np.zeros((4, 4))) or s.step(),
        lambda s: s.data.set_data(v, np.zeros((NX + 2, NY + 2), "f4")) or s.step(),
        lambda s: s.data.set_data(u, np.zeros(5)) or s.step(),
    ],
)
def test_a_mistake_raises_stocks_error_at_its_call(mistake, options):
    with pytest.raises(Exception) as expected:
        mistake(Strip().run(3))
    with graphdh.trace(fast=bool(options)):
        strip = Strip().run(3)
        with pytest.raises(expected.type) as raised:
            mistake(strip)
    assert str(raised.value) == str(expected.value)


@either
def test_a_container_from_before_the_trace_may_be_among_the_arguments(options):
    def run(outside):
        strip = Strip()
        for _ in range(5):
            strip.diffuse(strip.data, outside)
            strip.step()
        return outside[v]

    mine, stock = (ps.grids.PatchData(PATCH, fields=[v]) for _ in range(2))
    with graphdh.trace(**options) as trace:
        run(mine)
    np.testing.assert_allclose(mine[v], run(stock), rtol=1e-13)
    assert executed(trace)["kernel_calls"] == 15


def test_a_subclass_that_computes_its_args_is_asked_for_them():
    class Damped(ps.grids.PatchData):
        @property
        def args(self):
            return super().args | {"rate": 0.0}

    with graphdh.trace(**FAST):
        data = Damped(PATCH, {rate: 0.1}, fields=[u, v])
        data[u][2, 2] = 1.0
        diffusion()(data)
        assert data[v].max() == 1.0


@either
def test_a_patch_and_a_data_handling_share_one_loop(options):
    def run():
        heat, strip = Heat(), Strip()
        for _ in range(60):
            heat.step()
            strip.step()
        return heat, strip

    with graphdh.trace(**options) as trace:
        mine = run()
    for pair in zip(mine, run(), strict=True):
        assert_same(*pair)
    assert [(loop.count, len(loop.body)) for loop in loops(trace)] == [(60, 6)]


@either
def test_operators_on_the_simulated_device_are_recorded_there(options):
    with graphdh.trace(simulate_gpu=True, **options) as trace:
        assert_same(Strip(ps.Target.GPU).run(40), Strip().run(40))
    launches = [op for op, _ in walk(trace.graph().program.body) if isinstance(op, Launch)]
    assert [op.effects[0].operand.side for op in launches] == ["device", "host"]
    assert not trace.graph().check().errors


@pytest.fixture
def in_python(monkeypatch):
    """The calls that no gate took."""
    calls, submit = [], Recorder.submit
    monkeypatch.setattr(Recorder, "submit", lambda *given: calls.append(1) or submit(*given))
    return calls


def test_a_steady_loop_passes_the_gates_and_a_new_scalar_stops_it_there(in_python):
    def run():
        strip = Strip()
        for step in range(2000):
            strip.data[rate] = 0.001 if step < 1500 else 0.002
            strip.step()
        return strip

    with graphdh.trace(**FAST):
        mine = run()
    assert len(in_python) < 600
    assert_same(mine, run())


def test_an_operator_that_is_compiled_again_is_called_anew():
    def run():
        strip = Strip()
        strip.diffuse = copy.copy(diffusion())
        strip.run(100)
        strip.diffuse._func = diffusion(u, w).func
        return strip.run(3)

    with graphdh.trace(**FAST):
        mine = run()
    assert_same(mine, run())


@either
def test_a_thread_and_a_signal_handler_see_states_that_stock_passes_through(options):
    steps, stock = 3000, Strip()
    stock.data[rate] = 1e-4
    cells = [stock.data[u][2, 2], *(stock.run(1).data[u][2, 2] for _ in range(steps))]
    seen, done = [], 0

    def look(*_):
        before = done
        seen.append((before, strip.data.asnumpy(u)[2, 2], done))

    def watch():
        while done < steps:
            look()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            threading.Event().wait(0.001)

    earlier = signal.signal(signal.SIGUSR1, look)
    try:
        with graphdh.trace(fast=bool(options)):
            strip, thread = Strip(), threading.Thread(target=watch)
            strip.data[rate] = 1e-4
            thread.start()
            while done < steps:
                strip.step()
                done += 1
            thread.join()
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert seen
    for before, value, after in seen:
        assert np.isclose(cells[before : after + 2], value, rtol=1e-12, atol=0).any()


def test_a_lattice_rolls_with_period_two_and_exact_footprints():
    with graphdh.trace(check=True) as trace:
        mine = Channel().run(40)
    assert (mine.state() == Channel().run(40).state()).all()
    (loop,) = loops(trace)
    assert (loop.count, len(loop.body)) == (20, 8)
    assert not any(isinstance(op, View) for op in loop.body)
    for effect in (effect for op in loop.body for effect in op.effects):
        assert effect.must_write == effect.may_write
    assert loop.body[0].effects[0].may_write.size == 9 * NX * NY
    assert list(trace.graph().check()) == []


def test_a_lattice_passes_the_gates_and_keeps_its_parity_across_odd_runs(in_python):
    def run():
        channel = Channel()
        return [channel.run(steps).state() for steps in (301, 1, 1000)], channel.data[channel.f.t]

    with graphdh.trace(**FAST):
        states, parity = run()
    assert len(in_python) < 600
    expected, expected_parity = run()
    np.testing.assert_allclose(states, expected, rtol=0, atol=1e-14)
    assert repr(parity) == repr(expected_parity)


def test_an_operator_without_a_name_gets_that_of_its_variable():
    with graphdh.trace() as trace:
        channel = Channel()
        south = channel.walls[0]
        south(channel.data)
    assert "kernel south f -> f" in str(trace.graph())
