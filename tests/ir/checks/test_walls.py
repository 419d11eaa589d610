"""Walls that a boundary handling or the script's own kernels set, and what counts as their use."""

from functools import cache

import numpy as np
import pytest
from support.advice import run

from graphdh.ir.checks.run import check
from graphdh.ir.trace_file import decode, encode

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # faults compute with garbage

HANDLING = """
from pystencils.boundaries import BoundaryHandling, Dirichlet, Neumann
dh, smooth = grid({target}, periodicity=False), kernel(v.center, mean(u), {target})
cross = [(1, 0), (-1, 0), (0, 1), (0, -1)]
walls = BoundaryHandling(dh, "u", cross, openmp=False, target={walls_on})
for side in "NSEW":
    flag = walls.set_boundary({kind}, ps.slicing.slice_from_direction(side, 2))
"""
OWN = """
dh, smooth = grid(periodicity=False), kernel(v.center, mean(u))
west = kernel(u.center, u[1, 0], iteration_slice=ps.make_slice[0, :], skip_independence_check=True)
walls = lambda: dh.run_kernel(west)
"""
STEPS = """
step = lambda: dh.run_kernel(smooth)
swap = lambda: dh.swap("u", "v")
{before}
for n in range(8):
    {body}
dh.all_to_cpu()
result = dh.gather_array("u")
"""


def handling(kind="Neumann()", target="CPU", walls_on=None):
    return HANDLING.format(kind=kind, target=target, walls_on=walls_on or target)


def steps(set_up, before, body):
    return run(set_up + STEPS.format(before=before, body=body))


def mistakes(done):
    return done.findings.at_least("warning")


@cache
def right_order(set_up):
    return steps(set_up, "", "walls(); step(); swap()")


def counts(done):
    return [(each.code, each.count) for each in mistakes(done)]


@pytest.mark.parametrize(
    "set_up", [handling(), handling(target="GPU"), OWN], ids=["host", "device", "own"]
)
@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("walls()", "step(); swap(); walls()"),
        ("walls()", "step(); swap()"),
        ("walls()", "step(); walls(); swap()"),
        ("", "n != 5 and walls(); step(); swap()"),
    ],
    ids=["last", "once", "before the swap", "one step"],
)
def test_walls_are_stale_just_where_the_result_changes(set_up, before, body):
    right, done = right_order(set_up), steps(set_up, before, body)
    expected = [] if np.array_equal(right.result, done.result) else ["stale-boundary"]
    assert (counts(right), [code for code, _ in counts(done)]) == ([], expected)


def test_a_handling_before_the_swap_is_told_to_move():
    done = steps(handling(), "walls()", "step(); walls(); swap()")
    (found,) = mistakes(done)
    assert list(check(decode(encode(done.graph.program))).errors) == [found]
    assert found.count == 7
    assert "set the buffer that the swap put away" in found.cause
    assert found.help.startswith("move that call after the swap")


def test_a_scripts_own_wall_kernel_is_named():
    (found,) = mistakes(steps(OWN, "walls()", "step(); swap()"))
    assert "after kernel 'west' had set its walls" in found.cause
    assert "call kernel 'west'" in found.help
    assert found.cells == "wall cells read: face x-, 1 layer"


@pytest.mark.parametrize(
    ("before", "body", "expected"),
    [
        ("walls(); swap(); walls(); swap()", "step(); swap()", []),
        ("", "step(); swap(); walls()", []),
        ("walls()", "step(); swap()", [("stale-boundary", 4)]),
        ("", "step(); swap()", [("stale-boundary", 8)]),
    ],
    ids=["once on each buffer", "at the end of a step", "on one buffer", "never"],
)
def test_a_constant_wall_is_needed_once_on_each_buffer(before, body, expected):
    assert counts(steps(handling("Dirichlet(1.0)"), before, body)) == expected


def test_a_constant_obstacle_is_needed_in_each_step_since_the_kernel_overwrites_it():
    block = "walls.set_boundary(Dirichlet(1.0), ps.make_slice[4:6, 3:5])\n"
    set_up = handling("Dirichlet(1.0)") + block
    assert counts(steps(set_up, "", "walls(); step(); swap()")) == []
    assert counts(steps(set_up, "walls(); swap(); walls(); swap()", "step(); swap()")) == [
        ("stale-boundary", 7)
    ]


def test_a_source_outdates_only_the_walls_next_to_it():
    def with_source(at):
        source = f'dh.cpu_arrays["u"][{at}] += 1.0'
        return mistakes(steps(handling(), "", f"walls(); {source}; step(); swap()"))

    assert not with_source("4, 3")
    assert [each.cells for each in with_source("8, 3")] == ["wall cells read: face x+, 1 layer"]


def test_a_pointwise_update_keeps_walls_only_if_all_its_inputs_have_them():
    scale, add = "kernel(u.center, u.center / 2)", "kernel(u.center, u.center + v.center)"
    loop = "walls(); dh.run_kernel(update); step(); swap()"
    assert counts(steps(handling(), f"update = {scale}", loop)) == []
    assert counts(steps(handling(), f"update = {add}", loop))[0][0] == "stale-boundary"


def test_an_exchange_that_overwrites_the_walls_is_named():
    set_up = handling().replace("periodicity=False", "periodicity=True")
    exchange = 'dh.synchronization_function(["u"])()'
    assert counts(steps(set_up, "", f"{exchange}; walls(); step(); swap()")) == []
    (found,) = mistakes(steps(set_up, "", f"walls(); {exchange}; step(); swap()"))
    assert (found.code, found.help[:14]) == ("stale-boundary", "exchange first")


def test_an_obstacle_may_move():
    move = (
        'walls.set_boundary("domain", ps.make_slice[2:8, 3]); '
        "walls.set_boundary(Neumann(), ps.make_slice[2 + n % 4 : 4 + n % 4, 3]); "
    )
    assert counts(steps(handling(), "", move + "walls(); step(); swap()")) == []


FLAGS = "flags = dh.cpu_arrays[walls.flag_array_name]\n"


@pytest.mark.parametrize(("target", "held"), [("CPU", True), ("GPU", False)])
def test_flags_that_change_behind_the_handlings_back_outdate_its_lists(target, held):
    flags = "flags" if held else "dh.cpu_arrays[walls.flag_array_name]"
    change = f"n == 5 and {flags}.__setitem__((4, 3), flag); "
    before = FLAGS * held + "walls()"
    done = steps(handling(target=target), before, change + "walls(); step(); swap()")
    (found,) = mistakes(done)
    assert (found.code, found.count, found.first_step) == ("stale-index-list", 3, 5)
    rebuild = "walls.set_boundary_where_flag_is_set(Neumann(), flag); "
    assert not mistakes(
        steps(handling(target=target), before, change + rebuild + "walls(); step(); swap()")
    )


def test_a_flag_that_is_no_boundarys_may_change():
    mark = "flags[4, 3] ^= walls.flag_interface.dtype(64); "
    assert counts(steps(handling(), FLAGS, mark + "walls(); step(); swap()")) == []


def test_a_time_loop_keeps_the_lists_that_it_was_given():
    (found,) = mistakes(
        run(
            handling()
            + """
loop = TimeLoop(steps=1)
walls.add_fixed_steps(loop)
loop.run(2)
walls.set_boundary(Neumann(), ps.make_slice[4:6, 3:5])
walls.prepare()
loop.run(2)
"""
        )
    )
    assert (found.code, found.help[:24]) == ("stale-index-list", "build the time loop anew")


UNSET = """
import sympy as sp
dh = ps.create_data_handling((8, 6))
dh.add_arrays("u, v, w, mask")
w, mask = ps.fields("w, mask: double[2D]", layout="fzyx")
x = ps.DEFAULTS.spatial_counters[0]
dh.fill("u", 1.0)
dh.fill("mask", 0.0, ghost_layers=True)
for lhs, rhs in [{kernels}]:
    dh.run_kernel(kernel(lhs, rhs, ghost_layers=1))
"""


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ("(v.center, mask.center * u[1, 0])", ["uninitialized-read"]),
        ("(v.center, sp.Piecewise((u[1, 0], x > 4), (0, True)))", ["uninitialized-read"]),
        ("(v.center, u[1, 0]), (w.center, mask.center * v.center)", ["uninitialized-read"]),
        ("(v.center, u[1, 0]), (w.center, sp.Piecewise((v.center, x < 8), (0, True)))", []),
        (
            "(v.center, u[1, 0]), (w.center, sp.Piecewise((v.center, mask.center > 0), (0, True)))",
            ["unseen"],
        ),
    ],
    ids=[
        "times zero",
        "kept by position",
        "scratch, times zero",
        "scratch, discarded by position",
        "scratch, selected by a mask",
    ],
)
def test_an_unset_cell_is_used_unless_a_select_discards_it(kernels, expected):
    found = run(UNSET.format(kernels=kernels)).findings
    assert [each.code for each in found if each.code != "unused-array"] == expected


def test_an_unset_wall_value_is_reported_where_it_is_used_with_the_lines_that_passed_it_on():
    done = run(
        """
dh = ps.create_data_handling((8, 6))
dh.add_arrays("u, v")
dh.fill("v", 1.0)
dh.run_kernel(kernel(u.center, v.center))  # copy
dh.run_kernel(kernel(u.center, u.center / 2))  # halve
dh.run_kernel(kernel(v.center, mean(u)))  # use
"""
    )
    (found,) = mistakes(done)
    assert f"script.py:{found.line}" == done.line_of("# use")
    assert found.cause == (
        f"kernel 'update_u' computed them at {done.line_of('# halve')} from what kernel 'update_u' "
        f"computed at {done.line_of('# copy')} from cells of 'v' that nothing wrote"
    )
    assert 'dh.fill("v", 0.0, ghost_layers=True)' in found.help


@pytest.mark.parametrize(
    ("otherwise", "expected"), [("u[1, 0]", "stale-ghost"), ("u.center", "unseen")]
)
def test_stale_cells_in_both_branches_of_a_select_are_an_error(otherwise, expected):
    found = run(
        f"""
import sympy as sp
dh = grid()
dh.run_kernel(kernel(v.center, sp.Piecewise((u[-1, 0], u.center > 0.5), ({otherwise}, True))))
"""
    ).findings
    assert [each.code for each in found] == [expected]


def test_a_handling_on_the_host_is_told_to_follow_the_kernel_to_the_device():
    (error,) = mistakes(
        steps(handling(target="GPU", walls_on="CPU"), "", "walls(); step(); swap()")
    )
    assert error.help.startswith("make the boundary handling of 'u' with the target of kernel")


def test_a_handling_of_the_spare_array_is_not_told_to_run_again():
    of_spare = handling().replace('(dh, "u"', '(dh, "v"')
    (error,) = mistakes(steps(of_spare, "", "walls(); step(); swap()"))
    assert error.help.startswith("make the boundary handling of 'v' for 'u' instead")


ON_VIEWS = """
dh, smooth = grid(periodicity=False), kernel(v.center, mean(u))
copy = kernel(v.center, u.center)
walls = lambda: copy(u=dh.cpu_arrays["u"][1:2], v=dh.cpu_arrays["u"][0:1])
"""


def test_a_kernel_that_copies_one_view_to_another_is_a_wall_kernel():
    assert counts(steps(ON_VIEWS, "walls()", "step(); swap()")) == [("stale-boundary", 3)]
    assert not mistakes(right_order(ON_VIEWS))


STREAMING = """
import time
f, g = ps.fields("f(4), g(4): double[2D]", layout="fzyx")
directions = enumerate([(1, 0), (-1, 0), (0, 1), (0, -1)])
stream = ps.create_kernel([ps.Assignment(g(n), f[at](n)) for n, at in directions]).compile()
dh = ps.create_data_handling((8, 6))
for field in dh.add_arrays("f(4), g(4)"):
    dh.fill(field.name, 1.0, ghost_layers=True)
begin = time.perf_counter()
for n in range(8):
    dh.run_kernel(stream)
    dh.swap("f", "g")
"""


def test_a_benchmark_of_streaming_needs_no_walls_unless_its_result_is_shown():
    assert not mistakes(run(STREAMING))
    assert counts(run(STREAMING + 'dh.max("f")')) == [("open-boundary", 7)]
