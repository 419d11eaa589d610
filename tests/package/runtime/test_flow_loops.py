"""Native loops on the fields of `ps.flow`, whose kernels do not see their arrays' ghost layers."""

import pystencils as ps
import pytest
from support.flow import (
    FlowWorld,
    lattice_program,
    needs_flow,
    random_strategy,
    stores,
    tensor_kernels,
    tensor_program,
)

from graphdh.codegen.cpp.vectors import vector_code
from graphdh.ir.ops import Exchange, Launch, Loop
from graphdh.ir.resolve import resolve
from graphdh.planning.padding import padded_strides
from graphdh.planning.stage_graph import StageGraph

pytestmark = needs_flow


def graph_of(world, *body):
    return StageGraph(resolve(world.program(*body)).body)


@pytest.mark.parametrize("program", [tensor_program, lattice_program])
def test_every_cell_is_as_on_stock_under_any_strategy(program, monkeypatch):
    for seed in range(8):
        monkeypatch.setenv("GRAPHDH_STRATEGY", random_strategy(seed))
        world, loop = program(seed)
        driver = world.replay(loop)
        calls = loop.count * sum(isinstance(op, Launch) for op in loop.body)
        assert (driver.executed["native_kernel_calls"], driver.fallbacks.listed()) == (calls, [])


def test_a_lattice_is_tiled_across_its_periodic_streams_and_walls_on_padded_vectors():
    graph = graph_of(*lattice_program(0))
    assert sum(isinstance(stage.op, Exchange) for stage in graph.stages) == 2
    assert len({stage.grid for stage in graph.stages} - {None}) == 1 and padded_strides(graph)
    assert all(stage.grid for stage in graph.stages)
    assert max(apart for waits in graph.waits for apart in waits.values()) == 1
    assert vector_code(graph.heaviest, graph.heaviest.source, {})


def test_fields_with_different_ghost_layers_are_tiled_together():
    fields, kernels, wraps = tensor_kernels(2, "fzyx")
    world = FlowWorld((9, 12), *fields)
    graph = graph_of(world, *(op for each in (*kernels[:5], *wraps) for op in world.ops(each)))
    (grid,) = {stage.grid for stage in graph.stages}
    assert [(ring.axis, ring.period) for ring in grid.rings] == [(1, 12)]


def test_a_field_whose_view_is_more_than_a_stripped_rim_is_left_to_stock():
    class EverySecondRow(ps.grids.TensorField):
        def view_ndarray(self, array):
            return array[::2]

    u = EverySecondRow("u", 2)
    world = FlowWorld((8, 6), u)
    driver = world.replay(Loop(9, (world.call(stores((u(), u() / 2))),)))
    assert not driver.executed["native_kernel_calls"]
    assert "has no code that a loop on the host can call" in driver.fallbacks.listed()[0].reason
