import gc
import io
import pdb
import signal
import sys
import threading
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import pystencils as ps
import pytest
from lbmpy import LBStencil, Stencil
from lbmpy.advanced_streaming import LBMPeriodicityHandling
from pystencils.timeloop import TimeLoop
from support import held_scripts
from support.held_scripts import ARRAYS, REACH, compare, run
from support.simulations import Counting, Heat, assert_same, diffusion, executed

import graphdh
from graphdh.ir.ops import Exchange, View
from graphdh.ir.program import walk
from graphdh.recording.watching import prover

watched = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
NATIVE = {"fast": True, "compile": "always"}


def count(recorded, kind):
    return sum(n for op, n in walk(recorded.graph().program.body) if isinstance(op, kind))


@pytest.mark.parametrize("seed", range(8))
def test_a_random_script_sees_what_it_sees_on_stock(seed):
    options = NATIVE if seed % 4 else {"fast": True, "check": True}
    assert compare(held_scripts.script(seed), **options)["kernel_calls"]


@watched
@pytest.mark.parametrize("part", range(4))
def test_each_way_to_reach_an_array_finds_it_up_to_date(part):
    """Each follows a proven loop, in a function, so that work is waiting when it comes."""
    steps = "for _ in range(3):\n    step()\n    turn()\n    hook()\n    sim.advance()\n"
    reaches = (each.replace("@", ARRAYS[n % 3]) for n, each in enumerate(REACH[part::4]))
    compare("\n".join(f"{steps}{each}" for each in reaches), **NATIVE)


PROVEN = {
    "counted": "for i in range(40):\n    step()",
    "until a time": "while t < 10:\n    t += 0.25\n    step(0.1 * math.sin(t) ** 2)",
    "enumerated": "for i, w in enumerate(noise.random(40)):\n    x = i\n    step(0.1 * w)",
    "over a list": "times = [0.1] * 40\nfor rate in times:\n    step(rate)",
    "with a series": "for i in range(40):\n    step(0.1 * wavelet[i % 16] + 0.01 * np.sin(i))",
    "with a method": "for _ in range(40):\n    sim.advance()",
    "with a decorator": "for _ in range(40):\n    wrapped(rate=0.1)",
    "with keywords": "for _ in range(40):\n    kernel(u=a, v=b, **params)\n    a, b = b, a",
    "with a print": "for i in range(40):\n    turn()\n    if i % 9 == 0:\n        print(f'{i:3d}')",
    "with a log": "for i in range(40):\n    turn()\n    log.append((i, t))",
    "with a rare use": "for i in range(40):\n    turn()\n    if i > 50:\n        see(a)",
    "with a closure": "def solve(p, q):\n    def one():\n        nonlocal p, q\n"
    "        kernel(u=p, v=q, rate=0.1)\n        p, q = q, p\n"
    "    for _ in range(40):\n        one()\nsolve(a, b)",
    "recursive": "for _ in range(10):\n    cycle(1)",
    "on time levels": "for i in range(40):\n"
    "    kernel(u=levels[:, :, i % 2], v=levels[:, :, 1 - i % 2], rate=0.1)",
    "passing kept arrays": "for _ in range(40):\n    kernel(u=kept, v=b, rate=0.1)\n    b[0] = 1",
    "with copies": "for _ in range(40):\n    a[0], a[-1] = a[-2], a[1]\n"
    "    a[:, 0] = 1.0\n    turn()",
}


@watched
@pytest.mark.parametrize("loop", PROVEN)
def test_an_ordinary_loop_runs_natively_with_no_view_between_its_steps(loop):
    source = f"{PROVEN[loop]}\nsee(kept)\nsee(a)\nsee(b)\nsee(levels)\nsee(sim.old)"
    stock = run(source)
    with graphdh.trace(**NATIVE) as trace:
        np.testing.assert_allclose(run(source), stock, rtol=1e-12)
    assert executed(trace)["native_kernel_calls"] >= 38
    assert count(trace, View) < 16


@watched
@pytest.mark.parametrize("options", [{}, {"check": True}], ids=["recorded", "checked"])
def test_the_trace_has_one_view_for_each_access(options):
    heat = Heat(graphdh.create_data_handling, **options)
    kept = heat.dh.cpu_arrays["u"]
    for step in range(100):
        heat.step()
        if step % 25 == 10:
            kept[2, 2] += 1.0
    views = (op for op, n in walk(heat.dh.graph().program.body) for _ in range(n))
    assert sum(isinstance(op, View) and op.held for op in views) == 4 + 1  # and one at `graph()`


@watched
def test_a_handling_outside_any_trace_defers_calls_on_a_kept_array():
    stock, heat = Heat().run(60), Heat(graphdh.create_data_handling, **NATIVE, strict=True)
    kept = heat.dh.cpu_arrays["u"]
    heat.run(60)
    np.testing.assert_allclose(kept, stock.dh.cpu_arrays["u"], rtol=1e-13)
    assert executed(heat.dh)["native_kernel_calls"] == 60


@watched
@pytest.mark.parametrize("strategy", ["threads=1,depth=5,rows=2", "threads=2,depth=3,rows=1"])
@pytest.mark.parametrize("order", ["rows first", "columns first"])
def test_ghost_copies_by_numpy_are_tiled_in_time(monkeypatch, strategy, order):
    def solve():
        old, new = (np.asfortranarray(np.random.default_rng(0).random((34, 50))) for _ in range(2))
        kernel, axes = diffusion(), (0, 1) if order == "rows first" else (1, 0)
        for _ in range(31):
            for axis in axes:
                layers = old.swapaxes(0, axis)
                layers[0], layers[-1] = layers[-2], layers[1]
            kernel(u=old, v=new, rate=0.2)
            old, new = new, old
        return np.stack([old, new])

    monkeypatch.setenv("GRAPHDH_STRATEGY", strategy)
    stock = solve()
    with graphdh.trace(**NATIVE, strict=True) as trace:
        np.testing.assert_allclose(solve(), stock, rtol=1e-13)
    assert count(trace, Exchange) == 4 * 30 and count(trace, View) == 2
    assert executed(trace)["native_kernel_calls"] == 31


def steps_shown(*arrays):
    return max(each[5, 5] for each in arrays)


def holding(**options):
    """Two arrays, of which the newer shows the steps made."""
    counting = Counting(**options)
    return counting, (counting.dh.cpu_arrays["u"], counting.dh.cpu_arrays["v"])


def test_a_timers_handler_sees_each_step_that_the_loop_has_counted():
    (counting, arrays), seen, made = holding(**NATIVE), [], 0
    before = signal.signal(signal.SIGVTALRM, lambda *_: seen.append(steps_shown(*arrays) - made))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002, 0.002)
    try:
        while len(seen) < 20:
            counting.step()
            made += 1
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert set(seen) <= {0, 1}


def test_the_collector_runs_no_finaliser_on_arrays_that_lag():
    (counting, arrays), seen, log, thresholds = holding(**NATIVE), [], [], gc.get_threshold()

    class Cycle:
        def __del__(self):
            seen.append(steps_shown(*arrays) - len(log))

    garbage = Cycle()
    garbage.itself = garbage
    del garbage
    for step in range(5000):
        counting.step()
        log.append([step])
    gc.collect()
    assert seen in ([0], [1]) and gc.get_threshold() == thresholds


def test_another_thread_sees_each_step():
    (counting, arrays), seen, made = holding(**NATIVE), [], [0]

    def look():
        while len(seen) < 10:
            before, shown = made[0], steps_shown(*arrays)
            seen.append(before <= shown)
            time.sleep(0.002)

    thread = threading.Thread(target=look)
    thread.start()
    while len(seen) < 10:
        counting.step()
        made[0] += 1
    thread.join()
    assert all(seen)


def test_a_mapped_array_is_written_at_once(tmp_path):
    old = np.asfortranarray(np.random.default_rng(0).random((9, 8)))
    kernel = diffusion()
    new = np.asarray(np.memmap(tmp_path / "cells", float, "w+", shape=(9, 8), order="F"))
    with graphdh.trace(**NATIVE) as trace:
        for _ in range(30):
            kernel(u=old, v=new, rate=0.1)
        loop = TimeLoop(steps=1)
        loop.add_call(kernel, {"u": old, "v": new, "rate": 0.1})
        loop.run(30)
    assert not executed(trace)["native_kernel_calls"] and new.any()


def test_a_second_handling_on_the_same_memory_finds_it_up_to_date():
    def solve(create, **options):
        first, second = Heat(create, **options), Heat(create, **options)
        second.dh.cpu_arrays["u"] = first.dh.cpu_arrays["u"]
        for _ in range(10):
            first.step()
            first.step()
            second.step()
        return second

    assert_same(solve(graphdh.create_data_handling, **NATIVE), solve(ps.create_data_handling))


@pytest.mark.parametrize("reader", ["no one", "a second handling", "a trace"])
def test_an_array_passed_to_a_handling_is_up_to_date_for_calls_that_others_record(reader):
    def solve(create, **options):
        first, second, kernel = Heat(create, **options), Heat(create, **options), diffusion()
        shared, result = (np.array(first.dh.cpu_arrays["u"], order="F") for _ in range(2))
        read = partial(second.dh.run_kernel, kernel) if reader == "a second handling" else kernel
        with graphdh.trace(**options) if options and reader == "a trace" else nullcontext():
            for step in range(12):
                first.dh.run_kernel(kernel, v=shared, rate=0.01 * step)
                read(u=shared, v=result, rate=0.1)
                read(u=result, v=shared, rate=0.1)
        return np.stack([shared, result])

    mine = solve(graphdh.create_data_handling, **NATIVE)
    np.testing.assert_allclose(mine, solve(ps.create_data_handling), rtol=1e-12)


def test_lbmpys_exchange_on_a_stock_handling_finds_the_arrays_up_to_date():
    def solve(trace):
        dh, kernel = ps.create_data_handling((7, 5), periodicity=True), diffusion()
        dh.add_array("f", 9, layout="fzyx")
        cells = dh.cpu_arrays["f"]
        cells[...] = np.random.default_rng(0).random(cells.shape)
        exchange = LBMPeriodicityHandling(LBStencil(Stencil.D2Q9), dh, "f")
        with trace:
            for _ in range(12):
                kernel(u=cells[:, :, 1], v=cells[:, :, 3], rate=0.1)
                kernel(u=cells[:, :, 3], v=cells[:, :, 1], rate=0.1)
                exchange()
        return cells

    stock = solve(nullcontext())
    np.testing.assert_allclose(solve(graphdh.trace(**NATIVE)), stock, rtol=1e-12)


@watched
def test_a_proof_that_is_cut_short_anywhere_still_ends_in_time(monkeypatch):
    source = "kernel(u=old, v=new, rate=0.1)\nfor _ in (0,):\n    pass\nseen = new[3, 3]"
    kernel, (old, new) = diffusion(), (np.zeros((9, 7), order="F") for _ in range(2))
    with graphdh.trace(**NATIVE):
        for most in range(1, 12):
            monkeypatch.setattr(prover, "_MOST_INSTRUCTIONS", most)
            old.fill(most)
            names = {"kernel": kernel, "old": old, "new": new}
            exec(source, names)
            assert names["seen"] == pytest.approx(most)


def test_a_debugger_sees_each_step_and_leaves_the_watcher_working():
    (counting, arrays), shown = holding(**NATIVE), io.StringIO()
    commands = io.StringIO("p int(steps_shown(*arrays))\nnext\nnext\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=shown, nosigint=True, readrc=False)
    tracer, seen = sys.gettrace(), []
    try:
        for step in range(1, 61):
            counting.step()
            if step == 20:
                debugger.set_trace()
            if step % 10 == 0:
                seen.append(arrays[0][5, 5])
    finally:
        sys.settrace(tracer)
        # The debugger outlives the test, and the handling would keep the patches in.
        counting = debugger.curframe_locals = None
    assert "(Pdb) 20\n" in shown.getvalue() and seen == [10, 20, 30, 40, 50, 60]


def test_a_trace_function_sees_each_step():
    (counting, arrays), seen = holding(**NATIVE), set()

    def run():
        for _ in range(20):
            counting.step()

    def each_line(frame, *_):
        seen.add(steps_shown(*arrays))
        return each_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: each_line if frame.f_code is run.__code__ else None)
    try:
        run()
    finally:
        sys.settrace(before)
    assert seen == set(range(21))


@watched
def test_the_tool_and_the_collector_are_given_back():
    gc.collect()
    thresholds = gc.get_threshold()
    compare("for _ in range(9):\n    turn()", **NATIVE)
    gc.collect()
    assert not any(map(sys.monitoring.get_tool, range(3, 6)))
    assert gc.get_threshold() == thresholds


@watched
def test_a_notebooks_cells_are_watched():
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    main, handler = sys.modules["__main__"], signal.getsignal(signal.SIGUSR1)
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    shell.user_ns["kernel"] = diffusion()
    cells = [
        held_scripts.SET_UP,
        "for _ in range(40):\n    turn()\n    step()",
        "see(a); see(kept)",
    ]
    try:
        with graphdh.trace(**NATIVE) as trace:
            assert all(shell.run_cell(each, silent=True).success for each in cells)
    finally:
        sys.modules["__main__"] = main
        signal.signal(signal.SIGUSR1, handler)
    np.testing.assert_allclose(shell.user_ns["seen"], run("\n".join(cells[1:])), rtol=1e-12)
    assert executed(trace)["native_kernel_calls"] == 80
