"""Kernels that are written out on vectors leave every cell as stock pystencils does."""

from functools import cache

import pystencils as ps
import pytest
import sympy as sp
from support.loops import World, compiled, star, weighted_sum

from graphdh.codegen.cpp.vectors import vector_code
from graphdh.ir.ops import Loop
from graphdh.ir.resolve import resolve
from graphdh.planning.stage_graph import StageGraph

u, v, w = ps.fields("u, v, w: [2D]", layout="fzyx")
t = sp.Symbol("t")
PLAIN = {
    "in place": [(u.center, 0.5 * u.center + (v[1, 0] - v[0, 0] / 3 + v[-1, 0] + v[0, 1]) / 9)],
    "a constant": [(v.center, 0.25), (w.center, -u[1, 1])],
    "its own write": [(t, u[0, 1] / 2), (w.center, t * t), (v.center, t + w.center / 4)],
    "a name like a counter's": [(sp.Symbol("_x"), u[1, 0]), (v.center, sp.Symbol("_x") + u[0, 1])],
    "a named constant": [(v.center, sp.pi * u[1, 0])],
}
OTHER = {
    "a function": [(v.center, sp.sqrt(u[1, 0]))],
    "a coordinate": [
        (v.center, u[1, 0] / ps.tcast(1 + ps.DEFAULTS.spatial_counters[0], "float64"))
    ],
    "two precisions": [
        (s := ps.TypedSymbol("s", "float32"), 0.5),
        (v.center, ps.tcast(s, "float64") * u[1, 0]),
    ],
}


@cache
def kernel(name):
    assignments = [ps.Assignment(*each) for each in (PLAIN | OTHER)[name]]
    return compiled(assignments, skip_independence_check=True)


def launch(world, name):
    names = (field.name for field in kernel(name).kernel.get_fields())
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


@pytest.mark.parametrize("name", [*PLAIN, *OTHER])
def test_only_plain_arithmetic_is_written_out(name):
    world = World((19, 5)).add("u", "v", "w")
    (code,) = codes(world, Loop(3, (launch(world, name),)))
    assert bool(code) == (name in PLAIN)


def test_a_kernel_from_before_the_trace_is_written_out_too():
    world = World((19, 5)).add("u", "v")
    early = ps.create_kernel(ps.Assignment(v.center, (u[-1, 0] + u[1, 0] + u[0, -1]) / 3)).compile()
    assert all(codes(world, Loop(3, (world.launch(early, u="u", v="v"), world.swap("u", "v")))))


def test_rows_that_are_not_contiguous_are_left_to_the_compiler():
    world = World((19, 5)).add("u", "v", values=(2,))
    a, b = ps.fields("u(2), v(2): [2D]", layout="zyxf")
    mixed = World((19, 5), order="C").add("u", "v", values=(2,))
    copy = compiled([ps.Assignment(b(0), a[1, 0](1) / 2), ps.Assignment(b(1), a[0, 1](0))])
    assert all(codes(world, Loop(3, (world.launch(copy, u="u", v="v"),))))
    assert not any(codes(mixed, Loop(3, (mixed.launch(copy, u="u", v="v"),))))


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
