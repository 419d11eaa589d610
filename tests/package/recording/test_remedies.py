"""Each fallback names its line and its cost, and goes away when its advice is followed."""

import threading

import numpy as np
import pystencils as ps
import pytest
from pystencils.timeloop import TimeLoop
from support.simulations import Counting, Heat, assert_same, executed

import graphdh


def kept_snapshot(heat, cured):
    for _ in range(4):
        snapshot = heat.dh.gather_array("u").copy() if cured else heat.dh.gather_array("u")
        heat.run(101)
    return snapshot


def kept_for_writing(heat, cured):
    source = None if cured else heat.dh.cpu_arrays["u"]
    for _ in range(4):
        (heat.dh.cpu_arrays["u"] if cured else source)[3, 3] += 1
        heat.run(100)


def finished_time_loop(heat, cured):
    loop = heat.timeloop(TimeLoop())
    loop.run(100)
    if cured:
        del loop
    heat.run(400)


def own_array(heat, cured):
    values = np.ones((9, 7), order="F")
    if cured:
        heat.dh.cpu_arrays["u"][...] = values
    else:
        heat.dh.cpu_arrays["u"] = values
    heat.run(400)


def frequent_access(heat, cured):
    for step in range(1200):
        heat.step()
        if step % (300 if cured else 2) == 0:
            heat.dh.max("u")


def passed_arrays(heat, cured):
    for _ in range(400):
        if cured:
            heat.dh.run_kernel(heat.diffuse, rate=0.1)
        else:
            heat.diffuse(u=heat.dh.cpu_arrays["u"], v=heat.dh.cpu_arrays["v"], rate=0.1)


def custom_functor(heat, cured):
    functor = {} if cured else {"functor": ps.slicing.get_periodic_boundary_functor}
    heat.exchange = heat.dh.synchronization_function(["u"], **functor)
    heat.run(400)


def python_in_time_loop(heat, cured):
    loop = heat.timeloop(TimeLoop())
    if cured:
        loop.add_post_run_function(list)
    else:
        loop.add_call(list, {})
    loop.run(400)


def masked_in_time_loop(heat, cured):
    if not cured:
        heat.dh.cpu_arrays["u"] = np.ma.masked_array(heat.dh.cpu_arrays["u"].copy("K"))
    heat.timeloop(TimeLoop()).run(400)


CASES = [
    (kept_snapshot, "still holds the 'u' that it took here", "snapshot = "),
    (kept_for_writing, "take it again wherever you write", "source = "),
    (own_array, "copy its values instead", 'heat.dh.cpu_arrays["u"] = values'),
    (frequent_access, "every twenty steps or more", "heat.dh.max"),
    (passed_arrays, "leave it to dh.run_kernel", "heat.diffuse("),
    (custom_functor, "leave `functor` out", "self.exchange()"),
    (python_in_time_loop, "from a pre- or post-run function", "loop.run"),
    (masked_in_time_loop, "use a plain, writable array", "heat.timeloop"),
]


def run(script, cured):
    stock, heat = Heat(), Heat(graphdh.create_data_handling, fast=True, compile="always")
    if script is frequent_access and not cured:  # "always" would replay even two steps
        heat = Heat(graphdh.create_data_handling, fast=True)
    script(stock, cured)
    script(heat, cured)
    assert_same(heat, stock)
    return heat.dh.graph().program.fallbacks, executed(heat.dh)


@pytest.mark.parametrize(("script", "advice", "line"), CASES)
@pytest.mark.usefixtures("unwatched")
def test_following_the_advice_ends_the_fallback(script, advice, line):
    (fallback,), totals = run(script, cured=False)
    assert advice in fallback.reason
    assert fallback.site.text.startswith(line)
    assert 400 <= fallback.calls <= totals["kernel_calls"] + totals["exchanges"] + totals["swaps"]
    fallbacks, totals = run(script, cured=True)
    assert fallbacks == ()
    assert totals["native_kernel_calls"] >= totals["kernel_calls"] - 1


@pytest.mark.usefixtures("unwatched")
def test_deleting_a_finished_time_loop_ends_the_fallbacks_of_its_arrays():
    fallbacks, _ = run(finished_time_loop, cured=False)
    assert ["delete any finished TimeLoop" in each.reason for each in fallbacks] == [True, True]
    assert run(finished_time_loop, cured=True)[0] == ()


def test_a_loop_beside_a_thread_is_native_once_it_holds_no_array():
    bound, named, done = *(Counting(fast=True, compile="always") for _ in "ab"), threading.Event()
    thread = threading.Thread(target=lambda: done.wait())
    thread.start()
    try:
        bound.bound_loop().run(100)
        named.named_loop().run(100)
    finally:
        done.set()
        thread.join()
    (fallback,) = bound.dh.graph().program.fallbacks
    assert ("add dh.run_kernel and dh.swap" in fallback.reason, fallback.calls) == (True, 200)
    assert executed(named.dh)["native_kernel_calls"] == 100


@pytest.mark.parametrize("rate", [np.array(0.125), 0.125])
def test_a_scalar_in_an_array_is_a_fallback_where_stock_accepts_one(rate):
    device = {"default_target": ps.Target.CUDA, "simulate_gpu": True}
    heat = Heat(graphdh.create_data_handling, fast=True, **device)
    for _ in range(10):
        heat.step(rate)
    advised = ["pass a float" in each.reason for each in heat.dh.graph().program.fallbacks]
    assert advised == [True] * isinstance(rate, np.ndarray)


def test_accesses_during_set_up_are_not_held_against_the_loop():
    heat = Heat(graphdh.create_data_handling, fast=True)
    for cell in range(3):
        heat.dh.fill("w", cell)
        heat.dh.max("w")
    for _ in range(100):
        heat.dh.min("u")
    for _ in range(40):
        heat.run(100).dh.max("u")
    assert heat.dh.graph().program.fallbacks == ()


@pytest.mark.usefixtures("unwatched")
def test_a_fallback_that_costs_next_to_nothing_is_left_out():
    heat = Heat(graphdh.create_data_handling, fast=True, compile="always")
    view = heat.dh.cpu_arrays["u"]
    heat.run(10)
    assert len(heat.dh.graph().program.fallbacks) == 1
    del view
    assert heat.run(5000).dh.graph().program.fallbacks == ()
