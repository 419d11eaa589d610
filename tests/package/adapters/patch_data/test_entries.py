"""To the script, a recorded `PatchData` is what a stock one is."""

import copy
import gc
import pickle
import sys
import weakref

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from support.patches import FAST, NX, NY, PATCH, Strip, either, rate, summation, total, u, v, w
from support.simulations import assert_same, executed, fallbacks

import graphdh
from graphdh.ir.ops import Allocate, Fill
from graphdh.ir.program import walk
from graphdh.recording.call_path import NotCapturable


def outcome(action, strip):
    try:
        return repr(action(strip))
    except Exception as error:
        return type(error), str(error)


def through_a_shallow_copy(strip):
    twin = copy.copy(strip.data)
    twin[u][2, 2] = 7.0
    twin.swap(u, w)
    twin[rate] = 0.05


def with_a_field_taken_out_and_put_back(strip):
    array = strip.data.data.pop(u)
    strip.data.data[u] = array


def added_in_place(strip):
    strip.data[u] += 1.0


def with_a_copy_of_a_field(strip):
    field = ps.grids.TensorField("kept", PATCH.cells, ghost_layers=1)
    strip.data.add_field(field, copy_of=u)
    return strip.run(2).data[field]


def with_a_second_field_of_one_name(strip):
    other = ps.grids.TensorField("u", PATCH.cells, ghost_layers=1, layout="fzyx")
    strip.data.add_field(other, copy_of=v)
    return strip.run(3).data[other]


def with_a_reduction(strip):
    strip.data.add_reduction(total, 2.5)
    for _ in range(30):
        summation()(strip.run(1).data)
    return strip.data[total].round(9), strip.data.asnumpy(total).shape


def with_scalars_swapped(strip):
    other = sp.Symbol("other")
    strip.data[other] = 0.2
    strip.data.swap(rate, other)


def with_the_dictionary_replaced(strip):
    strip.data._data = dict(strip.data.data)


ACTIONS = [
    through_a_shallow_copy,
    with_a_field_taken_out_and_put_back,
    added_in_place,
    with_a_copy_of_a_field,
    with_a_second_field_of_one_name,
    with_a_reduction,
    with_scalars_swapped,
    with_the_dictionary_replaced,
    lambda s: (type(s.data), list(s.data.data), list(reversed(s.data.data)), len(s.data.data)),
    lambda s: (s.data[rate], s.data[rate, rate], type(s.data[u]), s.data[u].strides),
    lambda s: s.data.args["u"].fill(0.5),
    lambda s: s.data.data[v].fill(0.5),
    lambda s: s.data.set_data(u, np.ones((NX + 2, NY + 2))),
    lambda s: s.data.set_data(w, s.data[u]),
    lambda s: s.data.set_data(w, None) or s.data.set_data(w, np.ones((NX + 2, NY + 2))),
    lambda s: s.data.swap(u, u),
    lambda s: s.data.swap(k0=u, k1=w),
    lambda s: s.data.swap(u, sp.Symbol("absent")),
    lambda s: s.data.add_field(u),
    lambda s: s.data.asnumpy(rate),
    lambda s: s.data.asnumpy("absent"),
    lambda s: s.data["absent"],
    lambda s: pickle.dumps(s.data),
    lambda s: copy.deepcopy(s.data),
    lambda s: {k.name: np.round(a, 9) for k, a in pickle.loads(pickle.dumps(s.data.data)).items()},
    lambda s: (type(copy.deepcopy(s.data.data)), type(s.data.data.copy()), type({} | s.data.data)),
]


@pytest.mark.parametrize("options", [{}, {"check": True}, {"fast": True}], ids=str)
@pytest.mark.parametrize("action", ACTIONS)
def test_what_the_script_does_between_two_loops_has_stocks_outcome(action, options):
    stock = Strip().run(41)
    expected = outcome(action, stock)
    with graphdh.trace(**options):
        mine = Strip().run(41)
        assert outcome(action, mine) == expected
        assert_same(mine.run(40), stock.run(40))


def test_new_arrays_are_recorded_with_the_values_that_they_start_at():
    with graphdh.trace() as trace:
        data = ps.grids.PatchData(PATCH, fields=iter([u]))
        data.add_reduction(total, "min")
    ops = [op for op, _ in walk(trace.graph().program.body)]
    assert [type(op) for op in ops] == [Allocate, Fill] * 2
    assert [op.scalars for op in ops[1::2]] == [(("value", 0),), (("value", np.inf),)]
    assert ops[0].buffer.margins == ((1, 1), (1, 1))


def test_large_arrays_start_at_zero_when_they_are_placed_for_the_cache():
    patch = ps.grids.Patch("large", (1, 1), num_cells=(40, 40))
    field = ps.grids.TensorField("f", patch.cells, (2,), layout="fzyx")
    stock = ps.grids.PatchData(patch, fields=[field])[field]
    with graphdh.trace(fast=True):
        np.ones(stock.size + 512)  # Freed at once, for the next allocation to find.
        mine = ps.grids.PatchData(patch, fields=[field])[field]
    assert (mine.strides, mine.any()) == (stock.strides, False)


def test_a_field_class_of_the_scripts_own_may_fill_and_keep_its_array():
    class Kept(ps.grids.TensorField):
        def create_ndarray(self, *arguments, **keywords):
            self.array = super().create_ndarray(*arguments, **keywords) + 1
            return self.array

    field = Kept("u", PATCH.cells, ghost_layers=1)
    with graphdh.trace(**FAST):
        strip = Strip()
        strip.data.add_field(field)
        assert field.array.all()
        strip.data[field][1, 2] = 5.0
        strip.wrap(strip.data)
        assert field.array[-1, 2] == 5.0


@either
def test_a_view_that_the_script_keeps_is_always_current(options):
    def watched(strip):
        kept = strip.data[u]
        return [strip.run(2) and kept.sum() for _ in range(30)]

    expected = watched(Strip())
    with graphdh.trace(**options) as trace:
        np.testing.assert_allclose(watched(Strip()), expected, rtol=1e-13 * bool(options))
    runs_at_once = bool(options) and sys.version_info < (3, 12)
    assert any("still holds the 'u'" in reason for reason in fallbacks(trace)) == runs_at_once


def test_setting_and_reading_scalars_leaves_the_calls_waiting():
    def ramp(strip):
        for step in range(100):
            strip.data[rate] = 0.99 * strip.data[rate] if step % 7 else 0.1
            strip.step()
        return strip

    with graphdh.trace(**FAST, strict=True) as trace:
        mine = ramp(Strip())
    assert_same(mine, ramp(Strip()))
    assert executed(trace)["native_kernel_calls"] >= 190


def test_a_container_works_on_after_its_trace():
    with graphdh.trace(**FAST) as trace:
        mine = Strip().run(30)
    with graphdh.trace(**FAST):
        mine.run(3)
    assert_same(mine.run(4), Strip().run(37))
    assert executed(trace)["swaps"] == 30


@either
def test_a_trace_keeps_no_array_of_a_container_that_is_gone(options):
    with graphdh.trace(**options):
        strip = Strip().run(300)
        memory = weakref.ref(strip.data[u].base.memory.array)
        del strip
        gc.collect()
        assert memory() is None


def test_a_captured_step_refuses_a_scalar_that_a_replay_would_not_set():
    with graphdh.trace():
        dh, strip = ps.create_data_handling((4, 4)), Strip()
        with pytest.raises(NotCapturable, match="Advance"), dh.capture():
            strip.data[rate] = 0.2
