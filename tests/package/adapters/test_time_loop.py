import gc
import os
import signal
import threading

import numpy as np
import pytest
from pystencils.timeloop import TimeLoop
from support.simulations import Heat, assert_same, diffusion, executed, fallbacks

import graphdh

FAST = {"fast": True, "compile": "always"}
either = pytest.mark.parametrize("options", [{}, FAST], ids=["recorded", "fast"])


def looping(**options):
    heat = Heat(graphdh.create_data_handling, **options)
    return heat, heat.timeloop(heat.dh.create_timeloop(steps=2))


@either
@pytest.mark.parametrize("steps", [0, 1, 2, 7, 40])
def test_a_run_is_stocks_for_any_count(options, steps):
    heat, loop = looping(**options)
    loop.run(steps)
    assert loop.time_steps_run == steps
    assert_same(heat, Heat().run(steps))
    assert executed(heat.dh)["kernel_calls"] == steps


def test_a_run_is_one_record_that_holds_its_calls():
    heat, loop = looping()
    loop.run(5)
    run = heat.dh.call_queue[-1]
    assert (run.timeloop, run.time_steps, run.asts) == (loop, 5, (heat.diffuse.kernel,))
    kinds = [type(call).__name__ for call in run.calls if not isinstance(call, graphdh.HostAccess)]
    assert kinds == ["Communication", "KernelCall"] * 5 + ["Swap"]
    del loop
    gc.collect()
    assert run.timeloop is None


def test_bound_arguments_put_no_view_between_the_steps():
    heat, loop = looping(**FAST)
    loop.run(100)
    assert str(heat.dh.graph()).splitlines()[-5:] == [
        "loop 50 (100 steps):",
        "  exchange u (224 B)",
        "  kernel update_v @u -> @v rate=0.1",
        "  exchange v (224 B)",
        "  kernel update_v @v -> @u rate=0.1",
    ]
    assert executed(heat.dh)["native_kernel_calls"] == 100


@either
def test_a_python_function_runs_in_every_step_and_is_a_fallback(options):
    stock, (heat, loop) = Heat(), looping(**options)
    for each, its_loop in ((stock, stock.timeloop(TimeLoop())), (heat, loop)):

        def source(dh=each.dh):
            dh.cpu_arrays["u"][3, 3] += 1

        its_loop.add_call(source, {})
        its_loop.run(20)
    assert_same(heat, stock)
    assert ["'source'" in reason for reason in fallbacks(heat.dh)] == [True] * bool(options)


def test_a_loop_of_python_functions_alone_is_recorded_and_is_a_fallback():
    heat, loop = Heat(graphdh.create_data_handling, **FAST), TimeLoop(1)
    loop.add_call(heat.step, {})
    loop.run(6)
    assert len(heat.dh.call_queue[-1].calls) == 18
    assert "'step'" in fallbacks(heat.dh)[0]


@either
def test_the_benchmark_methods_count_their_steps(options):
    heat, loop = looping(**options)
    assert loop.benchmark_run(5, init_time_steps=1) > 0
    assert loop.time_steps_run == 8
    assert_same(heat, Heat().run(8))
    steps, seconds = loop.run_time_span(0.01)
    assert seconds >= 0.01
    assert loop.time_steps_run == 8 + steps == executed(heat.dh)["kernel_calls"]


@either
def test_ctrl_c_ends_the_run_at_a_step_and_is_swallowed_as_on_stock(options):
    heat, loop = looping(**options)
    ended = []
    loop.add_post_run_function(lambda: ended.append(True))
    loop.run(2)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    loop.run(10**12)
    assert ended == [True, True]
    assert executed(heat.dh)["kernel_calls"] == loop.time_steps_run < 10**12


def test_a_loop_may_span_a_live_handling_and_one_whose_trace_has_ended():
    with graphdh.trace():
        ended = Heat()
    heat, loop = looping()
    ended.timeloop(loop).run(8)
    assert_same(ended, Heat().run(8))
    assert_same(heat, ended)


def test_two_live_loops_at_one_line_keep_their_records_apart():
    heat, first = looping()
    loops = [first, heat.timeloop(TimeLoop())] * 2
    for loop in loops:
        loop.run(2)
    assert [c.timeloop for c in heat.dh.call_queue if isinstance(c, graphdh.TimeloopRun)] == loops


def test_a_loop_on_stock_arrays_is_left_alone():
    stock, (bystander, _) = Heat(), looping(**FAST)
    start = len(bystander.dh.call_queue)
    stock.timeloop(TimeLoop()).run(5)
    assert_same(stock, Heat().run(5))
    assert (len(bystander.dh.call_queue), fallbacks(bystander.dh)) == (start, [])


def add_a_function(heat, loop):
    loop.add_pre_run_function(lambda: loop.add_call(lambda: heat.dh.fill("u", 2.0), {}))


def add_a_kernel(heat, loop):
    arguments = heat.dh.get_kernel_kwargs(diffusion("w", "u"), rate=0.2)
    loop.add_pre_run_function(lambda: loop.add_call(diffusion("w", "u"), arguments))


def add_calls_while_running(heat, loop):
    loop.add_call(lambda: loop.time_steps_run == 4 and loop.add_call(heat.step, {}), {})


def add_a_kernel_without_its_scalar(heat, loop):
    loop.add_call(heat.diffuse, heat.dh.get_kernel_kwargs(heat.diffuse))


def add_a_kernel_with_a_wrong_array(heat, loop):
    heat.dh.add_array("single", dtype=np.float32)
    arrays = heat.dh.cpu_arrays
    loop.add_call(heat.diffuse, {"u": arrays["single"], "v": arrays["w"], "rate": 0.1})


def add_a_function_that_raises_later(heat, loop):
    loop.add_call(lambda: 1 / (6 - loop.time_steps_run), {})
    loop.add_call(heat.step, {})


@either
@pytest.mark.parametrize("method", ["run", "benchmark_run"])
@pytest.mark.parametrize(
    "change",
    [
        *(add_a_function, add_a_kernel, add_calls_while_running),
        *(add_a_kernel_without_its_scalar, add_a_kernel_with_a_wrong_array),
        add_a_function_that_raises_later,
    ],
)
def test_a_loop_that_changes_or_raises_leaves_what_stock_leaves(options, method, change):
    def outcome(heat):
        loop, raised = heat.timeloop(TimeLoop()), None
        change(heat, loop)
        try:
            getattr(loop, method)(20)
        except Exception as error:
            raised = repr(error)
        return raised, loop.time_steps_run

    gc.collect()  # so that no other test's handling keeps the hooks in
    expected, heat = outcome(stock := Heat()), Heat(graphdh.create_data_handling, **options)
    assert outcome(heat) == expected
    assert_same(heat, stock)


@either
def test_a_subclass_need_not_be_hashable(options):
    class Comparable(TimeLoop):
        def __eq__(self, other):
            return True

    heat = Heat(graphdh.create_data_handling, **options)
    heat.timeloop(Comparable()).run(8)
    assert_same(heat, Heat().run(8))


@either
def test_a_transfer_that_a_subclass_replaces_runs_in_every_step(options):
    uploads = []

    class Counting(graphdh.GraphDataHandling):
        def to_gpu(self, name):
            uploads.append(name)

    dh, loop = Counting((4, 4), **options), TimeLoop(1)
    dh.add_array("u")
    loop.add_call(dh.fill, {"array_name": "u", "val": 1.0})
    loop.run(50)
    assert uploads == ["u"] * 50
