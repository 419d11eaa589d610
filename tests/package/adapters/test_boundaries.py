from contextlib import nullcontext
from functools import cache, wraps
from unittest import mock

import numpy as np
import pystencils as ps
import pytest
from lbmpy import LBMConfig, LBStencil, Stencil, create_lb_function
from lbmpy.advanced_streaming import LBMPeriodicityHandling, Timestep
from lbmpy.boundaries import UBB, ExtrapolationOutflow, LatticeBoltzmannBoundaryHandling, NoSlip
from pystencils.boundaries import BoundaryHandling
from pystencils.slicing import slice_from_direction
from support.devices import hooked
from support.simulations import executed, fallbacks

import graphdh

STENCIL = LBStencil(Stencil.D2Q9)
FAST = {"fast": True, "compile": "always"}


@cache
def stream_collide():
    with hooked():
        return create_lb_function(lbm_config=LBMConfig(stencil=STENCIL, relaxation_rate=1.5))


class Channel:
    def __init__(self, kind=LatticeBoltzmannBoundaryHandling):
        self.dh = dh = ps.create_data_handling((10, 6), periodicity=(True, False))
        for name in ("src", "dst"):
            dh.add_array(name, STENCIL.Q)
            dh.fill(name, 0.0, ghost_layers=True)
        self.walls = kind(stream_collide().method, dh, "src")
        self.walls.set_boundary(NoSlip("floor"), slice_from_direction("S", 2))
        self.walls.set_boundary(UBB(self.move_lid, dim=2, name="lid"), slice_from_direction("N", 2))
        self.exchange = dh.synchronization_function(["src"])

    def move_lid(self, data, speed=0.01):
        self.lid = data
        data["vel_0"], data["vel_1"] = speed + data.pdf_array[3, 3, 0] / 100, 0

    def run(self, steps):
        for _ in range(steps):
            self.exchange()
            self.walls()
            self.dh.run_kernel(stream_collide())
            self.dh.swap("src", "dst")


def add_an_obstacle(channel):
    channel.walls.set_boundary(NoSlip("floor"), ps.make_slice[4:6, 2:4])


def reinitialise(channel):
    channel.walls.trigger_reinitialization_of_boundary_data(speed=0.03)


def write_through_a_kept_setter(channel):
    channel.lid["vel_0"] = -0.02


def mark_the_flags_as_changed(channel):
    """With no host access between the steps before and after."""
    flags, flag = (
        channel.dh.cpu_arrays[channel.walls.flag_array_name],
        channel.walls.get_flag(NoSlip("floor")),
    )
    channel.run(9)
    flags[5, 3] = flag
    channel.walls.set_boundary_where_flag_is_set(NoSlip("floor"), flag)


def add_an_outflow(channel):
    outflow = ExtrapolationOutflow((1, 0), stream_collide().method)
    channel.walls.set_boundary(outflow, ps.make_slice[-1, 1:-1])


@pytest.mark.parametrize("options", [{}, FAST], ids=["recorded", "fast"])
@pytest.mark.parametrize(
    "change",
    [
        add_an_obstacle,
        reinitialise,
        write_through_a_kept_setter,
        mark_the_flags_as_changed,
        add_an_outflow,
    ],
)
@pytest.mark.parametrize("more", [0, 30])
def test_boundaries_may_change_in_mid_run(change, options, more):
    results = []
    for context in (nullcontext(), graphdh.trace(**options)):
        with context:
            channel = Channel()
            channel.run(31)
            change(channel)
            channel.run(more)
            results.append(channel.dh.cpu_arrays["src"].copy())
    np.testing.assert_allclose(results[1], results[0], rtol=0, atol=1e-15 * bool(options))


@pytest.mark.parametrize("place", ["mixin", "lbmpy's class", "pystencils' class, in mid-run"])
def test_the_scripts_own_code_around_a_boundary_call_runs_in_every_step(place):
    calls = []

    def counting(stock):
        return wraps(stock)(lambda *given, **named: calls.append(1) or stock(*given, **named))

    def patched(owner):
        return mock.patch.object(owner, "__call__", counting(owner.__call__))

    class Counting(BoundaryHandling):
        __call__ = counting(lambda self: BoundaryHandling.__call__(self))

    class Mixed(LatticeBoltzmannBoundaryHandling, Counting):
        pass

    before = patched(LatticeBoltzmannBoundaryHandling) if "lbmpy" in place else nullcontext()
    with before, graphdh.trace(**FAST):
        channel = Channel(Mixed) if place == "mixin" else Channel()
        for step in range(60):
            with patched(BoundaryHandling) if "mid" in place and step >= 30 else nullcontext():
                channel.run(1)
    assert len(calls) == (30 if "mid" in place else 60)


def test_a_boundary_handling_holds_no_view_and_its_step_stands_once():
    with graphdh.trace(**FAST) as trace:
        Channel().run(100)
    assert str(trace.graph()).splitlines()[-6:] == [
        "loop 100:",
        "  exchange src (864 B)",
        "  kernel floor @'floor cells', src -> src",
        "  kernel lid @'lid cells', src -> src",
        "  kernel update_dst src -> dst",
        "  swap src, dst",
    ]
    assert fallbacks(trace) == []
    assert executed(trace)["native_kernel_calls"] == 300


def test_a_kernel_before_the_first_boundary_call_knows_the_obstacles():
    with graphdh.trace() as trace:
        channel = Channel()
        add_an_obstacle(channel)
        for _ in range(5):
            channel.dh.run_kernel(stream_collide())
            channel.walls()
    loop = trace.graph().program.body[-1]
    assert loop.count == 5
    assert loop.body[0].obstacles.size == 2 * 12 + 4


def test_a_captured_step_is_refused_once_the_boundaries_changed():
    with graphdh.trace(**FAST):
        channel = Channel()
        channel.walls.prepare()
        with channel.dh.capture() as step:
            channel.run(1)
        step.run(5)
        add_an_obstacle(channel)
        with pytest.raises(graphdh.GraphdhError, match="capture it again"):
            step.run(5)


@pytest.mark.parametrize("pattern", ["pull", "push", "aa", "esotwist"])
def test_lbmpys_periodicity_is_an_exchange(pattern):
    results = []
    for create in (ps.create_data_handling, graphdh.create_data_handling):
        dh = create((5, 4), periodicity=True)
        field = dh.add_array("f", STENCIL.Q)
        dh.cpu_arrays["f"][...] = np.random.default_rng(0).random(field.shape)
        handling = LBMPeriodicityHandling(STENCIL, dh, "f", pattern)
        for timestep in (
            (Timestep.BOTH,) if pattern.startswith("pu") else (Timestep.EVEN, Timestep.ODD)
        ):
            handling(timestep)
        results.append(dh.cpu_arrays["f"].copy())
    assert (results[0] == results[1]).all()
    assert isinstance(dh.call_queue[-2], graphdh.Communication)
    assert "exchange f" in str(dh.graph())
