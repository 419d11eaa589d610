"""Each finding's cause is true of the script, and its help, followed to the letter, cures it.

In a script, lines that end in `# right` belong only to the version that a person has corrected,
and lines that end in `# wrong` only to the faulty one.
"""

import re

import numpy as np
import pytest
from support.advice import run, with_calls_inserted

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # faults compute with garbage


def without(mark, script):
    return "".join(line for line in script.splitlines(True) if not line.endswith(f"# {mark}\n"))


def faulty(script):
    return run(without("right", script))


def assert_cured(script, edited):
    mended, right = run(edited), run(without("wrong", script))
    assert not mended.findings.errors, edited
    np.testing.assert_array_equal(mended.result, right.result)


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new)


KERNEL_AND_SWAP = """
dh, smooth = grid(), kernel(v.center, mean(u))
for _ in range(5):
    dh.synchronization_function(["u"])()  # right
    dh.run_kernel(smooth)
    dh.swap("u", "v")
result = dh.gather_array("u")
"""
TWO_HANDLINGS = """
levels, smooth = [grid(), grid(size=(4, 4))], kernel(v.center, mean(u))
for _ in range(4):
    levels[0].synchronization_function(["u"])()
    levels[1].synchronization_function(["u"])()  # right
    for level in levels:
        level.run_kernel(smooth)
        level.swap("u", "v")
result = levels[1].gather_array("u")
"""
SLIP_WALLS = """
from lbmpy import LBMConfig, LBStencil, create_lb_function
from lbmpy.boundaries import FreeSlip, LatticeBoltzmannBoundaryHandling
dh = ps.create_data_handling((8, 6), (True, False))
for name in ("src", "dst"):
    dh.add_array(name, values_per_cell=9)
    dh.fill(name, 0.0, ghost_layers=True)
dh.cpu_arrays["src"][1:-1, 1:-1] = noise(8, 6, 9) / 100
stream = create_lb_function(lbm_config=LBMConfig(relaxation_rate=1.5))
walls = LatticeBoltzmannBoundaryHandling(stream.method, dh, "src", openmp=False)
walls.set_boundary(FreeSlip(LBStencil("D2Q9"), (0, 1)), ps.make_slice[:, 0])
walls.set_boundary(FreeSlip(LBStencil("D2Q9"), (0, -1)), ps.make_slice[:, -1])
for _ in range(3):
    dh.synchronization_function(["src"])()  # right
    walls()
    dh.synchronization_function(["src"])()  # wrong
    dh.run_kernel(stream)
    dh.swap("src", "dst")
result = dh.gather_array("src")
"""
PLACED_CALLS = {
    "stale-ghost: kernel and swap": KERNEL_AND_SWAP,
    "stale-ghost: two handlings": TWO_HANDLINGS,
    "stale-ghost: slip walls before the exchange": SLIP_WALLS,
    "stale-ghost: exchange hoisted out of a method's loop": """
class Solver:
    def __init__(self):
        self.data, self.smooth = grid(), kernel(v.center, mean(u))
    def advance(self, steps):
        self.data.synchronization_function(["u"])()
        for _ in range(steps):
            self.data.synchronization_function(["u"])()  # right
            self.data.run_kernel(self.smooth)
            self.data.swap("u", "v")
solver = Solver()
for steps in (2, 3):
    solver.advance(steps)
result = solver.data.gather_array("u")
""",
    "stale-ghost: exchange before the swap, and none before the loop": """
dh, smooth = grid(), kernel(v.center, mean(u))
for _ in range(5):
    dh.synchronization_function(["u"])()  # right
    dh.run_kernel(smooth)
    dh.synchronization_function(["u"])()  # wrong
    dh.swap("u", "v")
result = dh.gather_array("u")
""",
    "stale-ghost: exchange on the host": """
dh, smooth = grid(GPU), kernel(v.center, mean(u), GPU)
for _ in range(3):
    dh.synchronization_function(["u"], target=CPU)()  # wrong
    dh.synchronization_function(["u"])()  # right
    dh.run_kernel(smooth)
    dh.swap("u", "v")
dh.to_cpu("u")
result = dh.gather_array("u")
""",
    "stale-ghost: host-only array of a GPU handling": """
dh = grid(GPU)
w = dh.add_array("w", gpu=False)
dh.fill("w", 0.0, ghost_layers=True)
dh.cpu_arrays["w"][1:-1, 1:-1] = noise(8, 6)
dh.synchronization_function(["w"], target=CPU)()  # right
dh.run_kernel(kernel(dh.fields["v"].center, mean(w)))
result = dh.gather_array("v")
""",
    "stale-host: output in a loop": """
dh, decay, result = grid(GPU), kernel(v.center, u.center / 2, GPU), []
for step in range(9):
    dh.run_kernel(decay)
    dh.swap("u", "v")
    if step % 3 == 2:
        dh.to_cpu("u")  # right
        result.append(dh.gather_array("u").copy())
""",
    "stale-device: start values, where an upload in the loop would undo each step": """
dh, decay = grid(GPU), kernel(v.center, u.center / 2, GPU)
dh.cpu_arrays["u"][2:4, 2:4] = 5.0
dh.to_gpu("u")  # right
for _ in range(4):
    dh.run_kernel(decay)
    dh.swap("u", "v")
dh.to_cpu("u")
result = dh.gather_array("u")
""",
    "stale-device: each side has a part": """
dh, decay = grid(GPU), kernel(u.center, u.center / 2, GPU)
for step in range(3):
    dh.run_kernel(decay)
    dh.to_cpu("u")  # right
    dh.cpu_arrays["u"][2, 2] = 7.0 + step
    dh.cpu_arrays["u"][3, 3] = 9.0 + step
    dh.to_gpu("u")  # right
dh.run_kernel(kernel(v.center, u.center, GPU))
dh.to_cpu("v")
result = dh.gather_array("v")
""",
    "lost-write: a patch on an array that was not downloaded": """
dh, decay = grid(GPU), kernel(v.center, u.center / 2, GPU)
for step in range(3):
    dh.run_kernel(decay)
    dh.swap("u", "v")
    dh.to_cpu("u")  # right
    dh.fill("u", 5.0 + step, slice_obj=ps.make_slice[2:4, 2:4])
dh.to_cpu("u")
result = dh.gather_array("u")
""",
    "lost-write: a host patch between device steps and their download": """
dh, decay = grid(GPU), kernel(v.center, u.center / 2, GPU)
for _ in range(3):
    dh.run_kernel(decay)
    dh.swap("u", "v")
dh.to_cpu("u")  # right
dh.cpu_arrays["u"][2, 2] = 7.0
dh.cpu_arrays["u"][3, 3] = 9.0
dh.to_gpu("u")  # right
dh.to_cpu("u")
result = dh.gather_array("u")
""",
    "lost-write: a host patch between device steps and save_all": """
import io
dh = grid(GPU)
dh.run_kernel(kernel(u.center, u.center / 2, GPU))
dh.to_cpu("u")  # right
dh.cpu_arrays["u"][3, 3] = 5.0
dh.to_gpu("u")  # right
dh.save_all(io.BytesIO())
result = dh.gather_array("u")
""",
    "lost-write: a host patch before device steps on other cells": """
dh = grid(GPU)
decay = kernel(u.center, u.center / 2, GPU, iteration_slice=ps.make_slice[5:8, 1:5])
dh.cpu_arrays["u"][2, 2] = 5.0
dh.to_gpu("u")  # right
for _ in range(3):
    dh.run_kernel(decay)
dh.to_cpu("u")
result = dh.gather_array("u")
""",
    "lost-write: a reset on the host before a download that is needed at other times": """
dh, decay, result = grid(GPU), kernel(v.center, u.center / 2, GPU), []
for step in range(3):
    dh.run_kernel(decay)
    dh.swap("u", "v")
    if step == 2:
        dh.cpu_arrays["u"][...] = 4.0
        dh.to_gpu("u")  # right
    dh.to_cpu("u")
    result.append(dh.gather_array("u").copy())
""",
    "stale-ghost: an old array that is passed beside its replacement": """
dh = grid()
old = dh.cpu_arrays["u"]
dh.synchronization_function(["u"])()  # right
dh.cpu_arrays["u"] = np.zeros_like(old)
kernel(v.center, mean(u))(u=old, v=dh.cpu_arrays["u"])
result = dh.gather_array("u")
""",
    "lost-write: the download in save_all": """
import io
dh = grid(GPU)
dh.cpu_arrays["u"][3, 3] = 5.0
dh.to_gpu("u")  # right
dh.save_all(io.BytesIO())
result = dh.gather_array("u")
""",
    "uninitialized-read: the walls of both buffers": """
data = ps.create_data_handling((8, 6))
data.add_array("u")
data.add_array("v")
data.fill("u", 0.0, ghost_layers=True)  # right
data.fill("v", 0.0, ghost_layers=True)  # right
data.fill("u", 1.0)
smooth = kernel(v.center, mean(u))
for _ in range(4):
    data.run_kernel(smooth)
    data.swap("u", "v")
result = data.gather_array("u")
""",
    "uninitialized-read: passed on by a pointwise kernel": """
dh = ps.create_data_handling((8, 6))
a, b, c = dh.add_arrays("a, b, c")
dh.fill("a", 0.0, ghost_layers=True)  # right
dh.fill("a", 1.0)
dh.run_kernel(kernel(b.center, 2 * a.center))
dh.run_kernel(kernel(c.center, mean(b)))
result = dh.gather_array("c")
""",
}


@pytest.mark.parametrize("case", PLACED_CALLS)
def test_inserting_the_calls_where_the_help_says_makes_the_result_right(case):
    script = PLACED_CALLS[case]
    wrong = faulty(script)
    assert {error.code for error in wrong.findings.errors} == {case.partition(":")[0]}
    assert_cured(script, with_calls_inserted(wrong.text, wrong.findings.errors))


@pytest.mark.parametrize("steps", [3, 4])
@pytest.mark.parametrize("code", ["lost-write", "stale-device"])
def test_either_help_alone_cures_a_host_write_between_blocks_of_device_steps(code, steps):
    script = f"""
dh, smooth = grid(GPU), kernel(v.center, mean(u), GPU)
for block in range(3):
    for _ in range({steps}):
        dh.synchronization_function(["u"])()
        dh.run_kernel(smooth)
        dh.swap("u", "v")
    dh.to_cpu("u")  # right
    dh.cpu_arrays["u"][3, 3] = 50 + block
    dh.to_gpu("u")  # right
dh.to_cpu("u")
result = dh.gather_array("u")
"""
    wrong = faulty(script)
    (error,) = (each for each in wrong.findings.errors if each.code == code)
    assert "do not" not in error.help
    assert_cured(script, with_calls_inserted(wrong.text, [error]))


BOUND_STEPS = """
def bind():
    loop = TimeLoop(steps=2)
    for name in "uv":
        loop.add_call(dh.synchronization_function([name]), {})
        loop.add_call(smooth, dh.get_kernel_kwargs(smooth))
        dh.swap("u", "v")
    return loop
"""
REPLACED_ARRAYS = {
    "between two runs of a time loop": BOUND_STEPS
    + """
dh, smooth = grid(), kernel(v.center, mean(u))
bound = bind()
bound.run(4)
dh.cpu_arrays["u"] = dh.cpu_arrays["u"] * 2
bound.run(4)
""",
    "on the device, after a swap": BOUND_STEPS
    + """
dh, smooth = grid(GPU), kernel(v.center, mean(u), GPU)
dh.swap("u", "v")
bound = bind()
bound.run(4)
dh.gpu_arrays["u"] = dh.gpu_arrays["v"].copy()
bound.run(4)
dh.to_cpu("u")
""",
    "by the start values": BOUND_STEPS
    + """
dh, smooth = ps.create_data_handling((8, 6), True), kernel(v.center, mean(u))
dh.add_arrays("u, v")
bound = bind()
dh.cpu_arrays["u"] = np.asfortranarray(noise(10, 8))
bound.run(4)
""",
    "after the arguments were looked up": """
dh, smooth = grid(), kernel(v.center, mean(u))
bind = lambda: dh.get_kernel_kwargs(smooth)[0]
bound = bind()
dh.cpu_arrays["u"] = dh.cpu_arrays["u"] * 2
dh.synchronization_function(["u"])()
smooth(**bound)
dh.swap("u", "v")
""",
}


@pytest.mark.parametrize("case", REPLACED_ARRAYS)
def test_a_kernel_that_is_bound_to_a_replaced_array_is_cured_in_both_ways_given(case):
    script = REPLACED_ARRAYS[case] + 'result = dh.gather_array("u")\n'
    wrong = run(script)
    (error,) = wrong.findings.errors
    line, entry = re.search(r"^(dh\S+) = .*\n", script, re.M).group(0, 1)
    place = wrong.line_of(line.strip())
    assert (error.code, error.array) == ("stale-binding", "u")
    assert re.match(f"'u' was replaced in [cg]pu_arrays at {place}, but", error.cause)
    anew = "build the time loop anew" if "TimeLoop" in script else "look the arguments up again"
    assert error.help == (
        f"assign to {entry}[...] at {place}, which keeps the array, or {anew} after that line"
    )
    in_place = replaced(script, f"{entry} = ", f"{entry}[...] = ")
    assert not run(in_place).findings.errors
    assert_cured(in_place, replaced(script, line, f"{line}bound = bind()\n"))


def test_the_cause_tells_the_set_up_from_the_swap_that_renames_the_array():
    wrong = faulty(KERNEL_AND_SWAP)
    (error,) = wrong.findings.errors
    assert re.fullmatch(
        r"at first, 'u' was last written at prelude.py:\d+ and has not been exchanged since; "
        f"later, 'u' was last written at {wrong.line_of('run_kernel')} as 'v', "
        f"renamed by the swap at {wrong.line_of('swap')}, and has not been exchanged since",
        error.cause,
    )


def test_a_name_that_several_handlings_have_comes_with_its_handling():
    (error,) = faulty(TWO_HANDLINGS).findings.errors
    assert "'u' (in the 2nd data handling, of 4 × 4 cells) that" in error.message
    assert error.array == "u"
    (error,) = run(re.sub(".*synchronization.*", "", TWO_HANDLINGS)).findings.errors
    assert "'u' (in data handlings 1, 2) that" in error.message


def test_a_stale_wall_value_is_reported_at_the_kernel_that_uses_it():
    wrong = faulty(SLIP_WALLS)
    (error,) = wrong.findings.errors
    assert error.site.text == "dh.run_kernel(stream)"
    assert f"computed them at {wrong.line_of('walls()')}" in error.cause


def test_a_line_that_runs_seldom_says_how_far_the_run_had_got():
    (error,) = faulty(PLACED_CALLS["stale-host: output in a loop"]).findings.errors
    assert "(3 times, first in its 1st call here, after 3 calls of kernel 'decay')" in str(error)


def test_a_missing_download_tells_the_name_under_which_the_device_wrote():
    wrong = faulty(PLACED_CALLS["stale-host: output in a loop"].replace("% 3 == 2", "% 2"))
    assert wrong.findings.errors[0].cause == (
        f"'u' was written on the device at {wrong.line_of('run_kernel')} as 'v', "
        f"renamed by the swap at {wrong.line_of('swap')}, and has not been downloaded since"
    )


def test_an_exchange_before_the_swap_is_moved_after_it():
    exchange, swap = '    dh.synchronization_function(["u"])()\n', '    dh.swap("u", "v")\n'
    script = f"""
dh, smooth = grid(), kernel(v.center, mean(u))
dh.synchronization_function(["u"])()
for _ in range(5):
    dh.run_kernel(smooth)
{exchange}{swap}result = dh.gather_array("u")
"""
    (error,) = run(script).findings.errors
    assert error.help == "move that exchange after the swap"
    assert "the exchange at script.py:6 refreshed the buffer that the swap put away" in error.cause
    assert_cured(KERNEL_AND_SWAP, replaced(script, exchange + swap, swap + exchange))


def test_a_time_loop_is_told_to_add_the_exchange_to_its_calls():
    script = """
dh, smooth, loop = grid(), kernel(v.center, mean(u)), TimeLoop(steps=2)
smooth_u = dh.get_kernel_kwargs(smooth)
smooth_v = {"u": smooth_u[0]["v"], "v": smooth_u[0]["u"]}
loop.add_call(smooth, smooth_u)
loop.add_call(smooth, smooth_v)
loop.run(6)
result = dh.gather_array("u")
"""
    wrong = faulty(script)
    edited = wrong.text
    for error in wrong.findings.errors:
        function, array = re.fullmatch(
            r"add (.*) to the time loop, just before the call of kernel '\w+' that reads '(\w)'",
            error.help,
        ).groups()
        call = f"loop.add_call(smooth, smooth_{array})"
        edited = replaced(edited, call, f"loop.add_call({function}, {{}})\n{call}")
    assert_cured(KERNEL_AND_SWAP.replace("range(5)", "range(6)"), edited)


WRITES_GHOSTS = """
dh = grid()
dh.run_kernel(kernel(u[-1, 0], 1.0))
dh.synchronization_function(["u"])()  # wrong
dh.run_kernel(kernel(v.center, u[-1, 0]))
result = dh.gather_array("v")
"""


def test_an_exchange_that_undoes_a_write_is_named_and_dropped():
    wrong = faulty(WRITES_GHOSTS)
    (error,) = wrong.findings.errors
    exchange = wrong.line_of("synchronization")
    assert f"the exchange at {exchange} then overwrote its new ghost cells" in error.cause
    assert error.help == f"drop the exchange of 'u' at {exchange}"
    mended = run(without("wrong", WRITES_GHOSTS))
    assert not mended.findings.errors
    assert (mended.result == 1).all()


WRITES_GHOSTS_ONCE = """
dh = grid()
dh.run_kernel(kernel(u[-1, 0], 1.0))
for step in range(4):
    dh.synchronization_function(["u"])()  # wrong
    dh.run_kernel(kernel(v.center, u[-1, 0]))
    dh.swap("u", "v")
result = dh.gather_array("u")
"""


def test_an_exchange_that_undoes_only_the_initial_values_is_kept_for_later_steps():
    wrong = faulty(WRITES_GHOSTS_ONCE)
    (error,) = wrong.findings.errors
    exchange = wrong.line_of("synchronization")
    assert error.help == f"skip the exchange of 'u' at {exchange} only where it follows that write"
    mended = run(WRITES_GHOSTS_ONCE.replace("dh.sync", "if step: dh.sync"))
    assert not mended.findings.errors
    assert (mended.result == 1).all()


@pytest.mark.parametrize("exchange", ['dh.synchronization_function(["u"])()', "pass"])
def test_values_that_went_to_the_ghost_layers_are_copied_inward(exchange):
    script = f"""
dh = grid()
dh.run_kernel(kernel(u[-1, 0], 1.0))
{exchange}
dh.run_kernel(kernel(v.center, u.center, ghost_layers=1))
result = dh.gather_array("v")
"""
    (error,) = run(script).findings.errors
    place = "just before script.py:5" if exchange == "pass" else "the exchange at script.py:4"
    assert f"{place}, copy the new ghost cells to the inner cells that they mirror" in error.help
    mended = run(replaced(script, exchange, 'dh.cpu_arrays["u"][-2] = dh.cpu_arrays["u"][0]'))
    assert not mended.findings.errors
    assert (mended.result == 1).all()


def test_a_line_that_also_needs_copies_inward_is_not_told_to_exchange():
    script = """
dh, shift = grid(), kernel(u[-1, 0], 1.0)
gather = kernel(v.center, v.center + u[1, 0])
for step in range(2):
    dh.run_kernel(gather)
    dh.run_kernel(shift)
"""
    (error,) = run(script).findings.errors
    assert error.cause.endswith(
        "at script.py:6 and its ghost cells have not been copied inward since"
    )
    assert error.help.startswith("just before script.py:5, copy the new ghost cells")


def test_an_upload_that_is_needed_only_at_first_moves_to_the_write():
    script = """
dh, decay = grid(GPU), kernel(u.center, u.center / 2, GPU)
dh.cpu_arrays["u"][2, 2] = 5.0
dh.to_gpu("u")  # right
for _ in range(3):
    dh.to_gpu("u")  # wrong
    dh.run_kernel(decay)
dh.to_cpu("u")
result = dh.gather_array("u")
"""
    wrong = faulty(script)
    (error,) = wrong.findings.errors
    assert error.help.startswith("do not upload 'u' here, and call")
    edited = replaced(wrong.text, error.site.text, "pass")
    assert_cured(script, with_calls_inserted(edited, [error]))


def test_a_view_that_is_written_on_later_lines_is_not_uploaded_where_it_is_taken():
    script = """
dh, decay = grid(GPU), kernel(u.center, u.center / 2, GPU)
field = dh.cpu_arrays["u"]
field[2, 2] = 5.0
dh.to_gpu("u")  # right
for _ in range(3):
    dh.run_kernel(decay)
result = dh.gpu_arrays["u"].get()
"""
    wrong = faulty(script)
    (error,) = wrong.findings.errors
    call, place = error.help.removeprefix("call ").split(" ", 1)
    assert place == "just after script.py:4"
    assert_cured(script, replaced(wrong.text, "5.0\n", f"5.0\n{call}\n"))


EDITS = {
    "ghost-too-thin": (
        """
dh = grid()  # wrong
dh = grid(default_ghost_layers=2)  # right
dh.synchronization_function(["u"])()
dh.run_kernel(kernel(v.center, u[2, 0] - u[-2, 0]))
result = dh.gather_array("v")
""",
        "default_ghost_layers=2 of the data handling",
        ("grid()", "grid(default_ghost_layers=2)"),
    ),
    "ghost-too-thin: a chosen sweep, though the domain is periodic": (
        """
dh = grid()  # wrong
dh = grid(default_ghost_layers=2)  # right
dh.synchronization_function(["u"])()
dh.run_kernel(kernel(v.center, u[2, 0] - u[-2, 0], ghost_layers=2))
result = dh.gather_array("v")
""",
        "default_ghost_layers=2 of the data handling",
        ("grid()", "grid(default_ghost_layers=2)"),
    ),
    "out-of-bounds": (
        """
dh = grid(periodicity=False)
slope = kernel(v.center, u[1, 0], iteration_slice=ps.make_slice[1:, 1:-2])  # wrong
slope = kernel(v.center, u[1, 0], iteration_slice=ps.make_slice[1:-1, 1:-2])  # right
dh.run_kernel(slope)
result = dh.gather_array("v")
""",
        "leave 1 more layer at x+ out of the kernel's sweep",
        ("[1:, ", "[1:-1, "),
    ),
    "out-of-bounds: an index list": (
        """
dh = grid(periodicity=False)
cell = np.dtype([("x", np.int64), ("y", np.int64)], align=True)
cells = np.array([(1, 1), (9, 2), (4, 3)], cell)  # wrong
cells = np.array([(1, 1), (4, 3)], cell)  # right
listed = ps.Field.create_generic("cells", 1, dtype=cell, field_type=ps.FieldType.INDEXED)
dh.run_kernel(kernel(v.center, u[1, 0], index_field=listed), cells=cells)
result = dh.gather_array("v")
""",
        "take the cells from which it reaches outside off its index list",
        ("(9, 2), ", ""),
    ),
    "out-of-bounds: a component": (
        """
dh = grid(periodicity=False)
dh.add_array("w", values_per_cell=2)  # wrong
dh.add_array("w", values_per_cell=3)  # right
dh.fill("w", 1.0, ghost_layers=True)
w = ps.Field.create_generic("w", 2, index_dimensions=1, layout="fzyx")
dh.run_kernel(kernel(v.center, w(2), iteration_slice=ps.make_slice[1:2, 1:2]))
result = dh.gather_array("v")
""",
        "give the array as many values per cell as the kernel's field has",
        ("values_per_cell=2", "values_per_cell=3"),
    ),
    "stale-boundary: a boundary handling that never runs": (
        """
from pystencils.boundaries import BoundaryHandling, Neumann
dh = ps.create_data_handling((8, 6))
a, b = dh.add_arrays("a, b")
dh.fill("a", 1.0)
walls = BoundaryHandling(dh, "a", [(1, 0), (-1, 0), (0, 1), (0, -1)], openmp=False)
for side in "NSEW":
    walls.set_boundary(Neumann(), ps.slicing.slice_from_direction(side, 2))
walls()  # right
dh.run_kernel(kernel(b.center, mean(a)))
result = dh.gather_array("b")
""",
        "call the boundary handling of 'a' just before script.py:9",
        ("dh.run_kernel", "walls()\ndh.run_kernel"),
    ),
    "aliased-arguments": (
        """
dh, smooth = grid(periodicity=False), kernel(v.center, mean(u))
smooth(u=dh.cpu_arrays["u"], v=dh.cpu_arrays["u"])  # wrong
dh.run_kernel(smooth), dh.swap("u", "v")  # right
result = dh.gather_array("u")
""",
        "pass another array as 'v', and swap the two afterwards",
        ('v=dh.cpu_arrays["u"])', 'v=dh.cpu_arrays["v"])\ndh.swap("u", "v")'),
    ),
    "wrong-side-swap": (
        """
dh, decay = grid(GPU), kernel(v.center, u.center / 2, GPU)
for _ in range(3):
    dh.run_kernel(decay)
    dh.swap("u", "v", gpu=False)  # wrong
    dh.swap("u", "v")  # right
dh.to_cpu("u")
result = dh.gather_array("u")
""",
        "give this swap gpu=True",
        ("gpu=False", "gpu=True"),
    ),
    "stale-binding": (
        """
dh, decay = grid(), kernel(v.center, u.center / 2)
(arguments,) = dh.get_kernel_kwargs(decay)
for _ in range(3):
    decay(**arguments)  # wrong
    dh.run_kernel(decay)  # right
    dh.swap("u", "v")
result = dh.gather_array("u")
""",
        "look the arguments up again just before script.py:5",
        ("    decay(", "    (arguments,) = dh.get_kernel_kwargs(decay)\n    decay("),
    ),
    "stale-binding: a time loop that swaps": (
        """
dh, decay, loop = grid(), kernel(v.center, u.center / 2), TimeLoop(steps=1)
loop.add_call(decay, dh.get_kernel_kwargs(decay))  # wrong
loop.add_call(dh.run_kernel, {"kernel_function": decay})  # right
loop.add_call(dh.swap, {"name1": "u", "name2": "v"})
loop.run(3)
result = dh.gather_array("u")
""",
        "if the loop itself swaps, let it call a function that uses run_kernel",
        ("decay, dh.get_kernel_kwargs(decay)", "lambda: dh.run_kernel(decay), {}"),
    ),
    "stale-binding: a time loop after an odd number of steps": (
        """
dh, decay = grid(), kernel(v.center, u.center / 2)
def build():
    loop = TimeLoop(steps=2)
    loop.add_single_step_function(lambda: (dh.run_kernel(decay), dh.swap("u", "v")))
    for _ in range(2):
        loop.add_call(decay, dh.get_kernel_kwargs(decay))
        dh.swap("u", "v")
    return loop
loop = build()
loop.run(3)  # wrong
loop.run(4)  # wrong
loop.run(7)  # right
result = dh.gather_array("u")
""",
        "build the time loop anew after that swap",
        ("loop.run(4)", "loop = build()\nloop.run(4)"),
    ),
}


@pytest.mark.parametrize("case", EDITS)
def test_editing_the_script_as_the_help_says_makes_the_result_right(case):
    script, advice, edit = EDITS[case]
    wrong = faulty(script)
    (error,) = wrong.findings.errors
    assert (error.code, advice in error.help) == (case.partition(":")[0], True), error.help
    assert_cured(script, replaced(wrong.text, *edit))


ON_THE_DEVICE = """
dh, decay = grid(GPU), kernel(v.center, u.center / 2 + 1, GPU)
dh.cpu_arrays["v"][...] = 3.0
{before}
for step in range(8):
    {first}
    dh.run_kernel({kernel})
    dh.swap("u", "v")
    {last}
{after}
result = dh.gather_array("u")
"""
LOOP = {"before": "dh.to_gpu('v')", "first": "", "kernel": "decay", "last": ""}
LOOP["after"] = "dh.to_cpu('u')"
EXCHANGE_U = "dh.synchronization_function(['u'])()"
CONSTANT = "w = dh.add_array('w'); dh.cpu_arrays['w'][1:-1, 1:-1] = noise(8, 6); "
USES_W = "kernel(v.center, u.center + mean(ps.fields('w: double[2D]', layout='fzyx')), GPU)"
WITH_W = f"dh.to_gpu('v'); add = {USES_W}; {CONSTANT}"
EXCHANGE_W = "dh.synchronization_function(['w'])()"
WASTE = {
    "drop the upload of 'v': both sides are equal already": (
        {"before": "dh.to_gpu('v')\ndh.to_gpu('v')"},
        {},
    ),
    "make the download of 'u' once, after the loop": ({"last": "dh.to_cpu('u')", "after": ""}, {}),
    "make the download of 'u' only where its result is read": (
        {"last": "dh.to_cpu('u')\n    if step % 2: dh.max('u')", "after": ""},
        {"last": "if step % 2: dh.to_cpu('u'); dh.max('u')", "after": ""},
    ),
    "drop the exchange of 'u': the ghost cells are up to date": (
        {"after": f"{EXCHANGE_U}\n{EXCHANGE_U}\ndh.to_cpu('u')"},
        {"after": f"{EXCHANGE_U}\ndh.to_cpu('u')"},
    ),
    "make the exchange of 'w' once, before the loop": (
        {"before": WITH_W + "dh.to_gpu('w')", "kernel": "add", "first": EXCHANGE_W},
        {"before": WITH_W + "dh.to_gpu('w'); " + EXCHANGE_W, "kernel": "add"},
    ),
    "make the upload of 'w' once, before the loop": (
        {
            "before": WITH_W + EXCHANGE_W.replace("])", "], target=CPU)"),
            "kernel": "add",
            "first": "dh.to_gpu('w')",
        },
        {"before": WITH_W + "dh.to_gpu('w'); " + EXCHANGE_W, "kernel": "add"},
    ),
    "drop kernel 'decay': nothing reads its result": (
        {"before": "dh.to_gpu('v')\ndh.run_kernel(decay)"},
        {},
    ),
    "do not add the array, and take it out of the calls at script.py:6": (
        {"before": "dh.to_gpu('v')\ndh.add_array('p')\ndh.fill('p', 0.0)"},
        {},
    ),
}


@pytest.mark.parametrize("advice", WASTE)
def test_following_a_note_on_waste_removes_it_and_keeps_the_result(advice):
    wasteful, lean = (run(ON_THE_DEVICE.format(**LOOP | parts)) for parts in WASTE[advice])
    (note,) = (note for note in wasteful.findings if note.help == advice)
    assert note.help not in [each.help for each in lean.findings]
    assert sum(each.wasted_bytes for each in lean.findings) < sum(
        each.wasted_bytes for each in wasteful.findings
    )
    assert not lean.findings.errors
    np.testing.assert_array_equal(lean.result, wasteful.result)


def test_the_transfers_inside_save_all_and_load_all_get_no_note(tmp_path):
    file = str(tmp_path / "state.npz")
    calls = f"dh.all_to_cpu()\ndh.save_all({file!r})\ndh.load_all({file!r})\ndh.load_all({file!r})"
    findings = run(ON_THE_DEVICE.format(**LOOP | {"after": calls})).findings
    assert not [note for note in findings if "_all(" in note.site.text]


SLOPE = """
dh = grid(default_ghost_layers={layers})
step = kernel(v.center, {rhs}, ghost_layers={layers})
for _ in range(20):
    dh.synchronization_function(["u"])()
    dh.run_kernel(step)
    dh.swap("u", "v")
result = dh.gather_array("u")
"""


def test_fewer_ghost_layers_are_advised_only_where_they_remove_the_note():
    deep, thin = (run(SLOPE.format(layers=layers, rhs="mean(u)")) for layers in (2, 1))
    (note,) = deep.findings
    assert note.help.endswith("; or give the arrays and their kernels 1 ghost layer")
    assert not thin.findings
    np.testing.assert_array_equal(thin.result, deep.result)


def test_an_oversized_exchange_goes_with_fast():
    script = SLOPE.format(layers=1, rhs="u[1, 0]")
    (note,) = run(script).findings
    assert note.help == "run with --fast, which copies only what is read"
    assert not run(script, fast=True).findings


def test_populations_are_told_of_lbmpys_periodicity_handling():
    script = """
from lbmpy import LBMConfig, LBStencil, create_lb_function
from lbmpy.advanced_streaming import LBMPeriodicityHandling
dh = ps.create_data_handling((8, 6), True)
for name in ("src", "dst"):
    dh.add_array(name, values_per_cell=9)
    dh.cpu_arrays[name][...] = noise(10, 8, 9) / 100
stream = create_lb_function(lbm_config=LBMConfig(relaxation_rate=1.5))
exchange = dh.synchronization_function(["src"])
for _ in range(20):
    exchange()
    dh.run_kernel(stream)
    dh.swap("src", "dst")
result = dh.gather_array("src")
"""
    whole = run(script)
    (note,) = whole.findings
    assert note.help.endswith("exchange these populations with lbmpy's LBMPeriodicityHandling")
    handling = 'LBMPeriodicityHandling(LBStencil("D2Q9"), dh, "src")'
    lean = run(replaced(script, 'dh.synchronization_function(["src"])', handling))
    assert not lean.findings
    np.testing.assert_array_equal(lean.result, whole.result)


def test_the_notes_on_what_is_unseen_go_when_followed():
    script = """
dh = grid(GPU)
dh.run_kernel(kernel(u.center, u.center / 2, GPU))
dh.to_cpu("u")  # right
result = dh.cpu_arrays["u"].sum()
"""
    wrong = faulty(script)
    edited = with_calls_inserted(wrong.text, [n for n in wrong.findings if n.code == "unseen"])
    assert_cured(script, edited)
    assert "unseen" not in [note.code for note in run(edited).findings]
    helps = {note.help for note in run(edited, check=False).findings if note.code == "unseen"}
    assert helps == {"record with --check or check=True, which compares the values"}
