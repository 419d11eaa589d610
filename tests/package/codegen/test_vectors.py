"""Kernels that are written out on vectors leave every cell as stock pystencils does."""

import pystencils as ps
import pytest
from support.formulas import KERNELS, LEFT_TO_THE_COMPILER, launch, u, v
from support.loops import World, compiled, star, weighted_sum

from graphdh.codegen.cpp.vectors import vector_code
from graphdh.ir.ops import Loop
from graphdh.ir.resolve import resolve
from graphdh.planning.fragment import Reader
from graphdh.planning.plan import optimised_plan
from graphdh.planning.stage_graph import StageGraph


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
