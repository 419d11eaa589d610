"""Wherever a signal arrives, its handler sees and leaves what it would on stock pystencils."""

import gc
import random
import signal
import sys
import time
from contextlib import contextmanager

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from support.simulations import Counting, Heat, assert_same, diffusion, executed, summation

import graphdh

FAST = {"fast": True, "compile": "always"}
either = pytest.mark.parametrize("options", [{}, FAST], ids=["recorded", "fast"])
# The tests set the interval timer themselves.
pytestmark = pytest.mark.timeout(600, method="thread")


class Stop(Exception):
    pass


@contextmanager
def handling(number, handler):
    before = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def every(seconds, handler):
    with handling(signal.SIGALRM, handler):
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def signalling_at_random(chance, mean_gap):
    """Raise SIGUSR1 between two instructions, about once in `mean_gap` of them."""
    countdown = [chance.randrange(1, 2 * mean_gap)]

    def each_instruction(frame, event, _):
        # Nothing in the IR knows of the recorder, so one place in it is as good as another.
        if "/ir/" in frame.f_code.co_filename and "rolling" not in frame.f_code.co_filename:
            return None
        frame.f_trace_opcodes = True
        countdown[0] -= 1
        if not countdown[0]:
            countdown[0] = chance.randrange(1, 2 * mean_gap)
            signal.raise_signal(signal.SIGUSR1)
        return each_instruction

    before, sys._getframe().f_trace_opcodes = sys.gettrace(), True
    sys.settrace(each_instruction)
    try:
        yield
    finally:
        sys.settrace(before)


def diffuse(heat, kernel, rate):
    heat.dh.run_kernel(kernel, rate=rate)


def random_calls(chance):
    """Loops of single calls, with scalars that change, host accesses and reductions."""
    kinds = [
        lambda heat, n: heat.exchange(),
        lambda heat, n: diffuse(heat, heat.diffuse, 0.1),
        lambda heat, n: diffuse(heat, heat.diffuse, 0.2 / (1 + n)),
        lambda heat, n: heat.dh.swap("u", "v"),
        lambda heat, n: heat.dh.swap("v", "w"),
        lambda heat, n: heat.dh.fill("v", n % 3, slice_obj=ps.make_slice[1:3, :]),
        lambda heat, n: heat.dh.gather_array("u").sum(),
        lambda heat, n: heat.dh.run_kernel(summation(), total=np.zeros(1)),
    ]
    calls = []
    for _ in range(3):
        body = chance.choices(kinds, [4, 4, 4, 5, 1, 1, 0.5, 0.5], k=chance.randint(2, 4))
        calls += body * chance.randint(2, 25)
    return calls


def states_on_stock(calls):
    heat = Heat()
    states = [heat.state()]
    for number, call in enumerate(calls):
        call(heat, number)
        states.append(heat.state())
    return states


def is_among(state, states):
    return any(np.allclose(state, each, rtol=1e-12, atol=0) for each in states)


@either
@pytest.mark.parametrize("seed", range(6))
def test_a_handler_at_any_instruction_sees_the_state_before_or_after_the_call(options, seed):
    chance = random.Random(seed)
    calls, seen, number = random_calls(chance), [], 0
    states, heat = states_on_stock(calls), Heat(graphdh.create_data_handling, **options)
    with (
        handling(signal.SIGUSR1, lambda: seen.append((number, heat.state()))),
        signalling_at_random(chance, 4000),
    ):
        for number, call in enumerate(calls):
            call(heat, number)
    assert seen
    assert [at for at, state in seen if not is_among(state, states[at : at + 2])] == []
    assert is_among(heat.state(), states[-1:])


@either
@pytest.mark.parametrize("seed", range(12))
def test_a_handler_that_raises_leaves_a_whole_call_and_a_working_handling(options, seed):
    chance = random.Random(seed)
    calls, number = random_calls(chance), 0
    states, heat = states_on_stock(calls), Heat(graphdh.create_data_handling, **options)

    def stop():
        raise Stop

    with pytest.raises(Stop), handling(signal.SIGUSR1, stop), signalling_at_random(chance, 6000):
        for number, call in enumerate(calls):
            call(heat, number)
        number = len(calls)
        raise Stop
    assert gc.isenabled()
    stock, state = Heat(), heat.state()
    assert is_among(state, states[number : number + 2])
    for name, values in zip("uvw", state, strict=True):
        stock.dh.cpu_arrays[name][...] = values
    assert_same(heat.run(30), stock.run(30))


@either
@pytest.mark.parametrize("seed", range(4))
def test_a_handler_may_run_the_interrupted_line_with_another_scalar(options, seed):
    dh = graphdh.create_data_handling((6, 5), **options)
    u = dh.add_array("u")
    dh.fill("u", 0.0, ghost_layers=True)
    update = ps.Assignment(u.center, u.center + sp.Symbol("t"))
    kernel, added = ps.create_kernel(update, ghost_layers=1).compile(), []

    def add(value):
        dh.run_kernel(kernel, t=value)
        added.append(value)

    add(0.0)  # Naming a kernel reads the callers' variables, which a trace function must not.
    with handling(signal.SIGUSR1, lambda: add(1e6)), signalling_at_random(random.Random(seed), 900):
        for step in range(400):
            add(float(step // 50))
    assert 1e6 in added
    assert dh.max("u") == sum(added)
    assert [c.kwargs["t"] for c in dh.call_queue if isinstance(c, graphdh.KernelCall)].count(
        1e6
    ) == added.count(1e6)


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGHUP, signal.SIGRTMIN])
def test_any_signal_waits_for_the_end_of_a_capture_block(number):
    counting, seen = Counting(**FAST), []
    with handling(number, lambda: seen.append(counting.dh.max("u"))):
        counting.step()
        with counting.dh.capture():
            counting.step()
            signal.raise_signal(number)
            counting.step()
    assert seen == [1]


def test_signals_that_arrive_apart_each_get_their_call_however_long_they_wait():
    counting, seen = Counting(), []
    with handling(signal.SIGUSR1, lambda: seen.append(True)), counting.dh.capture():
        for _ in range(3):
            signal.raise_signal(signal.SIGUSR1)
            time.sleep(0.06)
    assert len(seen) == 3


def test_a_checkpoint_agrees_with_the_counter_of_a_plain_loop():
    counting, step, lags = Counting(**FAST), 0, []
    with every(0.03, lambda: lags.append(step - counting.dh.gather_array("u").min())):
        while len(lags) < 10:
            counting.step()
            step += 1
    assert set(lags) <= {0, -1}
    assert executed(counting.dh)["native_kernel_calls"] > step / 2


@either
@pytest.mark.parametrize("kind", ["bound_loop", "named_loop"])
def test_a_checkpoint_agrees_with_the_counter_of_a_time_loop_and_may_end_it(options, kind):
    counting, lags = Counting(**options), []
    loop = getattr(counting, kind)()

    def checkpoint():
        lags.append(loop.time_steps_run - counting.dh.min("u"))
        if len(lags) == 5:
            sys.exit(3)

    with pytest.raises(SystemExit), every(0.03, checkpoint):
        loop.run(10**12)
    assert set(lags) == {0}
    assert counting.dh.max("u") == loop.time_steps_run == executed(counting.dh)["kernel_calls"]


@either
def test_a_rapid_timer_does_not_starve_a_captured_step(options):
    counting, seen = Counting(**options), []
    with counting.dh.capture() as step:
        counting.step()
    with every(0.002, lambda: seen.append(counting.dh.gather_array("u")[0, 0])):
        step.run(100_000)
    assert counting.dh.min("u") == 100_000
    assert seen == sorted(seen)


@either
def test_a_handler_may_change_the_arguments_of_a_running_time_loop(options):
    counting, changed_at = Counting(**options), []
    loop = counting.named_loop()

    def steer():
        if changed_at:
            raise Stop
        changed_at.append(loop.time_steps_run)
        counting.arguments["gain"] = 0.0

    with pytest.raises(Stop), every(0.05, steer):
        loop.run(10**12)
    assert counting.dh.max("u") == changed_at[0] < loop.time_steps_run


def test_a_custom_functor_can_be_interrupted():
    heat, seen = Heat(graphdh.create_data_handling), []

    def functor(_):
        signal.raise_signal(signal.SIGUSR1)
        assert seen

    with handling(signal.SIGUSR1, lambda: seen.append(heat.dh.max("u"))):
        heat.dh.synchronization_function("u", functor=lambda *_, **__: functor)()
    assert seen == [Heat().dh.max("u")]


def test_a_finaliser_sees_a_whole_step():
    counting, step, lags = Counting(**FAST), 0, []

    class Probe:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            lags.append(step - counting.dh.max("u"))

    thresholds = gc.get_threshold()
    gc.set_threshold(5)
    try:
        for _ in range(20):
            for _ in range(30):
                counting.step()
                step += 1
            Probe()
            counting.dh.min("u")
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    assert set(lags) <= {0, -1}
    assert counting.dh.max("u") == 600


def test_the_script_sees_only_its_own_handlers():
    def own(*_):
        pass

    before = signal.signal(signal.SIGUSR1, own)
    with graphdh.trace():
        Heat().dh.run_kernel(diffusion(), rate=0.1)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.signal(signal.SIGUSR1, own) is own
    assert signal.signal(signal.SIGUSR1, before) is own
