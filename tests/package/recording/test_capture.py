import os
import signal
import threading

import pytest
from support.simulations import Heat, assert_same, executed

import graphdh


def captured(**options):
    heat = Heat(graphdh.create_data_handling, **{"fast": True, "compile": "always", **options})
    with heat.dh.capture() as step:
        heat.step()
    return heat, step


def test_capturing_runs_nothing():
    heat, _ = captured()
    assert executed(heat.dh)["kernel_calls"] == 0
    assert_same(heat, Heat())


@pytest.mark.parametrize("counts", [[0], [1], [2], [101], [3, 4, 5]])
def test_running_is_repeating_the_block(counts):
    heat, step = captured()
    for count in counts:
        step.run(count)
    assert_same(heat, Heat().run(sum(counts)))
    assert executed(heat.dh)["kernel_calls"] == sum(counts)


def test_the_runs_are_one_native_loop():
    heat, step = captured()
    step.run(500)
    step.run(501)
    assert "loop 1001:" in str(heat.dh)
    assert executed(heat.dh)["native_kernel_calls"] == 1001


def test_it_needs_no_flag():
    heat, step = captured(fast=False, compile="auto")
    step.run(7)
    assert_same(heat.run(2), Heat().run(9))


def test_one_line_may_have_two_scalars_in_a_step():
    stock, heat = Heat(), captured()[0]
    with heat.dh.capture() as step:
        for rate in (0.1, 0.2, 0.1):
            heat.step(rate)
    step.run(5)
    for rate in (0.1, 0.2, 0.1) * 5:
        stock.step(rate)
    assert_same(heat, stock)


@pytest.mark.parametrize("access", [lambda dh: dh.cpu_arrays["u"], lambda dh: dh.max("u")])
def test_a_host_access_inside_the_block_is_refused_and_undoes_its_swaps(access):
    heat, _ = captured()
    with pytest.raises(graphdh.GraphdhError, match="move this line out"), heat.dh.capture() as step:
        heat.step()
        access(heat.dh)
    assert_same(heat, Heat())
    with pytest.raises(graphdh.GraphdhError, match="without an error"):
        step.run(1)


def test_a_call_that_the_step_could_not_repeat_is_refused():
    (heat, _), (other, _), stock = captured(), captured(), Heat()
    with pytest.raises(graphdh.GraphdhError, match=r"one graphdh\.trace"), heat.dh.capture():
        other.step()
    with pytest.raises(graphdh.GraphdhError, match="no array of the handling"), heat.dh.capture():
        stock.dh.run_kernel(stock.diffuse, rate=0.1)
    assert_same(other, Heat())


def test_a_step_outlives_changes_to_arrays_that_it_does_not_use():
    heat, step = captured()
    heat.dh.cpu_arrays["w"] = heat.dh.cpu_arrays["w"].copy("C")
    step.run(3)
    assert_same(heat, Heat().run(3))


def test_a_step_whose_arrays_changed_layout_is_refused():
    heat, step = captured()
    heat.dh.cpu_arrays["u"] = heat.dh.cpu_arrays["u"].copy("C")
    with pytest.raises(graphdh.GraphdhError, match="capture it again"):
        step.run(1)


def test_ctrl_c_stops_after_a_whole_step():
    heat, step = captured()
    step.run(2)
    threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        step.run(10**12)
    totals = heat.dh.graph().report(check=False)
    assert totals["recorded"]["kernel_calls"] == totals["recorded"]["swaps"] < 10**12
    assert totals["recorded"]["kernel_calls"] == totals["executed"]["kernel_calls"]
