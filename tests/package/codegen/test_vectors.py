"""Kernels that are written out on vectors leave every cell as stock pystencils does."""

from functools import cache

import pystencils as ps
import pytest
import sympy as sp
from pystencils.sympyextensions.integer_functions import bitwise_and, int_div, int_rem
from pystencils.sympyextensions.random import Philox
from support.loops import World, compiled, star, weighted_sum

from graphdh.codegen.cpp.vectors import vector_code
from graphdh.ir.ops import Loop
from graphdh.ir.resolve import resolve
from graphdh.planning.fragment import Reader
from graphdh.planning.plan import optimised_plan
from graphdh.planning.stage_graph import StageGraph

u, v, w = ps.fields("u, v, w: [2D]", layout="fzyx")
t = sp.Symbol("t")
KERNELS = {
    "in place": [(u.center, 0.5 * u.center + (v[1, 0] - v[0, 0] / 3 + v[-1, 0] + v[0, 1]) / 9)],
    "a constant": [(v.center, 0.25), (w.center, -u[1, 1])],
    "its own write": [(t, u[0, 1] / 2), (w.center, t * t), (v.center, t + w.center / 4)],
    "a name like a counter's": [(sp.Symbol("_x"), u[1, 0]), (v.center, sp.Symbol("_x") + u[0, 1])],
    "a named constant": [(v.center, sp.pi * u[1, 0])],
    "a function": [(v.center, sp.sqrt(u[1, 0]))],
}
X, Y = ps.DEFAULTS.spatial_counters[:2]
x, y, single = u[1, 0], u[0, -1], ps.TypedSymbol("single", "float32")
flags, solid = (
    ps.fields("flags: uint8[2D]", layout="fzyx"),
    ps.fields("solid: bool[2D]", layout="fzyx"),
)
narrow = ps.fields("narrow: float32[2D]", layout="fzyx")
doubles, draw_doubles = Philox("a", "float64", 7, offsets=(3, 2**31)).get_random_vector(11)
floats, draw_floats = Philox("b", "float32", 2**32 - 5).get_random_vector(12)


def real(value):
    return ps.tcast(value, "float64")


def psi(density):
    return 1 - sp.exp(-density)


@ps.flow.cases
def limited(cases):
    x, y = u.center, ps.fields("z: float64[2D]", layout="fzyx").center

    @cases.case(x > 0.6)
    def high(let):
        let.store[w.center] = x * y
        let.export[t] = x

    @cases.case(y > 0.5)
    def middle(let):
        let.reduce[ps.TypedSymbol("total", "float64"), "+"] = y
        let.export[t] = -y

    @cases.case(sp.true)
    def low(let):
        let.export[t] = sp.Float(3)


@ps.flow.block(preds=[limited])
def stored(let):
    let.store[v.center] = t + 4


KERNELS |= {
    "functions": [
        (t, sp.exp(x) * sp.atan2(x, y) + sp.Abs(y - 0.5) ** 1.7 / sp.cosh(x) + sp.log(1 + y)),
        (w.center, sp.sin(x) * sp.cos(x) + 2**y + sp.sqrt(x)),
        (v.center, sp.Max(t, sp.floor(3 * x), 1.5) + sp.Min(sp.tanh(y), 0.4)),
    ],
    "selects and coordinates": [
        (t, sp.Piecewise((x, (x > 0.3) & ((y < 0.5) | ~sp.Eq(X, 2))), (y, Y > 2), (2, True))),
        (v.center, t + real(X + 3) / real(1 + Y) + real(int_rem(X * Y + sp.Max(X, 5), 7))),
    ],
    "flags and precisions": [
        (single, narrow[1, 0] + narrow[0, 0] * narrow[-1, 0]),
        (ps.fields("out: float32[2D]", layout="fzyx").center, sp.exp(single)),
        (t, sp.Piecewise((x, sp.Eq(bitwise_and(flags.center, 2), 0)), (real(single), True))),
        (v.center, t + real(solid[1, 0])),
        (flags.center, flags.center * 3 + 200),
    ],
    "random numbers": [
        draw_doubles.args,
        draw_floats.args,
        (v.center, doubles[0] + 2 * doubles[1] + x),
        (w.center, sum(k * real(floats[k - 1]) for k in range(1, 5))),
    ],
    "shared functions": [
        (t, psi(u[1, 1])),
        (v.center, t + sum((2 + k) * psi(u[at]) for k, at in enumerate(star(2)))),
        (
            w.center,
            w.center / 2 + sum(sp.sqrt(u[a, b] + u[a + 1, b]) for a in (-1, 0) for b in (0, 1)),
        ),
    ],
    "branches": ps.flow.tie(stored),
}
LEFT_TO_THE_COMPILER = {
    "a guarded edge": [(v.center, sp.Piecewise((u[-2, 0], X > 1), (0, True)))],
    "a guarded division": [(v.center, sp.Piecewise((real(int_div(9, X - 4)), X > 4), (0, True)))],
}


@cache
def kernel(name):
    body = (KERNELS | LEFT_TO_THE_COMPILER)[name]
    if not isinstance(body, list):
        return compiled(body)
    assignments = [ps.Assignment(*each) for each in body]
    return compiled(assignments, skip_independence_check=True, ghost_layers=1)


def launch(world, name):
    names = [field.name for field in kernel(name).kernel.get_fields()]
    for field in kernel(name).kernel.get_fields():
        if field.name not in world.buffers:
            world.add(field.name, dtype=field.dtype.numpy_dtype)
    if name == "branches":
        names.append(world.add_total("total"))
    return world.launch(kernel(name), **{each: each for each in names})


def codes(world, *body):
    """Replays the body, and gives the vector code of each kernel's stage."""
    driver = world.replay(*body)
    assert driver.executed["native_kernel_calls"] == driver.executed["kernel_calls"] > 0
    stages = StageGraph(resolve(world.program(*body)).body).stages
    return [vector_code(stage, stage.source, {}) for stage in stages if stage.source]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("cells", [1, 4, 7, 8, 17, 32, 259])
def test_rows_of_any_length_are_visited_in_pairs(cells, dtype):
    world = World((cells, 3), dtype=dtype).add("u", "v")
    diffuse = world.launch(weighted_sum(star(2), dtype), {"a": 0.9}, u="u", v="v")
    for code in codes(world, Loop(9, (world.exchange("u"), diffuse, world.swap("u", "v")))):
        assert "_y += 2" in code
        assert "Line<" in code
        assert ("nullptr" in code) == (cells < 256)


@pytest.mark.parametrize("reach", [(-2, 0, 1, 2), (-1, 0, 2), (-3, 0, 3)])
def test_a_line_may_be_wider_than_a_vector(reach):
    world = World((37,), layers=3).add("u", "v")
    smooth = weighted_sum(tuple((by,) for by in reach), layers=3)
    step = world.exchange("u"), world.launch(smooth, {"a": 1.0}, u="u", v="v"), world.swap("u", "v")
    assert all(codes(world, Loop(9, step)))


@pytest.mark.parametrize("name", [*KERNELS, *LEFT_TO_THE_COMPILER])
def test_a_kernel_is_written_out_unless_a_condition_keeps_it_from_failing(name):
    world = World((19, 5)).add("u", "v", "w")
    (code,) = codes(world, Loop(3, (launch(world, name),)))
    assert bool(code) == (name in KERNELS)


def test_a_function_of_one_value_is_computed_once_for_all_cells_that_need_it():
    world = World((140, 11)).add("u", "v", "w")
    (code,) = codes(world, Loop(3, (launch(world, "shared functions"),)))
    assert (code.count("std::exp"), code.count("std::sqrt")) == (1, 1)


def test_a_kernel_from_before_the_trace_is_written_out_too():
    world = World((19, 5)).add("u", "v")
    early = ps.create_kernel(ps.Assignment(v.center, (u[-1, 0] + u[1, 0] + u[0, -1]) / 3)).compile()
    assert all(codes(world, Loop(3, (world.launch(early, u="u", v="v"), world.swap("u", "v")))))


def test_rows_that_are_not_contiguous_are_gathered_if_there_is_enough_to_compute():
    world = World((19, 5)).add("u", "v", values=(2,))
    a, b = ps.fields("u(2), v(2): [2D]", layout="zyxf")
    mixed = World((19, 5), order="C").add("u", "v", values=(2,))
    copy = compiled([ps.Assignment(b(0), a[1, 0](1) / 2), ps.Assignment(b(1), a[0, 1](0))])
    assert all(codes(world, Loop(3, (world.launch(copy, u="u", v="v"),))))
    assert not any(codes(mixed, Loop(3, (mixed.launch(copy, u="u", v="v"),))))
    series = sum(a[1, 0](1) ** n / (n + a(0)) for n in range(1, 5))
    heavy = compiled(ps.Assignment(b(1), series))
    assert all(codes(mixed, Loop(3, (mixed.launch(heavy, u="u", v="v"),))))


@pytest.mark.parametrize(
    ("name", "last", "skipped"),
    [
        ("a constant", "a constant", True),
        ("a constant", "a function", False),
        ("its own write", "its own write", False),
    ],
)
def test_a_loop_leaves_out_the_stores_that_are_made_again_after_it(name, last, skipped):
    world = World((19, 5)).add("u", "v", "w")
    step = launch(world, name), world.swap("u", "v")
    in_loop, *_ = codes(world, Loop(4, step), launch(world, last))
    assert ("_at_data_w" not in in_loop) == skipped


def test_only_a_loops_last_step_stores_what_none_of_them_reads():
    world = World((19, 5)).add("u", "v", "w")
    loop = Loop(41, (launch(world, "a constant"), world.swap("u", "v")))
    world.replay(loop)
    plan = optimised_plan(Reader().read(world.program(loop)))
    graph = StageGraph(plan.body)
    in_loop = [graph.stages[call.stage] for call in graph.busiest]
    assert all("_at_data_w" not in vector_code(stage, stage.source, {}) for stage in in_loop)
