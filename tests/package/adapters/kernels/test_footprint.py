"""Footprints against the oracle. benchmarks/footprints.py does the same for all the kernels."""

from functools import cache

import numpy as np
import pystencils as ps
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.devices import hooked
from support.kernels import CASES, A, U, V, plain
from support.oracle import Call, verdict

from graphdh.ir.indexing import grid
from graphdh.ir.region import EMPTY, Region


def made(name):
    with hooked():
        return CASES[name]()


def effects(call):
    return {argument.field: argument.effect for argument in call.launch().arguments}


def cells(*axes):
    return Region.box(range(1), *axes)


@pytest.mark.parametrize(
    "name",
    [
        "fixed_shape-3-fzyx",
        "tensor",
        "red_black_by_slice",
        "own_write_read_back",
        "guarded_edge",
        "optimised-all",
        "reduction-Add",
        "flow_with_ghost_layers",
        "flow_cases-True",
        "streaming-D2Q9-aa-ODD",
        "boundary-FreeSlip-pull-BOTH",
        "boundary-Outflow-pull-BOTH",
    ],
)
def test_footprint_is_exactly_what_the_kernel_touches(name):
    assert verdict(made(name)) == "exact"


@pytest.mark.parametrize("name", ["upwind", "recurrence", "gather"])
def test_what_depends_on_values_lies_between_must_and_may(name):
    assert verdict(made(name), draws=2) == "may-sets"


@pytest.mark.parametrize(
    "name",
    [
        "fixed_shape-1-zyxf",
        "fixed_shape-2-c",
        "fixed_shape-3-fzyx",
        "tensor",
        "symbolic_offset",
        "triangle",
        "upwind",
        "optimised-openmp",
        "streaming-D2Q9-esotwist-ODD",
    ],
)
def test_a_plain_kernel_from_before_tracing_has_the_same_footprint(name):
    early = made(name)
    early.kernel.metadata.clear()
    expected, launch = made(name).launch(), early.launch()
    assert launch.kernel.opaque is None
    assert (launch.arguments, launch.space) == (expected.arguments, expected.space)
    assert launch.kernel.stencil == expected.kernel.stencil


@pytest.mark.parametrize(
    "name", ["optimised-blocked", "optimised-vectorised", "packing", "fixed_shape-1-fzyx"]
)
def test_any_other_kernel_from_before_tracing_is_a_barrier(name):
    call = made(name)
    written = {field for field, effect in effects(made(name)).items() if effect.may_write}
    call.kernel.metadata.clear()
    assert "before tracing" in call.launch().unseen
    for field, effect in effects(call).items():
        assert (effect.must_read, effect.must_write) == (EMPTY, EMPTY)
        assert effect.may_read is effect.buffer.cells
        assert effect.may_write is (effect.buffer.cells if field in written else EMPTY)


@cache
def shift():
    with hooked():
        kernel = ps.create_kernel(A(V.center, U[1, 0] + U[0, -1]))
    return kernel, kernel.compile()


@st.composite
def slices(draw, length):
    """Four of `length` indices, evenly spaced."""
    step = draw(st.sampled_from([step for step in (1, 2, -1, -2) if 3 * abs(step) < length]))
    low = draw(st.integers(0, length - 1 - 3 * abs(step)))
    picked = range(low, low + 3 * abs(step) + 1, abs(step))[:: 1 if step > 0 else -1]
    return slice(picked.start, picked.stop if picked.stop >= 0 else None, picked.step)


@st.composite
def planes(draw):
    """A function that takes a 4 × 4 view of an array of shape (7, 5, 4)."""
    shape, fixed = (7, 5, 4), draw(st.integers(0, 2))
    key = [draw(slices(n)) for n in shape]
    key[fixed] = draw(st.integers(0, shape[fixed] - 1))
    order = draw(st.permutations([0, 1]))
    return lambda array: array[tuple(key)].transpose(order)


@settings(max_examples=40)
@given(planes(), planes(), st.sampled_from("CF"), st.sampled_from([2, 3]))
def test_footprints_on_views_are_exact_in_the_buffers_coordinates(u, v, order, rank):
    kernel, run = shift()
    arrays = {name: np.zeros((7, 5, 4), order=order) for name in "uv"}
    assert verdict(Call(kernel, arrays, rank=rank, views={"u": u, "v": v}), run) == "exact"


def test_a_view_that_is_no_slice_may_touch_its_whole_buffer():
    kernel, run = shift()
    arrays = {"u": np.zeros((2, 8)), "v": np.zeros((4, 4))}
    call = Call(kernel, arrays, views={"u": lambda array: array.reshape(4, 4)})
    assert verdict(call, run) == "may-sets"
    assert call.launch().space is None


def test_space_survives_picking_a_component_but_not_a_shift():
    arrays = {"u": np.zeros((4, 5, 2)), "v": np.zeros((4, 5))}
    picked = Call(shift()[0], arrays, rank=2, views={"u": lambda array: array[..., 1]})
    assert picked.launch().space == (range(1, 3), range(1, 4))
    shifted = {"u": lambda array: array[1:, :, 1], "v": lambda array: array[1:]}
    assert Call(shift()[0], arrays, rank=2, views=shifted).launch().space is None


def test_a_read_in_both_branches_is_certain_and_one_in_a_single_branch_is_not():
    u, inner = effects(made("upwind"))["u"], cells(range(1, 6), range(1, 5))
    assert (u.must_read, u.may_read) == (inner, cells(range(7), range(1, 5)))
    assert effects(made("subexpression_in_one_branch"))["u"].must_read is inner


def test_a_conditional_write_is_only_possible():
    g = effects(made("flow_cases-False"))["g"]
    assert (g.must_write, g.may_write) == (EMPTY, cells(range(3), range(3)))


def test_a_value_that_is_never_used_is_not_read():
    assert effects(made("unused_subexpression"))["u"].may_read is cells(range(5), range(1, 5))


def test_a_recurrence_certainly_reads_only_its_seed():
    assert effects(made("recurrence"))["u"].must_read is cells(range(1), range(1, 5))


def test_a_kernel_that_writes_its_index_list_says_so():
    links = effects(made("boundary-Outflow-pull-BOTH"))["links"]
    assert links.may_write is links.must_read is links.buffer.cells
    assert not effects(made("boundary-NoSlip-pull-BOTH"))["links"].may_write


def test_a_launch_over_an_index_list_names_the_accesses_that_its_entries_make():
    links, pdfs = made("boundary-NoSlip-pull-BOTH").launch().arguments
    east, north_east, south_east, west, north_west, south_west = 4, 6, 8, 3, 5, 7
    assert {(each.component, each.offset, each.write) for each in pdfs.points} == {
        *((direction, (0, 0), False) for direction in (east, north_east, south_east)),
        (west, (1, 0), True),
        (south_west, (1, 1), True),
        (north_west, (1, -1), True),
    }
    assert not links.points


def test_an_empty_index_list_touches_nothing():
    call = made("boundary-NoSlip-pull-BOTH")
    call.arrays["links"] = call.arrays["links"][:0]
    assert not any(each.may_read or each.may_write for each in effects(call).values())


def test_reach_beyond_the_array_is_reported_and_widens_the_effect():
    with hooked():
        u, v = plain(A(V.center, U[2, 0]), ghost_layers=1).launch().arguments
    assert u.outside is cells(range(7, 8), range(1, 5))
    assert (u.effect.must_read, u.effect.may_read) == (EMPTY, u.effect.buffer.cells)
    assert not v.outside and v.effect.must_write is cells(range(1, 6), range(1, 5))


def test_an_entry_beyond_the_array_is_reported():
    call = made("boundary-NoSlip-pull-BOTH")
    call.arrays["links"] = call.arrays["links"][call.arrays["links"]["dir"] == 4][:1]  # East.
    call.arrays["links"]["x"] = 4
    assert call.launch().arguments[1].outside is Region.box(range(3, 4), range(5, 6), range(1, 2))


def test_reach_beyond_a_view_is_in_order_within_its_buffer():
    with hooked():
        kernel = ps.create_kernel(A(V.center, U[-1, 0]), ghost_layers=0)
    arrays = {"u": np.zeros((5, 3)), "v": np.zeros((4, 3))}
    u, _ = Call(kernel, arrays, views={"u": lambda array: array[1:]}).launch().arguments
    assert (u.outside, u.effect.must_read) == (EMPTY, cells(range(4), range(3)))
    u, _ = Call(kernel, arrays, views={"u": lambda array: array[:-1]}).launch().arguments
    assert u.outside is cells(range(-1, 0), range(3))


def test_reach_beyond_the_array_under_a_condition_on_values_is_no_finding():
    update = A(V.center, ps.sympyextensions.astnodes.ConditionalFieldAccess(U[-1, 0], U.center > 0))
    with hooked():
        u, _ = plain(update, ghost_layers=0).launch().arguments
    assert not u.outside and u.effect.may_read is u.effect.buffer.cells


def test_a_checkerboard_too_large_to_list_becomes_a_may_set(monkeypatch):
    exact = effects(made("red_black_by_slice"))["u"]
    monkeypatch.setattr(grid, "MOST_POINTS", 10)
    bound = effects(made("red_black_by_slice"))["u"]
    assert (bound.must_read, bound.must_write) == (EMPTY, EMPTY)
    assert exact.may_read <= bound.may_read and exact.may_write <= bound.may_write


def test_a_launch_grid_sized_by_hand_may_leave_cells_out():
    config = ps.CreateKernelConfig(target=ps.Target.CUDA)
    config.gpu.manual_launch_grid = True
    with hooked():
        call = plain(A(V.center, U.center), config=config)
    v = effects(call)["v"]
    assert (v.must_write, v.may_write, call.launch().space) == (EMPTY, v.buffer.cells, None)
