"""What no schedule can beat. Node i of the graph costs `costs[i]`; edges lead to higher nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import networkx as nx

from graphdh.ir.schedule.machine import Cost, Engine


def heads(dag: nx.DiGraph[int], costs: Sequence[Cost]) -> list[float]:
    """The longest chain before each node."""
    return _chains(dag.pred, range(len(costs)), costs)


def tails(dag: nx.DiGraph[int], costs: Sequence[Cost]) -> list[float]:
    """The longest chain after each node."""
    return _chains(dag.succ, reversed(range(len(costs))), costs)


def critical_path(dag: nx.DiGraph[int], costs: Sequence[Cost]) -> list[int]:
    """The longest chain of nodes that depend on each other."""
    after = tails(dag, costs)
    path: list[int] = []
    choices = list(dag)
    while choices:
        path.append(max(choices, key=lambda node: costs[node].seconds + after[node]))
        choices = sorted(dag.succ[path[-1]])
    return path


def lower_bound(dag: nx.DiGraph[int], costs: Sequence[Cost], streams: int) -> float:
    """The critical path, or an engine's load with the least that must precede and follow it."""
    before, after = heads(dag, costs), tails(dag, costs)
    bounds = [before[node] + cost.seconds for node, cost in enumerate(costs)]
    for engine in {cost.engine for cost in costs}:
        own = {node: cost for node, cost in enumerate(costs) if cost.engine is engine}
        first, last = min(before[node] for node in own), min(after[node] for node in own)
        load = sum(cost.seconds for cost in own.values())
        if engine is Engine.STREAM:
            # Streams share out the latencies, but all work passes through the one device.
            load /= streams
            begins = min(before[node] + cost.latency for node, cost in own.items())
            bounds.append(begins + sum(cost.work for cost in own.values()) + last)
        bounds.append(first + load + last)
    return max(bounds, default=0.0)


def _chains(
    neighbours: Mapping[int, Iterable[int]], order: Iterable[int], costs: Sequence[Cost]
) -> list[float]:
    lengths, through = [0.0] * len(costs), [0.0] * len(costs)
    for node in order:
        lengths[node] = max(map(through.__getitem__, neighbours[node]), default=0.0)
        through[node] = lengths[node] + costs[node].seconds
    return lengths
