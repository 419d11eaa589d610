import os
import signal
import threading

import numpy as np
import pystencils as ps
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.simulations import Heat, assert_same, executed, fallbacks, summation

import graphdh


def fast(**options):
    return Heat(graphdh.create_data_handling, fast=True, **{"compile": "always", **options})


def rotate(heat, _):
    heat.step()
    heat.dh.swap("v", "w")


def write(heat, index):
    heat.dh.cpu_arrays["u"][2, 2] = index


def steer(heat, _):
    total = np.zeros(1)
    heat.dh.run_kernel(summation(), total=total)
    heat.step(0.1 if total[0] > 17 else 0.2)


def keep(heat, _):
    heat.kept = heat.dh.cpu_arrays["v"]


def write_through_kept(heat, index):
    if hasattr(heat, "kept"):
        heat.kept[3, 3] += index


ACTIONS = [
    lambda heat, _: heat.step(),
    lambda heat, index: heat.step(0.2 / (index + 1)),
    lambda heat, index: heat.dh.fill("v", index, slice_obj=ps.make_slice[1:3, :]),
    lambda heat, _: heat.seen.append(heat.dh.max("u", ghost_layers=True)),
    lambda heat, _: heat.run(9),
    lambda heat, _: vars(heat).pop("kept", None),
    *(rotate, write, steer, keep, write_through_kept),
]
phases = st.lists(
    st.tuples(st.lists(st.sampled_from(ACTIONS), max_size=3), st.integers(1, 12)), max_size=4
)


@settings(max_examples=60)
@given(phases, st.sampled_from(["auto", "always"]))
def test_the_host_always_sees_what_stock_would_show(script, compile):
    stock, mine = Heat(), fast(compile=compile)
    for heat in (stock, mine):
        heat.seen = []
        for actions, count in script:
            for index in range(count):
                for action in actions:
                    action(heat, index)
    np.testing.assert_allclose(mine.seen, stock.seen, rtol=1e-13)
    assert_same(mine, stock)


def test_a_plain_loop_with_a_changing_scalar_runs_natively():
    stock, mine = Heat(), fast()
    for heat in (stock, mine):
        for index in range(101):
            heat.step(0.2 / (index + 1))
    assert_same(mine, stock)
    assert executed(mine.dh)["native_kernel_calls"] == executed(mine.dh)["kernel_calls"] == 101


def test_removed_transfers_are_really_not_made():
    heat, made = fast(default_target=ps.Target.CUDA, simulate_gpu=True, compile="auto"), []
    handler = heat.dh.array_handler
    for way in ("upload", "download"):
        copy = getattr(handler, way)
        setattr(handler, way, lambda *arrays, copy=copy: made.append(copy(*arrays)))
    for _ in range(50):
        heat.dh.all_to_gpu()
        heat.step()
        heat.dh.all_to_cpu()
    assert_same(heat, Heat().run(50))
    assert len(made) <= executed(heat.dh)["uploads"] + executed(heat.dh)["downloads"] <= 6


@pytest.mark.usefixtures("unwatched")
def test_a_kept_view_is_a_fallback_with_its_remedy():
    heat = fast()
    view = heat.dh.gather_array("u")
    heat.run(20)
    assert (view == Heat().run(20).dh.gather_array("u")).all()
    (fallback,) = heat.dh.graph().program.fallbacks
    assert "still holds the 'u' that it took here" in fallback.reason
    assert (fallback.site.text, fallback.calls) == ('view = heat.dh.gather_array("u")', 30)


def test_a_kept_view_of_another_array_is_no_obstacle():
    heat = fast()
    view = heat.dh.cpu_arrays["w"]
    assert_same(heat.run(100), Heat().run(100))
    assert (executed(heat.dh)["native_kernel_calls"], fallbacks(heat.dh)) == (100, [])
    assert view is heat.dh.cpu_arrays["w"]


def test_a_custom_functor_may_call_the_handling():
    stock, mine = Heat(), fast()
    for heat in (stock, mine):

        def functor(array, dh=heat.dh, periodic=heat.exchange):
            periodic()
            dh.fill("u", array[0, 2], slice_obj=ps.make_slice[0, :])

        heat.exchange = heat.dh.synchronization_function("u", functor=lambda *_, f=functor, **__: f)
        heat.run(30)
    assert_same(mine, stock)


def test_index_lists_may_be_slices_of_one_array_that_changes():
    entry = np.dtype([("x", np.int64), ("y", np.int64), ("value", float)], align=True)
    listed = ps.Field.create_generic("listed", 1, entry, field_type=ps.FieldType.INDEXED)
    u = ps.fields("u: double[2D]", layout="fzyx")
    stock, mine = Heat(), fast()
    inject = ps.create_kernel(
        ps.Assignment(u.center, listed[0]("value")), index_field=listed
    ).compile()
    for heat in (stock, mine):
        cells = np.array([(1, 2, 0), (3, 4, 0), (5, 1, 0)], entry)
        for step in range(30):
            cells["value"] = step
            heat.dh.run_kernel(inject, listed=cells[:2])
            heat.step()
    assert_same(mine, stock)
    assert (cells["value"] == 29).all()


def test_a_reduction_that_steers_the_loop_is_no_fallback():
    stock, mine = Heat(), fast(strict=True)
    for heat in (stock, mine):
        for index in range(6):
            steer(heat.run(40), index)
    assert_same(mine, stock)
    assert executed(mine.dh)["native_kernel_calls"] >= 240


def test_a_checkerboard_fill_is_left_to_numpy():
    stock, mine = Heat(shape=(70, 70)), fast(shape=(70, 70))
    for heat in (stock, mine):
        for step in range(5):
            heat.dh.fill("u", step, slice_obj=ps.make_slice[::2, ::2])
            heat.step()
    assert_same(mine, stock)
    assert "use a kernel" in fallbacks(mine.dh)[0]


def test_a_host_access_in_every_step_is_a_fallback_at_its_line():
    heat = fast(compile="auto")
    for _ in range(100):
        heat.run(1).dh.max("u")
    assert [reason[:26] for reason in fallbacks(heat.dh)] == ["this line may use an array"]
    assert_same(heat, Heat().run(100))


@pytest.mark.usefixtures("unwatched")
def test_strict_makes_a_fallback_an_error():
    heat = fast(strict=True)
    view = heat.dh.cpu_arrays["u"]
    with pytest.raises(graphdh.GraphdhError, match="keep a copy instead"):
        heat.run(20)
    assert np.isfinite(view).all()


def test_the_queue_is_bounded():
    heat = fast(shape=(512, 512))
    replayer = heat.dh._table.recorder.deferral.driver
    heat.run(1500)
    assert replayer.executed["kernel_calls"] > 0


def test_an_exception_loses_no_queued_call():
    with pytest.raises(ZeroDivisionError), graphdh.trace(fast=True, compile="always"):
        heat = Heat()
        for step in range(40, -1, -1):
            heat.step(0.1 * step / step)
    assert_same(heat, Heat().run(40))


def test_ctrl_c_leaves_the_arrays_as_after_the_recorded_calls():
    heat = fast()
    heat.run(50).state()
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        while True:
            heat.step(1e-6)
    totals = heat.dh.graph().report(check=False)["recorded"]
    stock = Heat().run(50)
    for _ in range(totals["swaps"] - 50):
        stock.step(1e-6)
    if totals["exchanges"] > totals["swaps"]:
        stock.exchange()
    if totals["kernel_calls"] > totals["swaps"]:
        stock.dh.run_kernel(stock.diffuse, rate=1e-6)
    assert_same(heat, stock)


@pytest.mark.parametrize("options", [{}, {"fast": True, "compile": "always"}])
def test_threads_may_share_a_trace(options):
    results = []

    def simulate():
        heat = Heat()
        for _ in range(20):
            heat.run(150).dh.max("u")
        results.append(heat)

    expected = Heat().run(3000)
    with graphdh.trace(**options) as trace:
        threads = [threading.Thread(target=simulate) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(results) == 3
    for heat in results:
        assert_same(heat, expected)
    assert executed(trace)["kernel_calls"] == 9000
