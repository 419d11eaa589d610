"""The dataflow graph of a program. docs/graph.md lists its nodes, edges and their attributes."""

from graphdh.ir.dataflow.executions import GraphTooLarge
from graphdh.ir.dataflow.graphs import (
    MAX_UNROLLED_OPS,
    Graph,
    dependency_dag,
    rolled_graph,
    unrolled_graph,
)
from graphdh.ir.dependences.order import Kind

__all__ = [
    "MAX_UNROLLED_OPS",
    "Graph",
    "GraphTooLarge",
    "Kind",
    "dependency_dag",
    "rolled_graph",
    "unrolled_graph",
]
