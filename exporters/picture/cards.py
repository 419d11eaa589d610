"""Which ops share a box in the picture. Every op is on exactly one card."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, TypeAlias

from graphdh.ir import ops
from graphdh.ir.buffer import Operand
from graphdh.ir.dataflow import Graph
from graphdh.ir.renaming import renamed

ARRAYS, QUIET, FOLD, CARRIED, INPUT = "arrays", "quiet", "fold", "carried", "input"

_MAX_FOLDS_IN_A_RUN = 10
_MIN_BUDGET_TO_SHARE = 12


@dataclass(eq=False)
class Card:
    """One box. `kind` is its ops' kind, or one of these:

    ARRAYS holds allocations, QUIET the other ops that move no value, and FOLD a stretch of a
    program that is too long to draw. CARRIED and INPUT hold no op: they stand for an array at the
    top of a loop, and for one from before the program.
    """

    kind: str
    side: str = "host"
    ops: list[int] = field(default_factory=list)
    """Positions in the program."""
    array: str = ""
    count: int = 1
    """For QUIET and FOLD, the iterations of the frames around it."""


@dataclass(eq=False)
class Frame:
    """A loop, by its number in the dataflow graph."""

    loop: int
    items: list[Item]
    count: int
    """The iterations of this loop and those around it together."""
    calls: int
    """The executions of all its ops."""


Item: TypeAlias = Card | Frame


def is_quiet(op: ops.Op) -> bool:
    """Whether the op is bookkeeping, which would drown the story if it had a card of its own."""
    match op:
        case ops.View():
            return op.held and not op.changed
        case ops.Exchange():
            return not op.copies
        case ops.CustomData():
            return op.what == "allocate"
        case _:
            return isinstance(op, ops.Bind)


def deal(graph: Graph) -> list[Item]:
    """The program's cards in order, nested in the loops that compute or move something."""
    nodes = [node for node in graph.nodes.values() if node["kind"] != "data"]
    working = [
        node
        for node in nodes
        if node["kind"] not in ("view", "allocate", "swap") and not is_quiet(node["op"])
    ]
    busy = {loop for node in working for loop in node["loops"]}
    used = {(e.operand.handling, e.operand.array) for node in working for e in node["op"].effects}

    # A `PatchData` fills an array only as it allocates it.
    allocated = (node["op"].buffer for node in nodes if node["kind"] == "allocate")
    starting = {(each.handling, each.array) for each in allocated if each.patch}

    def kind_of(index: int) -> str:
        op, kind = nodes[index]["op"], str(nodes[index]["kind"])
        if kind == "allocate":
            return ARRAYS
        if kind == "fill" and (op.target.handling, op.target.array) in starting:
            return QUIET
        aside = kind == "view" and (op.target.handling, op.target.array) not in used
        idling = kind == "swap" and not busy.issuperset(nodes[index]["loops"])
        return QUIET if aside or idling or is_quiet(op) else kind

    def nested(indices: Iterable[int], depth: int, count: int) -> list[Item]:
        def loop_of(index: int) -> int | None:
            return next((n for n in nodes[index]["loops"][depth : depth + 1] if n in busy), None)

        items: list[Item] = []
        for loop, group in groupby(indices, loop_of):
            run = list(group)
            if loop is None:
                items += _cards(((kind_of(index), nodes[index]) for index in run), count)
            else:
                iterations = count * graph.graph["loops"][loop]["count"]
                calls = sum(nodes[index]["count"] for index in run)
                items.append(Frame(loop, nested(run, depth + 1, iterations), iterations, calls))
        return items

    return nested(range(len(nodes)), 0, 1)


def cards_in(items: Iterable[Item]) -> Iterator[Card]:
    for item in items:
        yield from cards_in(item.items) if isinstance(item, Frame) else (item,)


def runs(items: Iterable[Item]) -> list[list[Item]]:
    """Each frame alone, and the cards between frames together."""
    groups = groupby(items, lambda item: item if isinstance(item, Frame) else None)
    return [list(run) for _, run in groups]


def folded(items: list[Item], budget: int, count: int = 1) -> list[Item]:
    """The items on at most `budget` cards. Short parts stay whole, and long ones keep their ends.

    Among many loops, the busiest is the last to be folded. `count` is that of the frame around.
    """
    if _size(items) <= budget:
        return items
    parts = runs(items)
    if len(parts) == 1 and isinstance(frame := items[0], Frame):
        return [replace(frame, items=folded(frame.items, budget, frame.count))]
    if len(parts) == 1 or budget < _MIN_BUDGET_TO_SHARE:
        return _with_folded_middle(items, budget, count)
    if len(parts) > 3:
        frames = (item for item in items if isinstance(item, Frame))
        at = items.index(max(frames, key=lambda each: each.calls))
        busiest = folded([items[at]], budget * 2 // 3, count)
        share = (budget - _size(busiest)) // 2
        return [*folded(items[:at], share, count), *busiest, *folded(items[at + 1 :], share, count)]
    for done, part in enumerate(sorted(parts, key=_size)):
        part[:] = folded(part, budget // (len(parts) - done), count)
        budget -= _size(part)
    return [item for part in parts for item in part]


def _cards(nodes: Iterable[tuple[str, dict[str, Any]]], count: int) -> list[Card]:
    """Cards for a stretch with no loop. Views or fills of an array that follow on share one."""
    cards: list[Card] = []
    shared: dict[str, Card] = {}
    last_on: dict[Operand, Card] = {}
    for kind, node in nodes:
        op = node["op"]
        if kind in (ARRAYS, QUIET):
            card = shared.setdefault(kind, Card(kind, count=count))
        else:
            card = Card(kind, node["side"])
            if kind in ("view", "fill") and last_on.get(op.target, Card("")).kind == kind:
                card = last_on[op.target]
            last_on.update((effect.operand, card) for effect in op.effects)
        for name in renamed(op):
            last_on.pop(name, None)
        if not card.ops:
            cards.append(card)
        card.ops.append(node["index"])
    return cards


def _with_folded_middle(items: list[Item], budget: int, count: int) -> list[Item]:
    pieces = max(1, min(_MAX_FOLDS_IN_A_RUN, budget // 3))
    shown = min(budget - pieces, 3 * _MAX_FOLDS_IN_A_RUN)
    head = _fitting(items, shown - shown // 3)
    tail = len(items) - _fitting(items[::-1], shown // 3)
    middle = items[head:tail]
    length = -(-len(middle) // pieces)
    chunks = (middle[start : start + length] for start in range(0, len(middle), length))
    held = (sorted(index for card in cards_in(chunk) for index in card.ops) for chunk in chunks)
    folds = [Card(FOLD, ops=indices, count=count) for indices in held]
    return [*items[:head], *folds, *items[tail:]]


def _fitting(items: list[Item], budget: int) -> int:
    """How many of the first items fit on `budget` cards."""
    for count, item in enumerate(items):
        budget -= _size([item])
        if budget < 0:
            return count
    return len(items)


def _size(items: list[Item]) -> int:
    return sum(1 for _ in cards_in(items))
