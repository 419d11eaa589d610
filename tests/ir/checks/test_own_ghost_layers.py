"""Arrays that declare no periodicity, and whose ghost cells the script copies itself."""

import pytest
from support.advice import run

BARE = """
smooth = kernel(v.center, mean(u))
a, b = np.zeros((10, 8)), np.zeros((10, 8))
a[1:-1, 1:-1] = noise(8, 6)
def step():
    smooth(u=a, v=b)
def swap():
    global a, b
    a, b = b, a
"""
NAMED = """
dh, smooth = grid(periodicity=False), kernel(v.center, mean(u))
step = lambda: dh.run_kernel(smooth)
swap = lambda: dh.swap("u", "v")
"""
BY_NUMPY = """
def wrap():
    array = {array}
    array[0], array[-1] = array[-2], array[1]
"""
BY_KERNEL = """
ends = [ps.Assignment(u[-1, 0], u[7, 0]), ps.Assignment(u[8, 0], u.center)]
where = dict(iteration_slice=ps.make_slice[1, :], skip_independence_check=True)
ring = ps.create_kernel(ends, allow_double_writes=True, **where).compile()
wrap = lambda: ring(u={array})
"""
SCRIPTS = {
    f"{kind}, {how}": arrays + wrap.format(array=array)
    for kind, arrays, array in [("bare", BARE, "a"), ("named", NAMED, 'dh.cpu_arrays["u"]')]
    for how, wrap in [("NumPy", BY_NUMPY), ("kernel", BY_KERNEL)]
}


def mistakes(text):
    return run(text).findings.at_least("warning")


def loop(before, body):
    return f"{before}\nfor n in range(8):\n    {body}\n"


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize(
    ("before", "body", "count"),
    [
        ("", "wrap(); step(); swap()", 0),
        ("wrap()", "step(); swap(); wrap()", 0),
        ("", "step(); swap()", 0),
        ("wrap()", "step(); swap()", 7),
        ("wrap()", "step(); wrap(); swap()", 7),
        ("", "n != 5 and wrap(); step(); swap()", 1),
        ("", "step(); swap(); wrap()", 1),
    ],
    ids=["first", "last", "never: walls", "once", "before the swap", "one step", "too late"],
)
def test_a_forgotten_or_misplaced_copy_is_a_stale_ghost(script, before, body, count):
    found = mistakes(SCRIPTS[script] + loop(before, body))
    assert [(each.code, each.count) for each in found] == [("stale-ghost", count)] * bool(count)
    for each in found:
        assert "faces x-, x+" in each.cells and "synchronization_function" not in each.help
        assert ("call 'ring'" in each.help) == script.endswith("kernel")


@pytest.mark.parametrize("kind", ["bare", "named"])
def test_copies_that_change_nothing_while_the_border_is_at_rest_count(kind):
    array = "a" if kind == "bare" else 'dh.cpu_arrays["u"]'
    blob = f"{array}[...] = 0.0\n{array}[4, 4] = 1.0"
    assert not mistakes(SCRIPTS[f"{kind}, NumPy"] + loop(blob, "wrap(); step(); swap()"))


def test_walls_that_numpy_sets_are_not_taken_for_periodic_copies():
    neumann = "a[0], a[-1] = a[1], a[-2]"
    assert not mistakes(BARE + loop(neumann, "step(); swap()"))


def test_an_array_with_walls_may_share_its_kernel_with_a_periodic_one():
    others = "c, d = noise(10, 8), noise(10, 8)"
    body = "wrap(); step(); swap(); smooth(u=c, v=d); c, d = d, c"
    assert not mistakes(SCRIPTS["bare, NumPy"] + loop(others, body))


def test_a_source_at_the_border_outdates_the_face_that_mirrors_it():
    again = "step(); a[1, 3] += 1; step(); swap()"
    (found,) = mistakes(SCRIPTS["bare, NumPy"] + loop("", f"wrap(); {again}"))
    assert (found.code, found.cells) == ("stale-ghost", "stale cells read: face x+, 1 layer")


LATE = """
dh, smooth = grid({target}), kernel(v.center, mean(u), {target})
x = np.linspace(-0.5, 8.5, 10)[:, None] / 8
dh.cpu_arrays["u"][...] = {values}
dh.to_gpu("u")
for _ in range(4):
    dh.run_kernel(smooth)
    dh.swap("u", "v")
    dh.synchronization_function(["u"])()
"""


@pytest.mark.parametrize("target", ["CPU", "GPU"])
def test_an_exchange_at_the_end_of_a_step_needs_a_periodic_initial_state(target):
    assert not mistakes(LATE.format(target=target, values="np.sin(2 * np.pi * x)"))
    (found,) = mistakes(LATE.format(target=target, values="x"))
    assert (found.code, found.count, found.first_step) == ("stale-ghost", 1, 0)
    assert (
        found.cause == "they were stored at script.py:4 and differ from the cells that they mirror"
    )
    assert found.cells == "stale cells read: faces x-, x+, 1 layer"


def test_a_new_padded_array_in_each_step_is_an_exchange_and_a_swap():
    assert not mistakes(
        BARE + loop("", 'a = np.pad(b[1:-1, 1:-1] + noise(8, 6), 1, "wrap"); step()')
    )
