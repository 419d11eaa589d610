"""The graphs of a real simulation."""

import random

import networkx as nx
import numpy as np
import pytest
from support.simulations import Heat

import graphdh


def test_a_python_loops_step_stands_once_and_feeds_itself_across_the_swap():
    graph = Heat(graphdh.create_data_handling).run(50).dh.graph().to_networkx()
    (kernel,) = (node for node, kind in graph.nodes(data="kind") if kind == "kernel")
    (version,) = (node for node in graph.successors(kernel) if node.startswith(f"{kernel}."))
    (edge,) = graph[version][kernel].values()
    assert (graph.nodes[kernel]["count"], graph.nodes[version]["array"]) == (50, "v")
    assert (edge["kind"], edge["array"], edge["distance"]) == ("read-after-write", "u", 1)


@pytest.mark.parametrize("seed", range(5))
def test_stock_pystencils_computes_the_same_in_any_order_that_the_graph_allows(seed):
    def perform(heat, kind, *arrays):
        if kind == "kernel":
            heat.dh.run_kernel(heat.diffuse, rate=0.1)
        elif kind == "exchange":
            heat.dh.synchronization_function(arrays)()
        elif kind == "fill":
            heat.dh.fill(*arrays, 0.5)
        elif kind == "swap":
            heat.dh.swap(*arrays)

    rng = random.Random(seed)
    traced, stock = Heat(graphdh.create_data_handling), Heat()
    for kind in rng.choices(["kernel", "exchange", "fill", "swap"], [3, 4, 1, 1], k=40):
        perform(traced, kind, *rng.sample("uvw", 2 if kind == "swap" else 1))
    graph = traced.dh.graph().unrolled()
    position = {node: index for index, node in enumerate(graph)}
    order = list(nx.lexicographical_topological_sort(graph, lambda node: -position[node]))
    ops = [
        node
        for node in order
        if graph.nodes[node]["kind"] in ("kernel", "exchange", "fill", "swap")
    ]
    assert ops != sorted(ops, key=position.get)
    for node in map(graph.nodes.get, ops):
        perform(stock, node["kind"], *node["label"].replace(",", "").split()[1:])
    for name in "uvw":
        np.testing.assert_array_equal(stock.dh.cpu_arrays[name], traced.dh.cpu_arrays[name])
