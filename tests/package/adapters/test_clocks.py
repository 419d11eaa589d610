import datetime
import gc
import pickle
import sys
import time
import timeit
from time import perf_counter as imported_earlier
from types import ModuleType

import pytest
from support.simulations import Counting

import graphdh

CLOCKS = {
    "perf_counter": lambda: time.perf_counter(),
    "time_ns": lambda: time.time_ns(),
    "monotonic": lambda: time.monotonic(),
    "process_time": lambda: time.process_time(),
    "default_timer": lambda: timeit.default_timer(),
    "timeit": lambda: timeit.timeit("pass", number=1),
    "datetime": lambda: datetime.datetime.now(datetime.UTC),
    "imported earlier": lambda: imported_earlier(),
}


def waits(counting):
    return bool(counting.dh._table.recorder.log.waiting)


def queued():
    counting = Counting(fast=True)
    for _ in range(30):
        counting.step()
    assert waits(counting)
    return counting


@pytest.mark.parametrize("clock", CLOCKS)
def test_reading_a_clock_runs_the_queue(clock):
    counting = queued()
    assert CLOCKS[clock]()
    assert not waits(counting)


def test_a_progress_bar_runs_the_queue_only_once_much_is_waiting():
    bar = ModuleType("tqdm.std")
    exec("import time\ndef update(): return time.time()", vars(bar))
    counting = queued()
    bar.update()
    assert waits(counting)
    for _ in range(1_000_000):
        counting.step()
        bar.update()
        if not waits(counting):
            break
    assert 1000 < counting.dh.max("u") < 100_000


def test_a_clock_is_used_like_stocks():
    with graphdh.trace(fast=True):

        class Timer:
            clock = time.perf_counter

        class Moment(datetime.datetime):
            pass

        assert Timer().clock() <= pickle.loads(pickle.dumps(time.perf_counter))()
        assert type(Moment.now()) is Moment and time.perf_counter.__name__ == "perf_counter"


def test_the_clocks_are_put_back():
    def clocks():
        own = vars(sys.modules[__name__])["imported_earlier"]
        return time.time, own, timeit.timeit.__defaults__, vars(datetime.datetime)["now"]

    gc.collect()  # of handlings that earlier tests have left
    before = clocks()
    with graphdh.trace(fast=True):
        assert all(a != b for a, b in zip(clocks(), before, strict=True))
    assert clocks() == before
    with graphdh.trace():
        assert clocks() == before
