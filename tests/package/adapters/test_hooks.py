import gc
import inspect
import itertools
import sys
from types import SimpleNamespace

import lbmpy.advanced_streaming  # noqa: F401
import numpy as np
import pystencils as ps
import pytest
from lbmpy import create_lb_method
from lbmpy.boundaries import LatticeBoltzmannBoundaryHandling, NoSlip
from pystencils import timeloop
from pystencils.datahandling import SerialDataHandling
from pystencils.jit import KernelWrapper
from support.simulations import SHAPE, Heat, assert_same, executed
from support.spies import spying

import graphdh
from graphdh.adapters.patches import Patch, PatchSet


def libraries():
    """Every attribute of every module and class of pystencils and lbmpy."""
    gc.collect()
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("pystencils", "lbmpy"):
            owners = [module, *(v for v in vars(module).values() if isinstance(v, type))]
            found |= {
                (id(o), key): id(v)
                for o in owners
                for key, v in vars(o).items()
                if callable(v) or isinstance(v, property)
            }
    return found


def changes(before):
    now = libraries()
    return [key for (_, key), _ in before.items() - now.items()]


def test_when_a_trace_ends_the_libraries_are_as_they_were():
    Heat()
    before = libraries()
    with graphdh.trace(simulate_gpu=True, fast=True):
        heat = Heat().run(3)
        assert "__call__" in changes(before)
    assert changes(before) == []
    assert not hasattr(
        sys.modules["pystencils.boundaries.boundaryhandling"].BoundaryDataSetter, "pdf_array"
    )
    assert (heat.run(2).state() == Heat().run(5).state()).all()


def test_the_gates_of_a_fast_trace_go_too():
    def flow():
        dh = ps.create_data_handling((6, 5))
        dh.add_array("src", 9)
        dh.fill("src", 0.0, ghost_layers=True)
        walls = LatticeBoltzmannBoundaryHandling(create_lb_method(), dh, "src")
        walls.set_boundary(NoSlip(), ps.make_slice[:, 0])
        for _ in range(20):
            walls()
        return type(vars(type(walls))["__call__"]).__name__

    assert flow() == "function"
    before = libraries()
    with graphdh.trace(fast=True, compile="always"):
        assert flow() == "Gate"
    assert changes(before) == []


def test_lbmpy_is_patched_although_it_is_imported_after_the_trace_began(monkeypatch):
    gc.collect()
    stock = vars(LatticeBoltzmannBoundaryHandling)["__call__"]
    with monkeypatch.context() as before_the_import:
        before_the_import.delitem(sys.modules, "lbmpy.advanced_streaming.communication")
        with graphdh.trace():
            assert vars(LatticeBoltzmannBoundaryHandling)["__call__"] is stock
            before_the_import.undo()
            ps.create_data_handling(SHAPE)
            assert vars(LatticeBoltzmannBoundaryHandling)["__call__"] is not stock


def test_a_handling_takes_its_hooks_with_it():
    before = libraries()
    dh = graphdh.GraphDataHandling(SHAPE)
    assert "__call__" in changes(before)
    del dh
    assert changes(before) == []


def test_a_scripts_own_patch_outlasts_a_handling_that_is_collected_under_it():
    Heat()
    before = libraries()
    dh = graphdh.GraphDataHandling(SHAPE)
    dh.itself = dh
    with spying(KernelWrapper, "__call__") as calls:
        del dh
        gc.collect()
        Heat().run(3)
    assert len(calls) == 3
    with graphdh.trace() as trace:
        Heat().run(2)
    assert executed(trace)["kernel_calls"] == 2
    assert changes(before) == []


def test_a_trace_that_ended_under_a_scripts_own_patch_adopts_no_more():
    before = libraries()
    trace = graphdh.trace().__enter__()
    with spying(SerialDataHandling, "__init__") as calls:
        trace.__exit__()
        assert type(ps.create_data_handling(SHAPE)) is SerialDataHandling
    assert len(calls) == 1
    with graphdh.trace():
        assert isinstance(ps.create_data_handling(SHAPE), graphdh.GraphDataHandling)
    assert changes(before) == []


def test_a_kernel_that_takes_views_runs_once_under_a_scripts_own_patch():
    f = ps.grids.TensorField("f", 2, ghost_layers=0)

    @ps.flow.block
    def update(let):
        let.store[f()] = 2

    kernel, array = ps.create_kernel(update).compile(), np.zeros(SHAPE)
    with graphdh.trace(), spying(KernelWrapper, "__call__") as calls:
        kernel(f=array)
    assert len(calls) == 1
    assert (array == 2).all()


@pytest.mark.parametrize("order", list(itertools.permutations("abc")), ids="".join)
def test_patches_of_one_attribute_come_out_in_any_order(order):
    def appending(letter):
        return PatchSet(lambda: [Patch(library, "f", lambda below: lambda: below() + letter, "")])

    library = SimpleNamespace(f=str)
    held = {letter: appending(letter) for letter in "abc"}
    for patches in held.values():
        patches.acquire()
    for letter in order:
        held.pop(letter).release()
        assert set(library.f()) >= set(held)
    assert library.f is str


def test_a_time_loop_whose_insides_changed_runs_on_stock_and_is_still_recorded(monkeypatch):
    source = inspect.getsource(timeloop).replace("_call_data", "_calls")
    exec(compile(source, timeloop.__file__, "exec"), changed := {})
    monkeypatch.setattr("graphdh.adapters.time_loop.TimeLoop", changed["TimeLoop"])
    with pytest.warns(RuntimeWarning, match="has no _call_data"), graphdh.trace(fast=True) as trace:
        heat = Heat()
        heat.timeloop(changed["TimeLoop"]()).run(9)
    assert_same(heat, Heat().run(9))
    assert executed(trace)["kernel_calls"] == 9


def test_a_missing_hook_is_named_once():
    class Library:
        pass

    patches = PatchSet(
        lambda: [Patch(Library, "gone", lambda stock: stock, "kernels are barriers")]
    )
    with pytest.warns(RuntimeWarning, match="has no gone, so kernels are barriers") as caught:
        for _ in range(2):
            patches.acquire()
            patches.release()
    assert len(caught) == 1
    assert not hasattr(Library, "gone")
