"""Whatever the strategy, a native loop leaves every cell as stock pystencils does."""

import os
import runpy
from dataclasses import asdict
from functools import cache
from unittest import mock

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from pystencils.jit import CpuJit
from pystencils.jit.cpu import GccInfo
from support.command import WORKLOADS
from support.loops import World, compiled, star, weighted_sum

import graphdh
from graphdh.ir.column import Column
from graphdh.ir.ops import Loop
from graphdh.ir.region import Region
from graphdh.ir.resolve import resolve
from graphdh.planning.stage_graph import StageGraph
from graphdh.planning.strategy import Strategy

LOPSIDED = ((0, 0), (2, -1), (-1, 2), (-2, -2), (0, 1))
STRATEGIES = [
    Strategy(),
    Strategy(threads=2),
    Strategy(threads=3, depth=3),
    Strategy(depth=40, rows=1, tile=3),
    Strategy(threads=2, depth=7, rows=2, tile=5, padded=True),
]

strategies = st.builds(
    Strategy,
    threads=st.integers(1, 4),
    depth=st.sampled_from([0, 1, 2, 5, 40]),
    rows=st.integers(0, 4),
    tile=st.integers(0, 6),
    padded=st.booleans(),
)
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES, ids=str)


def replay(world, strategy, *body):
    setting = ",".join(f"{name}={int(value)}" for name, value in asdict(strategy).items())
    with mock.patch.dict(os.environ, GRAPHDH_STRATEGY=setting):
        driver = world.replay(*body)
    assert not driver.fallbacks.listed()
    assert driver.executed["native_kernel_calls"] == driver.executed["kernel_calls"] > 0


def step(world, kernel, a=1.0):
    return world.exchange("u"), world.launch(kernel, {"a": a}, u="u", v="v"), world.swap("u", "v")


@settings(max_examples=60)
@given(
    shape=st.tuples(st.sampled_from([2, 3, 7, 13]), st.sampled_from([2, 5, 23, 53])),
    periodic=st.tuples(st.booleans(), st.booleans()),
    count=st.integers(2, 45),
    strategy=strategies,
)
def test_a_wide_lopsided_stencil_in_two_dimensions(shape, periodic, count, strategy):
    world = World(shape, periodic, layers=2).add("u", "v")
    replay(world, strategy, Loop(count, step(world, weighted_sum(LOPSIDED, layers=2))))


@settings(max_examples=40)
@given(
    shape=st.tuples(*(st.sampled_from(n) for n in ([1, 2, 17], [1, 4, 13], [1, 3, 4]))),
    periodic=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    count=st.integers(2, 25),
    strategy=strategies,
)
def test_single_precision_in_three_dimensions_and_c_order(shape, periodic, count, strategy):
    world = World(shape, periodic, dtype="float32", order="C").add("u", "v")
    kernel = weighted_sum((*star(3), (1, -1, 1)), "float32", "numpy")
    replay(world, strategy, Loop(count, step(world, kernel)))


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_a_kernel_that_sweeps_alone_reaches_every_row_in_both_directions(rows):
    world = World((13, 23)).add("u", "v")
    _, *without_exchange = step(world, weighted_sum(star(2)))
    replay(world, Strategy(threads=2, rows=rows), Loop(21, tuple(without_exchange)))


@each_strategy
def test_long_rows_are_cut_too(strategy):
    world = World((523, 13)).add("u", "v")
    replay(world, strategy, Loop(21, step(world, weighted_sum(star(2)))))


@each_strategy
def test_three_buffers_rotate_while_a_scalar_changes_in_nested_loops(strategy):
    world = World((9, 31)).add("u", "v", "w")
    values = Column(np.linspace(0.9, 1.1, 170).tobytes(), start=3, strides=(7, 1))
    inner = Loop(7, (*step(world, weighted_sum(star(2)), values), world.swap("v", "w")))
    source = world.fill("u", Region.box(range(1), range(2, 4), range(5, 9)), Column(values.data))
    replay(world, strategy, world.exchange("w"), Loop(26, (inner, source)), world.exchange("v"))


@each_strategy
def test_two_grids_share_a_loop(strategy):
    fine, coarse = World((14, 30)).add("u", "v"), World((7, 15)).add("u", "v")
    body = (*step(fine, weighted_sum(star(2))), *step(coarse, weighted_sum(star(2))))
    fine.arrays |= coarse.arrays
    binds = coarse.program().body
    replay(fine, strategy, *binds, Loop(19, body))


@cache
def in_place(step=1):
    u = ps.fields("u: [2D]", layout="fzyx")
    update = ps.Assignment(u.center, 0.3 * u[0, -1] + 0.2 * u[-1, 0] + 0.5 * u[0, 1])
    cells = ps.make_slice[1:-1:step, 1:-1:step]
    return compiled(update, iteration_slice=cells, skip_independence_check=True)


@each_strategy
@pytest.mark.parametrize("every", [1, 2], ids=["Gauss-Seidel", "every other cell"])
def test_a_kernel_that_reads_what_it_writes_keeps_its_order(every, strategy):
    world = World((9, 31)).add("u", "v")
    smooth = world.launch(in_place(every), u="u")
    replay(world, strategy, Loop(18, (*step(world, weighted_sum(star(2))), smooth)))


@cache
def streaming():
    u, v = ps.fields("u(3), v(3): [2D]", layout="zyxf")
    pulled = [u[0, 1](0), u[-1, -1](1), u[1, 0](2)]
    mean = sum(pulled) / 3
    return compiled(
        [ps.Assignment(v(n), (f + mean) * sp.Symbol("a") / 2) for n, f in enumerate(pulled)]
    )


@each_strategy
def test_interleaved_components_are_exchanged_one_by_one(strategy):
    world = World((29, 6), order="C").add("u", "v", values=(3,))
    replay(world, strategy, Loop(23, step(world, streaming())))


@cache
def measuring(fast_math=True):
    v = ps.fields("v: [2D]", layout="fzyx")
    total, product, low, high = (ps.TypedSymbol(name, "float64") for name in TOTALS[:4])
    above = sp.Piecewise((1, v[0, 1] > 0.5), (0, True))
    reductions = [
        ps.AddReductionAssignment(total, v[1, 0] * v[0, -1]),
        ps.MulReductionAssignment(product, 1 + v.center / 1000),
        ps.MinReductionAssignment(low, v.center),
        ps.MaxReductionAssignment(high, v.center),
        ps.AddReductionAssignment(ps.TypedSymbol("count", "int32"), above),
    ]
    return compiled(reductions, jit=CpuJit(GccInfo(optlevel="fast" if fast_math else "1")))


TOTALS = ("total", "product", "low", "high", "count")


def measured_step(kernel):
    world = World((19, 31)).add("u", "v")
    for name in TOTALS:
        world.add_total(name, *((3, "int32") if name == "count" else ()))
    measure = world.launch(kernel, v="v", **{name: name for name in TOTALS})
    exchange, diffuse, swap = step(world, weighted_sum(star(2)))
    return world, (exchange, diffuse, world.exchange("v"), measure, swap)


@each_strategy
def test_reductions_gather_every_cell_of_every_step(strategy):
    world, body = measured_step(measuring())
    replay(world, strategy, Loop(21, body))


@pytest.mark.parametrize("fast_math", [True, False])
def test_a_sum_joins_the_sweep_if_its_flags_let_it_be_regrouped(fast_math):
    world, body = measured_step(measuring(fast_math))
    graph = StageGraph(resolve(world.program(*body)).body)
    assert all(stage.grid for stage in graph.stages) == fast_math
    assert max(apart for waits in graph.waits for apart in waits.values()) == 1


ENTRY = np.dtype([("x", "i8"), ("y", "i8"), ("to", "i8"), ("seen", "f8")], align=True)


@cache
def scatter():
    u = ps.fields("u: [2D]", layout="fzyx")
    entries = ps.Field.create_generic("entries", 1, ENTRY, field_type=ps.FieldType.INDEXED)
    to = ps.TypedSymbol("to", "int64")
    body = [
        ps.Assignment(to, entries[0]("to")),
        ps.Assignment(u[0, to], 0.5 * u.center + 0.25),
        ps.Assignment(entries[0]("seen"), u.center),
    ]
    return compiled(body, index_field=entries, skip_independence_check=True)


@settings(max_examples=40)
@given(
    cells=st.lists(st.tuples(st.integers(1, 3), st.integers(1, 24), st.sampled_from([-1, 1]))),
    strategy=strategies,
)
def test_an_index_list_whose_entries_may_collide_and_are_written(cells, strategy):
    world = World((5, 24)).add("u", "v")
    world.add_list("entries", np.array([(*cell, 0) for cell in cells], ENTRY))
    exchange, *rest = step(world, weighted_sum(star(2)))
    walls = world.launch(scatter(), u="u", entries="entries")
    replay(world, strategy, Loop(17, (exchange, walls, *rest)))


@cache
def bounce():
    u = ps.fields("u: [2D]", layout="fzyx")
    entries = ps.Field.create_generic("entries", 1, ENTRY, field_type=ps.FieldType.INDEXED)
    to = ps.TypedSymbol("to", "int64")
    body = [ps.Assignment(to, entries[0]("to")), ps.Assignment(u[to, 0], u.center)]
    return compiled(body, index_field=entries, skip_independence_check=True)


WALLS = [(x, y, to) for y in range(1, 25) for x, to in ((1, -1), (7, 1))]


@each_strategy
@pytest.mark.parametrize(
    ("cells", "as_boxes"),
    [
        (WALLS, True),
        (WALLS[::6], False),
        ([*WALLS, (2, 3, -2)], False),
        ([*WALLS, (2, 3, -1)], False),
    ],
    ids=["flat", "scattered", "two links into one cell", "a link into another's source"],
)
def test_walls_that_only_copy_are_boxes_where_their_order_is_free(cells, as_boxes, strategy):
    world = World((7, 24), periodic=(False, True)).add("u", "v")
    world.add_list("entries", np.array([(*cell, 0) for cell in cells], ENTRY))
    body = (world.launch(bounce(), u="u", entries="entries"), *step(world, weighted_sum(star(2))))
    replay(world, strategy, Loop(17, body))
    assert bool(StageGraph(resolve(world.program(*body)).body).stages[0].links) == as_boxes


def test_lbmpys_boundaries_are_tiled_with_its_stream_kernel(monkeypatch):
    monkeypatch.syspath_prepend(WORKLOADS)
    monkeypatch.setattr("sys.argv", ["free_slip.py", "--steps", "1"])

    def populations():
        flow = runpy.run_path(str(WORKLOADS / "free_slip.py"))["flow"]
        arrays, random = flow.data_handling.cpu_arrays, np.random.default_rng(0)
        names = [name for name in arrays if "pdf" in name]
        for name in names:  # Some ghost cells are never written otherwise.
            arrays[name][...] = 1e-3 * random.random(arrays[name].shape)
        flow.run(45)
        return np.stack([arrays[name] for name in names])

    stock, plans = populations(), []
    monkeypatch.setattr(
        "graphdh.runtime.backends.cpu.StageGraph",
        lambda body: plans.append(StageGraph(body)) or plans[-1],
    )
    for setting in ("threads=2,depth=3,rows=1", "depth=30,rows=2,padded=1"):
        monkeypatch.setenv("GRAPHDH_STRATEGY", setting)
        with graphdh.trace(fast=True, compile="always"):
            fast = populations()
        np.testing.assert_allclose(fast, stock, rtol=0, atol=1e-16)
    plan = max(plans, key=lambda plan: len(plan.stages))
    assert any(stage.index_list for stage in plan.stages)
    assert all(stage.grid for stage in plan.stages)
    assert max(apart for waits in plan.waits for apart in waits.values()) <= 2
