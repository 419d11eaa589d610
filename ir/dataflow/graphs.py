"""The dependencies between ops, as networkx graphs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import networkx as nx

from graphdh.ir.buffer import Buffer, Operand
from graphdh.ir.dataflow.attributes import describe
from graphdh.ir.dataflow.executions import Execution, GraphTooLarge, Outline
from graphdh.ir.dependences.order import Dependency, Hazards, Kind, accesses, resolved_hazards
from graphdh.ir.loops import as_executed
from graphdh.ir.ops import Op
from graphdh.ir.program import Program, walk
from graphdh.ir.region import Region
from graphdh.ir.resolve import Names

Graph: TypeAlias = "nx.MultiDiGraph[str]"

MAX_UNROLLED_OPS = 200_000


def rolled_graph(program: Program) -> Graph:
    """A node for each op of the program and for each version of data that an op writes.

    It is the unrolled graph with the executions of each op merged. An edge from one iteration to a
    later one has a `distance` above 0, and the graph without those is acyclic.
    """
    outline = Outline(program.body)
    builder = _Builder(program, outline)
    for index, (op, loops) in enumerate(outline.ops):
        count = math.prod(outline.loops[loop].count for loop in loops)
        builder.add_op(f"op{index}", op, index=index, loops=loops, count=count)
    for execution in outline.executions(builder.names, sampled=True):
        builder.connect(execution, lambda each: f"op{each.index}")
    return builder.graph


def unrolled_graph(program: Program, limit: int = MAX_UNROLLED_OPS) -> Graph:
    """The acyclic graph with a node for each execution. Refuses more than `limit` of them."""
    total = sum(times for _, times in walk(program.body))
    if total > limit:
        raise GraphTooLarge(
            f"the unrolled graph would have {total:,} ops, and the limit is {limit:,}: "
            "use the rolled graph, or record fewer steps"
        )
    outline = Outline(program.body)
    builder = _Builder(program, outline)
    nodes: dict[Execution, str] = {}
    for run in outline.executions(builder.names):
        node = nodes[run] = f"op{len(nodes)}"
        place = {"index": run.index, "loops": run.loops, "iteration": run.iteration}
        builder.add_op(node, as_executed(run.op, run.iteration), **place, count=1)
        builder.connect(run, nodes.__getitem__)
    return builder.graph


def dependency_dag(ops: Iterable[Op]) -> nx.DiGraph[int]:
    """The order that resolved ops must keep. Node i is the i-th op, and has it as `op`.

    An edge's `kinds` are the set of reasons for it. The ops may be any stretch of a program.
    """
    dag: nx.DiGraph[int] = nx.DiGraph()
    hazards = resolved_hazards()
    for index, op in enumerate(ops):
        dag.add_node(index, op=op)
        reasons: dict[int, set[Kind]] = {}
        for dependency in hazards.step(index, op):
            if dependency.source is not None:
                reasons.setdefault(dependency.source, set()).add(dependency.kind)
        dag.add_edges_from((source, index, {"kinds": kinds}) for source, kinds in reasons.items())
    return dag


class _Builder:
    def __init__(self, program: Program, outline: Outline) -> None:
        loops = tuple({"count": loop.count, "steps": loop.steps} for loop in outline.loops)
        self.graph: Graph = nx.MultiDiGraph(title=program.title, loops=loops)
        self.names = Names()
        self._hazards = Hazards[Execution](self.names.__getitem__)
        self._inputs: dict[Buffer, str] = {}
        self._versions = Counter[Hashable]()
        self._edges: dict[Hashable, dict[str, Any]] = {}

    def add_op(self, node: str, op: Op, **place: object) -> None:
        self.graph.add_node(node, **describe(op), **place)

    def connect(self, execution: Execution, node_of: Callable[[Execution], str]) -> None:
        """Add the edges into one execution's node, and the versions that it writes."""
        node = node_of(execution)
        for dependency in self._hazards.step(execution, execution.op):
            if dependency.source is None:
                self._add_edge(self._input(dependency), node, dependency)
                continue
            source = node_of(dependency.source)
            if dependency.kind in (Kind.READ_AFTER_WRITE, Kind.KEEP):
                source += f".{dependency.slot}"
            self._add_edge(source, node, dependency, *execution.since(dependency.source))
        for slot, effect in enumerate(accesses(execution.op)):
            if effect.may_write:
                data = f"{node}.{slot}"
                self._add_data(data, effect.operand, effect.may_write, execution.loops)
                written = Dependency(Kind.WRITE, execution, effect.operand, effect.may_write)
                self._add_edge(node, data, written)

    def _input(self, dependency: Dependency[Execution]) -> str:
        assert dependency.operand is not None
        buffer = self.names[dependency.operand]
        if buffer not in self._inputs:
            self._inputs[buffer] = f"input{len(self._inputs)}"
            self._add_data(self._inputs[buffer], buffer, buffer.cells, ())
        return self._inputs[buffer]

    def _add_data(self, node: str, operand: Operand, cells: Region, loops: tuple[int, ...]) -> None:
        buffer = self.names[operand]
        if node in self.graph:
            if buffer not in self.graph.nodes[node]["buffers"]:
                self.graph.nodes[node]["buffers"] += (buffer,)
            return
        array = operand.handling, operand.array, operand.side
        version = self._versions[array]
        self._versions[array] += 1
        self.graph.add_node(
            node,
            kind="data",
            label=f"{operand.array} v{version}",
            array=operand.array,
            side=operand.side.value,
            version=version,
            buffers=(buffer,),
            cells=cells,
            bytes=cells.size * buffer.itemsize,
            loops=loops,
        )

    def _add_edge(
        self,
        source: str,
        target: str,
        dependency: Dependency[Execution],
        loop: int | None = None,
        distance: int = 0,
    ) -> None:
        kind, _, operand, cells, _ = dependency
        key = source, target, kind, operand, cells.dimensions, loop, distance
        edge = self._edges.get(key)
        if edge is None:
            number = self.graph.add_edge(
                source,
                target,
                kind=kind.value,
                array=operand and operand.array,
                side=operand and operand.side.value,
                distance=distance,
                loop=loop,
            )
            edge = self._edges[key] = self.graph.get_edge_data(source, target, number)
        else:
            cells |= edge["cells"]
        edge["cells"] = cells
        edge["bytes"] = cells.size * self.names[operand].itemsize if operand and cells else 0
