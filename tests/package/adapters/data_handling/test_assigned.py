"""Whatever a script does to `cpu_arrays` itself, it gets what stock pystencils gives."""

import copy

import numpy as np
import pystencils as ps
import pytest
from pystencils.timeloop import TimeLoop
from support.simulations import Heat, executed, fallbacks

import graphdh

FAST = {"fast": True, "compile": "always"}


def copies(arrays):
    return {name: array.copy("K") for name, array in arrays.items()}


def rejected_trial(heat, _):
    old = heat.dh.cpu_arrays
    heat.dh.cpu_arrays = copies(old)
    heat.run(31)
    trial = heat.state()
    heat.dh.cpu_arrays = old
    return trial, heat.dh.cpu_arrays is old, old["u"].copy(), heat.run(3).state(), old["u"]


def dictionary_read_after_swaps(heat, _):
    own = heat.dh.cpu_arrays = copies(heat.dh.cpu_arrays)
    heat.run(7)
    return own["u"], own["v"]


def dictionary_changed_later(heat, _):
    own = heat.dh.cpu_arrays = copies(heat.dh.cpu_arrays)
    heat.run(7)
    own["u"] = own["u"] * 2
    own["v"], own["w"] = own["w"], own["v"]
    heat.run(4)
    del own["w"]
    heat.dh.add_array("x")
    return sorted(heat.dh.cpu_arrays), sorted(own), heat.dh.gather_array("u"), own.pop("x").shape


def mappings_traded(heat, other):
    other.run(5)
    heat.dh.cpu_arrays, other.dh.cpu_arrays = other.dh.cpu_arrays, heat.dh.cpu_arrays
    return heat.run(9).state(), other.run(2).state()


def mapping_shared(heat, other):
    other.dh.cpu_arrays = heat.dh.cpu_arrays
    heat.run(3)
    return other.run(5).state(), heat.state()


def updated_through_an_alias(heat, _):
    arrays = heat.dh.cpu_arrays
    heat.dh.cpu_arrays |= {"u": np.full((9, 7), 7.0, order="F")}
    return heat.run(3).state(), arrays["u"], list(reversed(arrays)), arrays.popitem()[0]


def copied_with_its_mapping(heat, _):
    heat.dh.array_handler = None  # Stock's stand-in for CuPy cannot be copied.
    seen = []
    for order in (1, -1):
        dh, arrays = copy.deepcopy([heat.dh, heat.dh.cpu_arrays][::order])[::order]
        dh.run_kernel(heat.diffuse, rate=0.1)
        dh.swap("u", "v")
        seen.append(arrays["u"])
    return seen


def dictionary_changed_between_time_loops(heat, _):
    own = heat.dh.cpu_arrays = copies(heat.dh.cpu_arrays)
    loop = TimeLoop(1)
    loop.add_call(heat.dh.run_kernel, {"kernel_function": heat.diffuse, "rate": 0.1})
    loop.add_call(heat.dh.swap, {"name1": "u", "name2": "v"})
    loop.run(11)
    own["u"] = own["u"] * 2
    loop.run(11)
    return own["u"], own["v"]


def with_shallow_copy(heat):
    branch = copy.copy(heat)
    branch.dh = copy.copy(heat.dh)
    branch.exchange = branch.dh.synchronization_function(["u"])
    return branch.run(3)


def copy_given_its_own_arrays(heat, _):
    branch = with_shallow_copy(heat)
    branch.dh.cpu_arrays = copies(heat.dh.cpu_arrays)
    return branch.run(21).state(), heat.state(), heat.run(4).state(), branch.state()


def original_given_other_arrays(heat, _):
    backup = with_shallow_copy(heat)
    heat.dh.cpu_arrays = copies(heat.dh.cpu_arrays)
    return heat.run(21).state(), backup.state(), backup.run(3).state(), heat.state()


def views_of(dh):
    views = dh.cpu_arrays["u"], dh.gather_array("u"), dh.gather_array("u"), next(dh.iterate())["u"]
    return [(type(v).__name__, v.flags.writeable, float(v.mean())) for v in views] + [dh.max("u")]


def masked(make):
    def script(heat, _):
        heat.dh.cpu_arrays["u"] = make(heat.dh.cpu_arrays["u"])
        heat.dh.fill("u", 0.5, slice_obj=ps.make_slice[2, :])
        loop, seen = TimeLoop(1), [views_of(heat.dh)]
        loop.add_call(heat.exchange, {})
        loop.add_call(heat.dh.run_kernel, {"kernel_function": heat.diffuse, "rate": 0.1})
        loop.run(30)
        return [*seen, views_of(heat.dh), np.ma.getmaskarray(heat.dh.cpu_arrays["u"]), heat.state()]

    return script


def read_only(protect):
    def script(heat, _):
        heat.run(20)
        protect(heat.dh)
        seen, loop = [views_of(heat.dh)], TimeLoop(1)
        loop.add_call(heat.dh.fill, {"array_name": "w", "val": 3.0})
        loop.add_call(heat.exchange, {})
        for attempt in (heat.step, lambda: heat.dh.fill("u", 1.0), lambda: loop.run(50)):
            with pytest.raises(ValueError, match="read-only"):
                attempt()
        return [*seen, loop.time_steps_run, heat.state()]

    return script


def frozen_view(dh):
    view = dh.cpu_arrays["u"].view()
    view.flags.writeable = False
    dh.cpu_arrays["u"] = view


SCRIPTS = {
    **{
        script.__name__: script
        for script in (
            *(rejected_trial, dictionary_read_after_swaps, dictionary_changed_later),
            *(mappings_traded, mapping_shared, dictionary_changed_between_time_loops),
            *(updated_through_an_alias, copied_with_its_mapping),
            *(copy_given_its_own_arrays, original_given_other_arrays),
        )
    },
    "masked copy": masked(lambda u: np.ma.masked_greater(u.copy("K"), 0.7, copy=False)),
    "masked in place": masked(lambda u: np.ma.masked_greater(u, 0.7, copy=False)),
    "flag cleared": read_only(lambda dh: dh.cpu_arrays["u"].setflags(write=False)),
    "read-only view": read_only(frozen_view),
}


def assert_alike(mine, stock):
    if isinstance(stock, list | tuple):
        for pair in zip(mine, stock, strict=True):
            assert_alike(*pair)
    elif isinstance(stock, str):
        assert mine == stock
    else:
        np.testing.assert_allclose(mine, stock, rtol=1e-13)


@pytest.mark.parametrize("options", [{}, {"check": True}, FAST], ids=["plain", "check", "fast"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_script_sees_what_stock_shows(name, options):
    stock = SCRIPTS[name](Heat(), Heat())
    with graphdh.trace(**options):
        assert_alike(SCRIPTS[name](Heat(), Heat()), stock)


def test_a_memory_map_stays_one_and_may_be_read_only_in_a_native_loop(tmp_path):
    heat = Heat(graphdh.create_data_handling, **FAST)
    np.save(tmp_path / "u.npy", heat.dh.cpu_arrays["u"])
    heat.dh.cpu_arrays["u"] = np.load(tmp_path / "u.npy", mmap_mode="r")
    with heat.dh.capture() as step:
        heat.dh.run_kernel(heat.diffuse, rate=0.1)
    step.run(20)
    assert isinstance(heat.dh.gather_array("u"), np.memmap)
    assert (executed(heat.dh)["native_kernel_calls"], fallbacks(heat.dh)) == (20, [])


def test_a_dictionary_that_the_script_has_dropped_holds_no_array():
    heat = Heat(graphdh.create_data_handling, **FAST)
    heat.dh.cpu_arrays = dict(heat.dh.cpu_arrays)
    assert executed(heat.run(100).dh)["native_kernel_calls"] == 100


def test_a_mapping_with_a_bad_entry_changes_nothing():
    heat = Heat(graphdh.create_data_handling)
    with pytest.raises(TypeError, match="'w' must be an array"):
        heat.dh.cpu_arrays = {"u": np.zeros((9, 7)), "w": "zeros"}
    assert_alike(heat.state(), Heat().state())


def test_a_call_does_not_pay_for_the_dictionaries_of_other_handlings():
    reads = []

    class Counted(dict):
        def get(self, name):
            reads.append(name)
            return super().get(name)

    with graphdh.trace():
        earlier, heat = Heat(), Heat()
        kept = earlier.dh.cpu_arrays = Counted(earlier.dh.cpu_arrays)
        reads.clear()
        heat.run(5)
        assert reads == []
        earlier.step()
        assert reads
    assert_alike(kept["u"], Heat().run(1).dh.cpu_arrays["u"])
