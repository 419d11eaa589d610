"""missing-swap, and lost-write across a swap."""

import sys
import time
import timeit
from functools import cache

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from support.devices import device  # noqa: F401

import graphdh
from graphdh.cli import main
from graphdh.testing import assert_clean

CPU, GPU = ps.Target.CPU, ps.Target.CUDA
u, v, w = ps.fields("u, v, w: double[2D]")
MEAN = (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4
RULES = {
    "smooth": (v.center, MEAN),
    "drain": (v.center, MEAN - sp.Symbol("rate") * sp.sqrt(u.center)),
    "copy_back": (u.center, v.center),
    "potential": (w.center, MEAN),
    "transport": (v.center, u.center + w[1, 0] - w[-1, 0]),
}


@cache
def kernel(name, target=CPU, simulated=None):
    config = ps.CreateKernelConfig(target=target, ghost_layers=1)
    return ps.create_kernel(ps.Assignment(*RULES[name]), config).compile()


def start(periodicity=False, **options):
    dh = graphdh.create_data_handling((8, 6), periodicity, check=True, **options)
    for field in dh.add_arrays("u, v"):
        dh.fill(field.name, 1.0, ghost_layers=True)
    dh.cpu_arrays["u"][1:-1, 1:-1] = 1 + np.random.default_rng(0).random(dh.shape)
    dh.to_gpu("u")
    return dh


def found(recorded):
    return [(each.code, each.array) for each in recorded.graph().check().at_least("warning")]


MISSING = [("missing-swap", "v")]


@pytest.mark.parametrize(("swaps", "expected"), [(0, MISSING), (1, []), (2, MISSING)])
def test_a_loop_must_swap_an_odd_number_of_times(swaps, expected):
    dh = start(periodicity=True)
    for _ in range(10):
        dh.synchronization_function(["u"])()
        dh.run_kernel(kernel("smooth"))
        for _ in range(swaps):
            dh.swap("u", "v")
    assert found(dh) == expected


def test_the_warning_counts_the_calls_and_says_how_to_swap():
    grid = start()
    for _ in range(10):
        grid.run_kernel(kernel("smooth"))
    (warning,) = grid.graph().check().warnings
    assert (warning.severity, warning.count) == ("warning", 10)
    assert warning.help.startswith('call grid.swap("u", "v") just after test_swaps.py')


def test_no_swap_is_missing_where_the_swapped_result_is_overwritten():
    dh = start()
    for step in range(10):
        dh.fill("u", 1.0 + step)
        dh.run_kernel(kernel("smooth"))
        dh.swap("u", "v")
    dh.max("u")
    assert found(dh) == []


def test_a_warning_fails_a_run_or_a_test_only_on_request(tmp_path, capsys):
    dh = start()
    for _ in range(10):
        dh.run_kernel(kernel("smooth"))
    dh.graph().export(path := str(tmp_path / "run.json"))
    assert [main(["check", path, *more]) for more in ([], ["--fail-on", "warning"])] == [0, 1]
    assert "0 errors, 1 warning, " in capsys.readouterr().out
    assert main(["run", "--fail-on", "warning", __file__]) == 2  # It needs --check.
    assert dh.graph().report()["findings"][0]["severity"] == "warning"
    assert_clean(dh)
    with pytest.raises(AssertionError, match=r"warning\[missing-swap\]"):
        assert_clean(dh, warnings=True)


def test_the_array_to_swap_is_the_state_and_not_what_is_computed_from_it():
    dh = start()
    dh.fill(dh.add_array("w").name, 0.0, ghost_layers=True)
    for _ in range(10):
        dh.run_kernel(kernel("potential"))
        dh.run_kernel(kernel("transport"))
    (warning,) = dh.graph().check().warnings
    assert warning.help.startswith('call dh.swap("u", "v")')


def test_a_swap_in_the_outer_loop_is_missing_from_the_inner_one():
    dh = start()
    for _ in range(4):
        for _ in range(5):
            dh.run_kernel(kernel("smooth"))
        dh.swap("u", "v")
        dh.max("u")
    assert found(dh) == MISSING


def test_transfers_do_not_hide_it(device):  # noqa: F811
    dh = start(default_target=GPU, simulate_gpu=device.simulated)
    for _ in range(10):
        dh.all_to_gpu()
        dh.run_kernel(kernel("smooth", GPU, device.simulated))
        dh.all_to_cpu()
    assert found(dh) == MISSING


@pytest.mark.parametrize(("shown", "expected"), [("u", MISSING), ("v", [])])
def test_with_a_changing_scalar_it_takes_a_result_that_nothing_reads(shown, expected):
    dh = start()
    for step in range(10):
        dh.run_kernel(kernel("drain"), rate=step / 100)
    dh.max(shown)
    assert found(dh) == expected


@pytest.mark.parametrize("swaps", [False, True])
def test_bare_arrays_swap_their_variables(swaps):
    a, b = np.random.default_rng(0).random((2, 10, 8))
    a, b = a.copy(), b.copy()
    with graphdh.trace(check=True) as trace:
        for _ in range(10):
            kernel("smooth")(u=a, v=b)
            if swaps:
                a, b = b, a
    assert found(trace) == [("missing-swap", "b")] * (not swaps)


@pytest.mark.parametrize("how", ["kernel", "numpy", "kept"])
def test_copying_the_result_back_is_as_good_even_when_it_has_converged(how):
    dh = start()
    if how != "kept":  # Through a kept array, only a change of the values shows.
        dh.fill("u", 1.0)
    kept = (dh.cpu_arrays["u"], dh.cpu_arrays["v"]) if how == "kept" else None
    for _ in range(10):
        dh.run_kernel(kernel("smooth"))
        if how == "kernel":
            dh.run_kernel(kernel("copy_back"))
        elif kept:
            kept[0][...] = kept[1]
        else:
            dh.cpu_arrays["u"][...] = dh.cpu_arrays["v"]
    assert found(dh) == []


def test_a_result_that_each_step_reads_needs_no_swap():
    dh = start()
    for _ in range(10):
        dh.run_kernel(kernel("smooth"))
        dh.max("v")
    assert found(dh) == []


@pytest.mark.parametrize(("shown", "expected"), [("", []), ("v", []), ("u", MISSING)])
def test_a_timed_loop_is_a_benchmark_unless_its_input_is_taken_for_its_result(shown, expected):
    dh, begin = start(), time.perf_counter()
    for _ in range(10):
        dh.run_kernel(kernel("smooth"))
    assert time.perf_counter() > begin
    for name in shown:
        dh.max(name)
    assert found(dh) == expected


def repeat(call):
    timeit.timeit(call, number=10)


def test_timeit_makes_a_benchmark():
    dh = start()
    repeat(lambda: dh.run_kernel(kernel("smooth")))
    assert found(dh) == []


def test_a_warm_up_may_repeat_itself():
    dh = start()
    for _ in range(5):
        dh.run_kernel(kernel("smooth"))
    for _ in range(5):
        dh.run_kernel(kernel("smooth"))
        dh.swap("u", "v")
    assert found(dh) == []


def step(dh):
    dh.run_kernel(kernel("smooth"))
    dh.swap("u", "v")


LOST, MISPLACED = [("lost-write", "u")], [("missing-swap", "u")]


@pytest.mark.parametrize(("steps", "expected"), [(3, LOST), (4, [])])
def test_a_kept_array_is_the_spare_after_an_odd_number_of_swaps(steps, expected):
    dh = start()
    field = dh.cpu_arrays["u"]
    for _ in range(steps):
        step(dh)
    field[4, 3] += 1.0
    step(dh)
    assert found(dh) == expected


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the line watcher needs Python 3.12")
def test_a_write_through_a_kept_array_is_reported_at_its_own_line():
    dh = start()
    field = dh.cpu_arrays["u"]
    for _ in range(10):
        field[4, 3] += 1.0
        dh.run_kernel(kernel("smooth"))
        dh.swap("u", "v")
    (error,) = dh.graph().check().errors
    assert (error.site.text, error.count) == ("field[4, 3] += 1.0", 5)
    assert error.cells == "cells lost: inner cells [4:5, 3:4]"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the line watcher needs Python 3.12")
def test_a_fixed_value_is_lost_too_although_the_spare_still_holds_it():
    dh = start()
    step(dh)
    field, taken_at = dh.cpu_arrays["u"], sys._getframe().f_lineno
    for _ in range(10):
        field[4, 3] = 5.0
        dh.run_kernel(kernel("smooth"))
        dh.swap("u", "v")
    (error,) = dh.graph().check().errors
    assert (error.code, error.cells) == ("lost-write", "cells lost: inner cells [4:5, 3:4]")
    assert f"took it as 'u' at test_swaps.py:{taken_at}," in error.cause


def test_an_addition_to_a_whole_view_is_reported_at_its_own_line():
    a, b, smooth = np.ones((10, 8)), np.ones((10, 8)), kernel("smooth")
    source = a[4:6, 3]
    with graphdh.trace(check=True) as trace:
        for _ in range(10):
            source += 1.0
            smooth(u=a, v=b)
            a, b = b, a
    assert [each.site.text for each in trace.graph().check().errors] == ["source += 1.0"]


@pytest.mark.parametrize("follows", [False, True])
def test_a_variable_that_does_not_follow_the_swap_of_bare_arrays_loses_its_writes(follows):
    a, b, smooth = np.ones((10, 8)), np.ones((10, 8)), kernel("smooth")
    field = a
    with graphdh.trace(check=True) as trace:
        for _ in range(10):
            if follows:
                field = a
            field[4, 3] += 1.0
            smooth(u=a, v=b)
            a, b = b, a
    errors = [(each.code, each.site.text) for each in trace.graph().check().errors]
    assert errors == [("lost-write", "field[4, 3] += 1.0")] * (not follows)


def test_a_fixed_value_may_be_written_into_both_bare_arrays():
    a, b = np.ones((10, 8)), np.ones((10, 8))
    with graphdh.trace(check=True) as trace:
        for _ in range(10):
            a[4, 3] = b[4, 3] = 9.0
            kernel("smooth")(u=a, v=b)
            a, b = b, a
    assert found(trace) == []


def test_a_source_that_is_added_between_the_kernel_and_the_swap_is_lost():
    dh = start()
    for _ in range(10):
        dh.run_kernel(kernel("smooth"))
        dh.cpu_arrays["u"][4, 3] += 1.0
        dh.swap("u", "v")
    assert found(dh) == MISPLACED


@pytest.mark.parametrize("both", [False, True])
def test_a_swap_before_the_kernel_loses_the_initial_values_unless_both_arrays_have_them(both):
    dh = start()
    if both:
        dh.cpu_arrays["v"][...] = dh.cpu_arrays["u"]
    for _ in range(10):
        dh.swap("u", "v")
        dh.run_kernel(kernel("smooth"))
    assert found(dh) == MISPLACED * (not both)


@pytest.mark.parametrize("idiom", ["both", "followed", "cleared"])
def test_correct_writes_through_kept_arrays_are_not_lost(idiom):
    dh = start()
    now, spare = dh.cpu_arrays["u"], dh.cpu_arrays["v"]
    for count in range(10):
        if idiom == "both":
            now[4, 3] = spare[4, 3] = count
        elif idiom == "followed":
            now[4, 3] += 1.0
        else:
            spare[1:-1, 1:-1] = 0.0
        step(dh)
        if idiom != "both":
            now, spare = spare, now
    assert found(dh) == []


def test_the_old_values_may_serve_as_scratch_for_a_residual():
    dh = start()
    for _ in range(10):
        dh.run_kernel(kernel("smooth"))
        change = dh.cpu_arrays["u"][1:-1, 1:-1]
        change -= dh.gather_array("v")
        assert abs(change).max() > 0
        del change
        dh.swap("u", "v")
    assert found(dh) == []


before, now, after = ps.fields("before, now, after: double[2D]")


@cache
def leapfrog():
    rate = sp.Symbol("rate")
    value = (1 + rate) * now.center - rate * before.center + 0.1 * (now[1, 0] - now[-1, 0])
    return ps.create_kernel(ps.Assignment(after.center, value)).compile()


def wave(order, rate=1.0):
    dh = graphdh.create_data_handling((8, 6), check=True)
    for field in dh.add_arrays("before, now, after"):
        dh.fill(field.name, 1.0, ghost_layers=True)
    for _ in range(12):
        dh.run_kernel(leapfrog(), rate=rate)
        for action in order.split(", "):
            dh.swap(*action.split()) if " " in action else dh.max(action)
    return [each.message for each in dh.graph().check().at_least("warning")]


@pytest.mark.parametrize(
    "order",
    [
        "before now, now after, now",
        "now, before, after, before now, now after",
        "now after, before after, now, after",
    ],
)
def test_three_levels_may_rotate_by_either_pair_of_swaps_and_be_read_before_or_after(order):
    assert wave(order) == []


@pytest.mark.parametrize(
    ("order", "words"),
    [
        ("now after, before now, now", "applies its stencil to 'now', which is not the newest"),
        ("now after, now", "extrapolates from 'before', which never changes"),
        ("before now, now, now after", "reads 'now' between the swaps"),
        ("before now, now", "values that nothing reads into 'after'"),
    ],
)
def test_three_levels_that_do_not_rotate_properly_get_a_warning(order, words):
    (message,) = wave(order)
    assert words in message


def test_relaxing_towards_a_fixed_array_is_no_extrapolation():
    assert wave("now after, now", rate=-0.5) == []


def test_a_kernel_s_result_that_a_misplaced_swap_discards_is_lost():
    dh = start()
    dh.fill("u", 1.0)
    dh.run_kernel(kernel("copy_back"))
    for _ in range(5):
        dh.swap("u", "v")
        dh.run_kernel(kernel("smooth"))
    assert found(dh) == MISPLACED


@cache
def coupled():
    p, q = ps.fields("p, q: double[2D]")
    rules = [ps.Assignment(v.center, MEAN), ps.Assignment(q.center, p[1, 0] + p[-1, 0] - u.center)]
    return ps.create_kernel(rules).compile()


@pytest.mark.parametrize(("shown", "expected"), [("p", [("missing-swap", "q")]), ("u", [])])
def test_a_second_result_that_nothing_reads_lacks_a_swap_only_if_its_source_is_shown(
    shown, expected
):
    dh = start()
    for field in dh.add_arrays("p, q"):
        dh.fill(field.name, 1.0, ghost_layers=True)
    for _ in range(10):
        dh.run_kernel(coupled())
        dh.swap("u", "v")
    dh.max(shown)
    assert found(dh) == expected
