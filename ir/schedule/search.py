"""Choosing the order in which lanes take their ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, product

import networkx as nx

from graphdh.ir.schedule.bounds import lower_bound, tails
from graphdh.ir.schedule.dispatch import Slot, dispatch, makespan
from graphdh.ir.schedule.machine import Cost

_SMALL, _TRIES = 32, 200
"""A graph of up to this many ops is worth this many tries at moving one of them."""
_ROUNDING = 1e-9


def shortest(dag: nx.DiGraph[int], costs: Sequence[Cost], streams: int) -> list[Slot]:
    """The best of a few list schedules, improved by local search if the graph is small.

    The lists are by the longest chain still to follow, and as recorded. Edges must lead to higher
    nodes.
    """
    after = tails(dag, costs)
    by_chain = sorted(dag, key=lambda node: -(after[node] + costs[node].seconds))
    goal = lower_bound(dag, costs, streams) * (1 + _ROUNDING)
    best = dispatch(dag, costs, streams, by_chain, patient=False)

    def improves(order: Sequence[int], patient: bool) -> bool:
        nonlocal best
        # An urgent kernel may be better off with the device to itself.
        trials = (dispatch(dag, costs, count, order, patient) for count in sorted({1, streams}))
        slots = min(trials, key=makespan)
        if shorter := makespan(slots) < makespan(best) * (1 - _ROUNDING):
            best = slots
        return shorter

    for order, patient in product((by_chain, list(dag)), (False, True)):
        if makespan(best) > goal:
            improves(order, patient)
    tries = _TRIES if len(dag) <= _SMALL else 0
    while tries and makespan(best) > goal:
        for order in islice(_postponements(dag, costs, [slot.node for slot in best]), tries):
            tries -= 1
            if improves(order, patient=True):
                break
        else:
            break
    return best


def _postponements(
    dag: nx.DiGraph[int], costs: Sequence[Cost], order: list[int]
) -> Iterator[list[int]]:
    """Each order in which one op, and what depends on it, lets a later op of its engine pass."""
    for first, node in enumerate(order):
        held, passing = [node], []
        for last in range(first + 1, len(order)):
            other = order[last]
            if any(earlier in held for earlier in dag.pred[other]):
                held.append(other)
            else:
                passing.append(other)
                if costs[other].engine is costs[node].engine:
                    yield [*order[:first], *passing, *held, *order[last + 1 :]]
