"""Choosing the order in which lanes take their ops.

Finding the best order is NP-hard, so this is list scheduling: an idle lane takes the ready op with
the longest chain of work behind it. That is greedy, and may let one op hold up another. A local
search then follows the waits back from the last op. Where a ready op waited for its lane, it tries
the two the other way round, and keeps that if the whole run gets shorter:

    upload    aaaaaa bb                       upload    bb aaaaaa
    stream           A  BBBBBB        ==>     stream       BBBBBB A      A needs a, B needs b

It stops at the lower bound, when no such move helps, or when its effort is spent.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, product

import networkx as nx

from graphdh.ir.schedule.bounds import lower_bound, tails
from graphdh.ir.schedule.dispatch import Lane, Slot, dispatch, makespan
from graphdh.ir.schedule.machine import Cost

EFFORT = 8_000
_MOST_TRIES = 200
_SMALL = 32
"""Up to this many ops, every pair on one engine is tried the other way round."""
_ROUNDING = 1e-9


def shortest(dag: nx.DiGraph[int], costs: Sequence[Cost], streams: int, effort: int) -> list[Slot]:
    """The best of a few list schedules, improved by a local search of about `effort` ops.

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
    tries = min(_MOST_TRIES, effort // max(len(dag), 1))
    while tries and makespan(best) > goal:
        for order in islice(_reorderings(dag, best), tries):
            tries -= 1
            if improves(order, patient=True):
                break
        else:
            break
    return best


def _reorderings(dag: nx.DiGraph[int], slots: list[Slot]) -> Iterator[list[int]]:
    """Orders in which an op, and what depends on it, lets a later op of its engine pass."""
    order = [slot.node for slot in slots]
    pairs = combinations(range(len(slots) if len(slots) <= _SMALL else 0), 2)
    rivals = ((a, b) for a, b in pairs if slots[a].lane.engine is slots[b].lane.engine)
    for first, last in dict.fromkeys(chain(_hold_ups(dag, slots), rivals)):
        held, passing = {order[first]: None}, []
        for node in order[first + 1 : last + 1]:
            if any(earlier in held for earlier in dag.pred[node]):
                held[node] = None
            else:
                passing.append(node)
        if order[last] not in held:
            yield [*order[:first], *passing, *held, *order[last + 1 :]]


def _hold_ups(dag: nx.DiGraph[int], slots: list[Slot]) -> list[tuple[int, int]]:
    """Where, on the way to the end, a ready op waited for its lane. The worst comes first."""
    position = {slot.node: index for index, slot in enumerate(slots)}
    ahead: dict[int, int | None] = {}
    latest: dict[Lane, int] = {}
    for index, slot in enumerate(slots):
        ahead[index], latest[slot.lane] = latest.get(slot.lane), index

    def end(index: int | None) -> float:
        return 0.0 if index is None else slots[index].end

    lost: dict[tuple[int, int], float] = {}
    at: int | None = max(range(len(slots)), key=end)
    while at is not None:
        needed = max((position[node] for node in dag.pred[slots[at].node]), key=end, default=None)
        if (rival := ahead[at]) is not None and end(rival) > end(needed):
            lost[rival, at] = end(rival) - end(needed)
        at = max(needed, rival, key=end)
    return sorted(lost, key=lambda pair: -lost[pair])
