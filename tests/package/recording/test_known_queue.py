"""A queue that comes again runs its native code again, with the scalars and arrays of that time."""

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from lbmpy.boundaries import NoSlip
from lbmpy.scenarios import create_lid_driven_cavity
from pystencils.boundaries import BoundaryHandling, Dirichlet
from pystencils.timeloop import TimeLoop
from support.simulations import Heat, assert_same, executed, summation

import graphdh
from graphdh.recording import call, known_queue


def fast(**options):
    return Heat(graphdh.create_data_handling, fast=True, **{"compile": "always", **options})


@pytest.fixture
def lowered(monkeypatch):
    programs, lower = [], known_queue.as_program
    monkeypatch.setattr(known_queue, "as_program", lambda *a: programs.append(1) or lower(*a))
    return programs


def nested(heat, outer):
    """One line runs outside a loop, and in two nested ones, with scalars that change in each."""
    for middle in range(4):
        for inner in range(1 + 2 * bool(middle)):
            heat.step(0.2 / (1 + outer + middle * inner))
        heat.dh.fill("w", float(outer % 3), slice_obj=ps.make_slice[middle % 1, :])
        heat.dh.swap("v", "w")
    return heat.dh.max("u")


def test_scalars_are_those_of_each_run(lowered):
    stock, mine = Heat(), fast()
    seen = [[nested(heat, outer // 2) for outer in range(60)] for heat in (stock, mine)]
    np.testing.assert_allclose(*seen, rtol=1e-13)
    assert_same(mine, stock)
    assert len(lowered) < 30
    assert executed(mine.dh)["native_kernel_calls"] > 500


def test_a_reduction_ends_its_queue_and_writes_the_array_that_it_is_given(lowered):
    def totals(heat):
        found = []
        for step in range(60):
            found += [np.zeros(1)] if step % 20 == 0 else []
            heat.run(6).dh.run_kernel(summation(), total=found[-1])
        return found

    mine = fast()
    np.testing.assert_allclose(totals(mine), totals(Heat()), rtol=1e-13)
    assert executed(mine.dh)["native_kernel_calls"] > 400
    assert len(lowered) < 20


def test_short_runs_of_a_time_loop_are_lowered_once(lowered):
    stock, mine = Heat(), fast()
    for heat in (stock, mine):
        loop = heat.timeloop(TimeLoop(steps=2))
        for _ in range(40):
            loop.run(6)
    assert_same(mine, stock)
    assert executed(mine.dh)["native_kernel_calls"] == 240 and len(lowered) < 6


def test_an_index_list_that_is_changed_and_changed_back_is_read_as_it_is():
    stock, mine = Heat(), fast()
    for heat in (stock, mine):
        walls = BoundaryHandling(heat.dh, "u", [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)])
        wall = Dirichlet(lambda data: data["value"].fill(1.0))
        walls.set_boundary(wall, ps.make_slice[0, :])
        walls.prepare()
        [block] = heat.dh.iterate()
        entries = block[walls._index_array_name].boundary_object_to_index_list[wall]
        heat.seen = []
        for outer in range(40):
            entries["value"] = 3.0 if outer in (20, 30) else 1.0
            for _ in range(5):
                heat.dh.swap("u", "v")
                walls()
                heat.dh.run_kernel(heat.diffuse, rate=0.1)
            heat.seen.append(heat.dh.max("u", ghost_layers=True))
    np.testing.assert_allclose(mine.seen, stock.seen, rtol=1e-13)


def test_a_heavy_kernel_runs_natively_although_it_cannot_wait(monkeypatch):
    monkeypatch.setattr(call, "_HEAVY_SECONDS", 1e-6)
    fast().run(40).state()  # compiles it
    stock, mine = Heat(), fast(compile="auto")
    for heat in (stock, mine):
        heat.seen = []
        for step in range(200):
            heat.step([0.1, 0.1, 0.0, 0.2][step // 3 % 4])
            heat.seen.append(heat.dh.cpu_arrays["u"][2, 2])
    np.testing.assert_allclose(mine.seen, stock.seen, rtol=1e-13)
    assert executed(mine.dh)["kernel_calls"] == 200 > executed(mine.dh)["native_kernel_calls"] > 180


def test_a_time_loop_that_is_changed_between_runs_makes_its_new_calls():
    stock, mine = Heat(), fast()
    for heat in (stock, mine):
        loop = heat.timeloop(TimeLoop(steps=2))
        for run in range(20):
            if run in (8, 15):
                loop._call_data[1][1]["rate"] = run / 100
            loop.run(4)
    assert_same(mine, stock)


def test_lbmpys_short_runs_follow_changes_of_walls_and_parameters():
    def simulate():
        cavity = create_lid_driven_cavity(
            (8, 6), relaxation_rate=sp.Symbol("omega"), kernel_params={"omega": 1.5}
        )
        seen = []
        for run in range(36):
            if run == 14:
                cavity.kernel_params["omega"] = 1.2
            if run == 25:
                cavity.boundary_handling.set_boundary(NoSlip(), ps.make_slice[3:5, 2])
            cavity.run(1 + run % 3)
            seen.append(cavity.velocity[:, :].filled(0))
        return seen, cavity.time_steps_run

    with graphdh.trace(fast=True) as trace:
        seen, steps = simulate()
    expected, stock_steps = simulate()
    np.testing.assert_allclose(seen, expected, atol=1e-15)
    assert steps == stock_steps == 72
    assert trace.graph().report(check=False)["recorded"]["swaps"] == 2 * 36 + 24
