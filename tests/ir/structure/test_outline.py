"""The outline of a recorded script has that script's loops and functions."""

import signal
from dataclasses import replace

import numpy as np
import pytest
from pystencils.timeloop import TimeLoop
from support import sketches
from support.simulations import Counting, counting_kernel
from support.stories import story

import graphdh
from graphdh.ir import trace_file
from graphdh.ir.ops import Loop, Site
from graphdh.ir.program import Program
from graphdh.ir.structure import Outline, entries_in

STEP = ["exchange", "kernel", "swap"]
CALLED = [{"Counting.step": STEP}]


@pytest.fixture
def sim():
    return Counting(shape=(4, 4))


def test_output_and_checkpoints_are_marks_on_one_step(sim, tmp_path):
    for step in range(3000):
        sim.step()
        if step % 250 == 0:
            sim.dh.max("u")
        if step % 1000 == 999:
            sim.dh.min("u")
    expected = [{"3,000": [*CALLED, {"every 250 steps": ["max"]}, {"every 1,000 steps": ["min"]}]}]
    assert story(sim.dh) == expected
    sim.dh.graph().export(tmp_path / "run.json")
    assert story(trace_file.load(tmp_path / "run.json")) == expected


@pytest.mark.parametrize(
    ("steps", "mark"),
    [
        ({0}, "first step only"),
        ({29}, "last step only"),
        ({11}, "12th step only"),
        (range(1, 30), "all but the first step"),
        (range(29), "all but the last step"),
        (range(5), "first 5 steps only"),
        (range(5, 9), "6th to 9th step"),
        (range(1, 30, 2), "every 2 steps, from the 2nd"),
        (range(14, 30, 5), "every 5 steps, from the 15th"),
        ({0, 8, 16, 24, 29}, "every 8 steps, and one more"),
        (range(0, 12, 5), "in 3 of 30 steps"),
        ({1, 2, 4, 8, 16}, "in 5 of 30 steps"),
    ],
)
def test_a_mark_says_in_which_steps(sim, steps, mark):
    for step in range(30):
        if step in steps:
            sim.dh.max("u")
        sim.step()
    assert story(sim.dh) == [{"30": [{mark: ["max"]}, *CALLED]}]


def test_two_arms_of_a_branch_are_never_one_step(sim):
    for step in range(10):
        if step % 2:
            sim.dh.max("u")
        else:
            sim.dh.min("u")
    ((count, _),) = story(sim.dh)[0].items()
    assert count == "10"


@pytest.mark.parametrize("options", [{}, {"fast": True, "compile": "always"}], ids=str)
def test_one_function_from_two_lines_keeps_the_count_of_each(options):
    sim = Counting(shape=(4, 4), **options)

    def advance(steps):
        for _ in range(steps):
            sim.step()

    advance(700)
    advance(300)
    assert story(sim.dh) == [{"advance": [{"700": CALLED}]}, {"advance": [{"300": CALLED}]}]


def test_nested_loops_with_no_op_between_them_are_told_apart_by_their_ranges(sim):
    for frame in range(12):
        for _ in range(5):
            sim.step()
        if frame % 6 == 0:
            sim.dh.max("u")
    assert story(sim.dh) == [{"12": [{"5": CALLED}, {"every 6 iterations": ["max"]}]}]


def test_nested_loops_that_nothing_tells_apart_are_counted_together(sim):
    for steps in (3, 4, 8):
        for _ in range(steps):
            sim.step()
    assert story(sim.dh) == [{"15 in all": CALLED}]


def test_a_loop_whose_runs_differ_has_their_range(sim):
    for steps in (3, 4, 8):
        while steps:
            sim.step()
            steps -= 1
        sim.dh.max("u")
    assert story(sim.dh) == [{"3": [{"3 to 8": CALLED}, "max"]}]


def test_iterations_that_make_no_op_are_not_claimed_to_be_absent(sim):
    for step in range(100):
        if step % 10 == 0:
            sim.step()
    assert story(sim.dh) == [{"10 or more": [{"10 times in all": CALLED}]}]
    sim.dh.max("u")  # This shows that no exception ended the loop.
    assert story(sim.dh) == [{"100": [{"in 10 of 100 steps": CALLED}]}, "max"]


def test_two_branches_that_take_turns_do_not_halve_the_count(sim):
    for step in range(20):
        if step % 2 == 0:
            sim.dh.max("u")
        if step % 2 == 1:
            sim.dh.min("u")
    sim.exchange()
    assert story(sim.dh) == [{"20": [{"in 10 of 20 steps": ["max", "min"]}]}, "exchange"]


def test_a_loop_that_may_have_been_left_early_is_not_given_its_range(sim):
    for step in range(100):
        if step % 2:
            sim.dh.max("u")
        if step == 9:
            break
    try:
        for step in range(100):
            if step % 2:
                sim.dh.min("u")
            1 / (9 - step)
    except ZeroDivisionError:
        sim.exchange()
    hedged = [{"5 or more": [{"5 times in all": [verb]}]} for verb in ("max", "min")]
    assert story(sim.dh) == [*hedged, "exchange"]


def test_a_solver_in_each_step_leaves_the_steps_their_count(sim):
    for step in range(6):
        residual = 2 + step
        while residual := residual - 1:
            sim.step()
        if step % 3 == 0:
            sim.dh.max("u")
    sim.exchange()
    inside = [{"21 in all": CALLED}, {"in 2 of 6 iterations": ["max"]}]
    assert story(sim.dh) == [{"6": inside}, "exchange"]


def test_the_stages_of_a_step_do_not_multiply_a_while_loop(sim):
    step = 0
    while (step := step + 1) <= 20:
        for _ in range(3):
            sim.step()
        if step % 5 == 0:
            sim.dh.max("u")
    assert story(sim.dh) == [{"20": [{"3": CALLED}, {"every 5 iterations": ["max"]}]}]


def test_a_loop_over_arrays_does_not_change_the_count_of_the_loop_around_it(sim):
    for _ in range(6):
        for name in ("u", "v"):
            sim.dh.max(name)
    step = 0
    while (step := step + 1) <= 8:
        for name in ("u", "v"):
            sim.dh.min(name)
    assert story(sim.dh) == [{"6": ["max", "max"]}, {"8": ["min", "min"]}]


def test_a_call_that_leaves_an_op_out_is_not_said_to_be_like_another(sim):
    def step(exchanges):
        if exchanges:
            sim.exchange()
        sim.dh.run_kernel(sim.kernel, gain=1.0)
        sim.dh.swap("u", "v")

    step(True)
    step(False)
    assert ", as " not in repr(sim.dh.graph())


def test_the_listing_of_a_repeated_function_keeps_its_own_counts_and_marks(sim):
    def advance(steps, period):
        for step in range(steps):
            sim.step()
            if step % period == 0:
                sim.dh.max("u")

    advance(40, 5)
    advance(30, 5)
    advance(30, 6)
    listing = repr(sim.dh.graph())
    assert "advance(), 1 call, as above, loop × 30" in listing
    assert "every 6 steps" in listing


def test_a_loop_over_arrays_is_no_box(sim):
    for name in "uv":
        sim.dh.max(name)
    assert story(sim.dh) == ["max", "max"]


def test_variables_that_trade_arrays_leave_one_step():
    a, b, kernel = np.zeros((6, 6)), np.zeros((6, 6)), counting_kernel()
    with graphdh.trace() as recorded:
        for _ in range(501):
            kernel(u=a, v=b, gain=1.0)
            a, b = b, a
    assert story(recorded) == [{"501": ["kernel"]}]


def test_a_time_loop_of_two_steps_has_one_with_the_real_count(sim):
    loop = sim.bound_loop()
    loop.add_pre_run_function(lambda: sim.dh.max("u"))
    for _ in range(3):
        loop.run(500)
    assert story(sim.dh)[-1] == {"3": ["max", {"500": ["exchange", "kernel"]}]}


def test_a_call_that_a_step_makes_twice_does_not_double_the_count(sim):
    loop = TimeLoop(steps=1)
    for _ in range(2):
        loop.add_call(sim.exchange, {})
        loop.add_call(sim.dh.run_kernel, {"kernel_function": sim.kernel, "gain": 1.0})
    loop.add_call(sim.dh.swap, {"name1": "u", "name2": "v"})
    loop.run(40)
    assert story(sim.dh) == [{"40": ["exchange", "kernel", *STEP]}]


def test_a_time_loop_of_python_functions_has_their_boxes(sim):
    loop = TimeLoop(steps=1)
    loop.add_call(sim.step, {})
    loop.run(25)
    assert story(sim.dh) == [{"25": CALLED}]


def test_a_captured_step_is_a_loop_of_its_own_within_a_sweep():
    with graphdh.trace() as recorded:
        for size in (4, 5, 6):
            sim = Counting(shape=(size, size))
            with sim.dh.capture() as step:
                sim.exchange()
                sim.dh.run_kernel(sim.kernel, gain=float(size))
            step.run(50)
    assert story(recorded) == [{"3": [{"50": ["exchange", "kernel"]}]}]


def test_the_levels_of_a_recursion_share_one_box():
    def cycle(levels):
        levels[0].exchange()
        if levels[1:]:
            cycle(levels[1:])
        else:
            levels[0].dh.max("u")

    with graphdh.trace() as recorded:
        levels = [Counting(shape=(size, size)) for size in (16, 8, 4)]
        for _ in range(8):
            cycle(levels)
    deeper = {"all but the deepest level": [{"cycle": []}]}
    inside = ["exchange", deeper, {"deepest level only": ["max"]}]
    assert story(recorded) == [{"8": [{"cycle": inside}]}]


def test_a_generator_is_inside_the_loop_that_draws_on_it(sim):
    def frames():
        for _ in range(4):
            for _ in range(6):
                sim.step()
            yield

    for _ in frames():
        sim.dh.max("u")
    assert story(sim.dh) == [{"4": [{"frames": [{"6": CALLED}]}, "max"]}]


def test_a_signal_handler_does_not_break_the_loop_that_it_interrupts(sim):
    before = signal.signal(signal.SIGUSR1, lambda *_: sim.dh.max("u"))
    try:
        for step in range(20):
            sim.exchange()
            if step == 7:
                signal.raise_signal(signal.SIGUSR1)
            sim.dh.swap("u", "v")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert story(sim.dh) == [{"20": ["exchange", {"8th step only": ["max"]}, "swap"]}]


def test_a_wrapper_for_one_call_gives_way_to_the_line_that_calls_it(sim):
    def reduce(how):
        how("u")

    reduce(sim.dh.max)
    reduce(sim.dh.min)
    *_, first, second = entries_in(Outline(sim.dh.graph().program).items)
    assert (first.site.text, second.site.text) == ("reduce(sim.dh.max)", "reduce(sim.dh.min)")


def test_a_function_that_only_calls_another_gets_no_box(sim):
    def wrapper():
        sim.step()

    for _ in range(5):
        wrapper()
    assert story(sim.dh) == [{"5": CALLED}]


def test_what_the_optimiser_moves_out_of_a_loop_stands_outside_it(sim):
    sim.dh.add_array("w")
    fixed = sim.dh.synchronization_function(["w"])
    sim.dh.fill("w", 1.0)
    sim.dh.fill("u", 1.0)
    for _ in range(20):
        sim.exchange()
        sim.dh.run_kernel(sim.kernel, gain=1.0)
        fixed()
        sim.dh.swap("u", "v")
    assert story(sim.dh.graph().optimize().program) == ["exchange", {"20": STEP}]


def test_an_op_that_a_pass_adds_without_a_site_does_not_break_the_loop(sim):
    for _ in range(20):
        sim.step()
    *setup, loop = sim.dh.graph().program.body
    added = replace(loop, body=(sketches.gather(sketches.host("u")), *loop.body))
    expected = {"20": [{"Counting.step": ["gather_array", *STEP]}]}
    assert story(Program((*setup, added))) == [expected]


def test_without_callers_the_loops_are_those_of_the_ir():
    assert story(sketches.with_output()) == [{"20": [{"100": STEP}, "gather_array"]}]


def test_without_callers_the_copies_of_a_step_are_still_one_loop(sim):
    def stripped(node):
        if isinstance(node, Loop):
            return replace(node, body=tuple(map(stripped, node.body)))
        return replace(node, site=Site(node.site.file, node.site.line))

    for step in range(400):
        sim.step()
        if step % 25 == 0:
            sim.dh.max("u")
        if step % 150 == 149:
            sim.dh.min("u")
    old = Program(tuple(map(stripped, sim.dh.graph().program.body)))
    (loop,) = story(old)
    assert loop["400"][:3] == STEP
    assert {"every 25 steps": ["max"]} in loop["400"]


def test_a_billion_steps_are_counted_without_being_followed():
    program = sketches.heat(site=Site("old.py", 3))
    *setup, loop, output = program.body
    huge = Loop(10**6, (replace(loop, count=10**9), output))
    assert story(replace(program, body=(*setup, huge))) == [
        {"1,000,000": [{"1,000,000,000": STEP}, "gather_array"]}
    ]
