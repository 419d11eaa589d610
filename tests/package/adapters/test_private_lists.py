"""An outflow's calls wait, although they write their index list, and the script cannot tell."""

import copy
from contextlib import nullcontext
from functools import cache

import numpy as np
import pystencils as ps
import pytest
from lbmpy import LBMConfig, LBStencil, Stencil, create_lb_function
from lbmpy.boundaries import UBB, ExtrapolationOutflow, LatticeBoltzmannBoundaryHandling
from support.devices import hooked
from support.simulations import executed, fallbacks

import graphdh


@cache
def stream_collide():
    with hooked():
        config = LBMConfig(stencil=LBStencil(Stencil.D2Q9), relaxation_rate=1.5)
        return create_lb_function(lbm_config=config)


class Tunnel:
    def __init__(self):
        self.dh = dh = ps.create_data_handling((10, 6))
        for name in ("src", "dst"):
            dh.add_array(name, 9)
            dh.fill(name, 0.0, ghost_layers=True)
        self.sides = LatticeBoltzmannBoundaryHandling(stream_collide().method, dh, "src", name="io")
        self.outflow = ExtrapolationOutflow((1, 0), stream_collide().method)
        self.sides.set_boundary(UBB((0.03, 0)), ps.make_slice[0, :])
        self.sides.set_boundary(self.outflow, ps.make_slice[-1, :])
        self.sides.prepare()
        (self.data,) = dh.custom_data_cpu.values()

    def entries(self):
        return self.data.boundary_object_to_index_list[self.outflow]

    def run(self, steps):
        for _ in range(steps):
            self.sides()
            self.dh.run_kernel(stream_collide())
            self.dh.swap("src", "dst")


def nothing(tunnel):
    return lambda: tunnel.entries()["pdf"]


def the_list(tunnel):
    entries = tunnel.entries()
    return lambda: entries["pdf"]


def a_view(tunnel):
    view = tunnel.entries()["pdf"]
    return lambda: view


def the_dictionary(tunnel):
    lists = tunnel.data.boundary_object_to_index_list
    return lambda: lists[tunnel.outflow]["pdf"]


def the_setter(tunnel):
    setter = tunnel.data.boundary_object_to_data_setter[tunnel.outflow]
    return lambda: setter["pdf"]


@pytest.mark.parametrize("keep", [nothing, the_list, a_view, the_dictionary, the_setter])
def test_the_script_reads_and_writes_the_state_as_under_stock_whatever_it_keeps(keep):
    seen = []
    for context in (nullcontext(), graphdh.trace(fast=True, compile="always")):
        with context as trace:
            tunnel, states = Tunnel(), []
            tunnel.run(30)
            state = keep(tunnel)
            for _ in range(2):
                tunnel.run(30)
                states.append(state().copy())
                state()[...] *= 0.5
            del state
            tunnel.run(30)
            seen.append(np.concatenate([*states, tunnel.dh.gather_array("src").ravel()]))
    assert states[0].any()
    np.testing.assert_allclose(seen[1], seen[0], rtol=0, atol=1e-15)
    native = executed(trace)["native_kernel_calls"]
    assert native == 360 if keep is nothing else native >= 170
    assert bool(fallbacks(trace)) == (keep is not nothing)


def test_a_copy_of_the_custom_data_has_the_current_state():
    with graphdh.trace(fast=True, compile="always"):
        tunnel = Tunnel()
        tunnel.run(30)
        *_, copied = copy.copy(tunnel.data).boundary_object_to_index_list.values()
        copied = copied.copy()
        assert copied["pdf"].any()
        assert (copied["pdf"] == tunnel.entries()["pdf"]).all()
