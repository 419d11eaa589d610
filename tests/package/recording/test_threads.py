"""A thread that watches a simulation sees it advance, in step with the loop's own counters."""

import _thread
import multiprocessing
import os
import sched
import signal
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from support.simulations import Counting, executed, fallbacks

FAST = {"fast": True, "compile": "always"}
either = pytest.mark.parametrize("options", [{}, FAST], ids=["recorded", "fast"])
loops = pytest.mark.parametrize("kind", ["bound_loop", "named_loop"])


@contextmanager
def watching(read, until):
    """Gives what a thread saw. It presses Ctrl-C once it has seen enough."""
    seen = []

    def watch():
        try:
            while not until(seen):
                time.sleep(0.02)
                seen.append(read())
        finally:
            _thread.interrupt_main()

    thread = threading.Thread(target=watch)
    with suppress(KeyboardInterrupt):
        thread.start()
        yield seen
    thread.join()


def advanced(seen):
    return len({value for _, value, _ in seen}) > 4


@either
@loops
@pytest.mark.parametrize("held", [False, True], ids=["asking", "holding a view"])
def test_a_time_loop_shows_each_value_between_two_readings_of_its_counter(options, kind, held):
    counting = Counting(**options)
    loop = getattr(counting, kind)()
    view = counting.dh.cpu_arrays["u"] if held else None

    def read():
        before = loop.time_steps_run
        return before, view[5, 5] if held else counting.dh.max("u"), loop.time_steps_run

    with watching(read, advanced) as seen:
        loop.run(10**12)
    assert all(before - 2 <= value <= after + 2 for before, value, after in seen)
    assert counting.dh.max("u") == loop.time_steps_run


def test_a_plain_loop_shows_each_value_between_two_readings_of_its_counter():
    counting, step = Counting(**FAST), 0
    with watching(lambda: (step, counting.dh.max("u"), step), advanced) as seen:
        while True:
            counting.step()
            step += 1
    assert all(before <= value <= after + 1 for before, value, after in seen)


@either
def test_a_captured_step_is_seen_to_advance(options):
    counting = Counting(**options)
    with counting.dh.capture() as step:
        counting.step()
    with watching(lambda: (0, counting.dh.max("u"), 0), advanced):
        step.run(10**12)
    assert counting.dh.min("u") == executed(counting.dh)["kernel_calls"] > 0


def test_a_progress_thread_that_reads_only_the_counter_leaves_the_loop_native():
    counting = Counting(**FAST)
    loop = counting.named_loop()
    loop.run(100)
    with watching(lambda: (0, loop.time_steps_run, 0), advanced):
        loop.run(10**12)
    assert executed(counting.dh)["native_kernel_calls"] > 0.9 * loop.time_steps_run
    assert fallbacks(counting.dh) == []


@either
def test_a_thread_may_change_the_arguments_of_a_running_time_loop(options):
    counting = Counting(**options)
    loop = counting.named_loop()

    def read():
        counting.arguments["gain"] = 0.0
        return counting.dh.max("u"), loop.time_steps_run

    with watching(read, lambda seen: seen and seen[-1][1] > seen[0][1] + 10_000) as seen:
        loop.run(10**12)
    assert counting.dh.max("u") == seen[0][0]


@contextmanager
def holding_the_lock(counting, seconds):
    """A thread is in the middle of a call for so long."""
    inside = threading.Event()

    def functor(_):
        inside.set()
        time.sleep(seconds)

    exchange = counting.dh.synchronization_function("u", functor=lambda *_, **__: functor)
    thread = threading.Thread(target=exchange)
    thread.start()
    inside.wait()
    yield
    thread.join()


def test_a_handler_may_make_a_call_while_its_own_thread_waits_for_the_lock():
    counting, seen = Counting(), []
    before = signal.signal(signal.SIGUSR1, lambda *_: seen.append(counting.dh.max("u")))
    main = threading.main_thread().ident
    with holding_the_lock(counting, 0.3):
        threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGUSR1)).start()
        counting.step()
    signal.signal(signal.SIGUSR1, before)
    assert (seen, counting.dh.max("u")) == ([0], 1)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_that_is_forked_during_another_threads_call_can_use_the_handling():
    counting = Counting()
    counting.step()
    with holding_the_lock(counting, 0.2):
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=lambda: os._exit(int(counting.dh.max("u")) + 4), daemon=True)
        child.start()
    child.join(30)
    assert child.exitcode == 5


def test_an_idle_thread_that_will_call_the_script_later_counts_as_watching():
    counting, woken = Counting(**FAST), threading.Event()
    scheduler = sched.scheduler(delayfunc=woken.wait)
    event = scheduler.enter(600, 0, lambda: None)
    thread = threading.Thread(target=scheduler.run)
    thread.start()
    counting.bound_loop().run(20)
    scheduler.cancel(event)
    woken.set()
    thread.join()
    assert "another thread runs" in fallbacks(counting.dh)[0]
