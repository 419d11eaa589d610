import networkx as nx
import pytest
from support.sketches import GRID, allocate, buffer_for, exchange, fill, gather, heat, host, stencil

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.column import Column
from graphdh.ir.dataflow import GraphTooLarge, dependency_dag, rolled_graph, unrolled_graph
from graphdh.ir.kernel import Kernel
from graphdh.ir.loops import unrolled
from graphdh.ir.program import Program
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import resolve

U, V = host("u"), host("v")


def edges(graph, *kinds):
    label = graph.nodes(data="label")
    return {
        (label[source], label[target], edge["distance"])
        for source, target, edge in graph.edges(data=True)
        if edge["kind"] in kinds
    }


def op_nodes(graph):
    return [node for node, kind in graph.nodes(data="kind") if kind != "data"]


def test_the_step_stands_once_with_its_count():
    graph = rolled_graph(heat(10**9))
    in_loop = [graph.nodes[node] for node in op_nodes(graph) if graph.nodes[node]["loops"]]
    assert [(n["kind"], n["label"], n["count"], n["bytes"]) for n in in_loop] == [
        ("exchange", "exchange u", 10**9, 20 * 8),
        ("kernel", "diffuse", 10**9, 16 * 16),
        ("swap", "swap u, u_next", 10**9, None),
    ]
    assert graph.graph["loops"] == ({"count": 10**9, "steps": None},)


def test_values_cross_the_swap_into_the_next_iteration():
    assert edges(rolled_graph(heat()), "read-after-write") == {
        ("u v1", "exchange u", 0),
        ("u v1", "diffuse", 0),
        ("u v2", "diffuse", 0),
        ("u_next v2", "exchange u", 1),
        ("u_next v2", "diffuse", 1),
        ("u_next v2", "gather_array u", 0),
    }


def test_a_kernel_overwrites_what_it_read_one_step_and_wrote_two_steps_before():
    graph = rolled_graph(heat())
    assert ("diffuse", "diffuse", 1) in edges(graph, "write-after-read")
    assert ("diffuse", "diffuse", 2) in edges(graph, "write-after-write")
    assert ("diffuse", "diffuse", 1) not in edges(graph, "write-after-write")


def test_an_edge_holds_only_the_cells_at_stake():
    graph = rolled_graph(heat())
    (ghosts,) = (e for _, _, e in graph.out_edges("op4.0", data=True))
    assert ghosts["bytes"] == 16 * 8  # the faces, but no corner
    assert not ghosts["cells"] & GRID.inner


def test_ops_on_disjoint_cells_are_independent():
    u = buffer_for(U)
    dag = dependency_dag([fill(u, GRID.inner), fill(u, GRID.cells - GRID.inner), exchange(u)])
    assert dict(dag.edges.items()) == {
        (0, 2): {"kinds": {"read-after-write"}},
        (1, 2): {"kinds": {"write-after-write"}},
    }


@pytest.mark.parametrize(("certain", "reaches"), [(EMPTY, True), (GRID.cells, False)])
def test_only_a_certain_write_hides_an_older_one(certain, reaches):
    view = ops.Opaque("f", (ops.Effect(U, must_write=certain, may_write=GRID.cells),))
    graph = unrolled_graph(Program((*allocate(U), fill(U), view, gather(U))))
    assert nx.has_path(graph, "op1", "op3")
    assert nx.has_path(graph, "op1.0", "op3") == reaches


def test_the_script_and_its_files_stay_in_order():
    graph = rolled_graph(Program((*allocate(U, V), gather(U), fill(U), gather(V))))
    assert edges(graph, "script") == {("gather_array u", "gather_array v", 0)}


def test_a_bound_name_reads_the_buffer_it_was_given():
    body = (*allocate(U, V), fill(V), ops.Bind(U, buffer_for(V)), gather(U))
    assert edges(rolled_graph(Program(body)), "read-after-write") == {("v v1", "gather_array u", 0)}


def test_what_a_buffer_held_before_is_an_input():
    graph = rolled_graph(Program((stencil("k", buffer_for(U), buffer_for(V)),)))
    assert graph.nodes["input0"]["buffers"] == (buffer_for(U),)
    assert list(graph.predecessors("op0")) == ["input0"]


def test_a_resolved_program_waits_for_no_swap():
    graph = unrolled_graph(resolve(heat(4)))
    kind = graph.nodes(data="kind")
    swaps = [node for node in graph if kind[node] == "swap"]
    assert {kind[later] for swap in swaps for later in graph.successors(swap)} == {"swap"}


def test_unrolled_ops_carry_their_own_scalars():
    column = Column(b"".join(i.to_bytes(8, "little") for i in range(6)), True, strides=(3, 1))
    program = Program((*allocate(U), ops.Loop(2, (ops.Loop(3, (fill(U, value=column),)),))))
    graph = unrolled_graph(program)
    assert [graph.nodes[node]["op"] for node in op_nodes(graph)] == list(unrolled(program.body))
    assert graph.nodes["op5"]["iteration"] == (1, 1)


def test_unrolling_too_much_is_refused_with_the_limit():
    with pytest.raises(GraphTooLarge, match=r"3,000,000,005 ops, and the limit is 200,000"):
        unrolled_graph(heat(10**9))


def cell(index):
    return Region.box(
        range(1), range(index // 40, index // 40 + 1), range(index % 40, index % 40 + 1)
    )


@pytest.mark.parametrize("shape", ["views", "writes, then reads", "reads, then writes"])
def test_edges_grow_linearly_where_every_pair_of_ops_conflicts(shape):
    big = Buffer(0, "u", U.side, shape=(40, 40))

    def edge_count(n):
        reads = [
            ops.Launch(Kernel("k"), (ops.Argument("u", ops.Effect.exact(big, big.cells)),))
        ] * n
        writes = [fill(big, cell(index)) for index in range(n)]
        views = [ops.View(big, big.cells)] * n
        body = {"views": views, "writes, then reads": writes + reads}.get(shape, reads + writes)
        return dependency_dag(body).number_of_edges()

    assert edge_count(1280) < 5 * edge_count(320)
