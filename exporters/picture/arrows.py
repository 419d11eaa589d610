"""The arrows between cards: the dataflow graph's flows of values, thinned out for the eye.

A value that changes its name is led through the swap that renames it, and one that crosses into the
next iteration through a card at the top of the loop. Where an op reads what several wrote, the
arrow from a writer that leads on to a later one is left out, so an array reads as one line.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import networkx as nx

from graphdh.exporters.picture.cards import (
    ARRAYS,
    CARRIED,
    INPUT,
    QUIET,
    Card,
    Frame,
    Item,
    cards_in,
)
from graphdh.ir.buffer import Name, Origin
from graphdh.ir.dataflow import Graph, Kind


@dataclass(frozen=True)
class Arrow:
    tail: Card
    head: Card
    name: Name
    """What the head calls the array."""
    loop: int | None = None
    """Set if it leads back, to the next iteration of this loop."""


def connect(graph: Graph, items: list[Item]) -> list[Arrow]:
    """The arrows between the items, to which it adds the CARRIED and INPUT cards."""
    frames = {frame.loop: frame for frame in _frames(items)}
    swaps = _Swaps(graph, items, frames)
    arrows: dict[Arrow, None] = {}
    for flow, written in _flows(graph, items):
        if flow.loop in frames or flow.tail is not flow.head:
            flow = flow if flow.loop in frames else replace(flow, loop=None)
            arrows.update(dict.fromkeys(swaps.route(flow, written)))
    for frame in frames.values():
        arrows = dict.fromkeys(_through_the_top(frame, arrows))
    return _without_implied(list(arrows))


def _frames(items: list[Item]) -> Iterator[Frame]:
    """Outer ones first."""
    for item in items:
        if isinstance(item, Frame):
            yield item
            yield from _frames(item.items)


def _flows(graph: Graph, items: list[Item]) -> Iterable[tuple[Arrow, Name]]:
    """Each flow from card to card once, with the name under which it was written."""
    card_of = {f"op{index}": card for card in cards_in(items) for index in card.ops}
    flows: dict[tuple[Arrow, Name], None] = {}
    for source, target, edge in graph.edges(data=True):
        if edge["kind"] not in (Kind.READ_AFTER_WRITE, Kind.KEEP):
            continue
        data, writer = graph.nodes[source], source.partition(".")[0]
        buffer = data["buffers"][0]
        if buffer.origin is Origin.INDEX_LIST:
            continue
        if card_of[target].kind == QUIET:
            continue
        if writer not in card_of:
            card_of[writer] = Card(INPUT, data["side"], array=edge["array"])
            readers = {card_of[node] for node in graph.succ[source]}
            holders = (n for n, item in enumerate(items) if readers.intersection(cards_in([item])))
            items.insert(next(holders), card_of[writer])
        if card_of[writer].kind not in (ARRAYS, QUIET):
            read, written = (Name(buffer.handling, d["array"], buffer.side) for d in (edge, data))
            flows[Arrow(card_of[writer], card_of[target], read, edge["loop"]), written] = None
    return flows


class _Swaps:
    def __init__(self, graph: Graph, items: list[Item], frames: dict[int, Frame]) -> None:
        self._graph = graph
        self._cards = list(cards_in(items))
        self._position = {card: position for position, card in enumerate(self._cards)}
        self._spans = {}
        for loop, frame in frames.items():
            inside = [self._position[card] for card in cards_in(frame.items)]
            self._spans[loop] = range(inside[0], inside[-1] + 1)

    def route(self, flow: Arrow, written: Name) -> list[Arrow]:
        """The flow in hops from swap to swap, if the swaps on its way explain its new name."""
        start, end = self._position.get(flow.tail, -1) + 1, self._position[flow.head]
        # A value that enters a loop may be read under its new name only in the second iteration.
        entered = [n for n, span in self._spans.items() if end in span and start - 1 not in span]
        for loop in [flow.loop] if flow.loop is not None else [None, *reversed(entered)]:
            legs = [range(start, end)]
            if loop is not None:
                legs = [range(start, self._spans[loop].stop), range(self._spans[loop].start, end)]
            hops = self._hops(flow, written, legs, loop)
            if hops[-1].name == flow.name:
                return hops
        return [flow]

    def _hops(self, flow: Arrow, name: Name, legs: list[range], loop: int | None) -> list[Arrow]:
        hops, tail, back = [], flow.tail, None
        for number, leg in enumerate(legs):
            back = loop if number else None
            for card in (self._cards[at] for at in leg if self._cards[at].kind == "swap"):
                swap = self._graph.nodes[f"op{card.ops[0]}"]["op"]
                if name in (swap.first, swap.second):
                    hops.append(Arrow(tail, card, name, back))
                    tail, name, back = (
                        card,
                        swap.first if name == swap.second else swap.second,
                        None,
                    )
        return [*hops, Arrow(tail, flow.head, name, back)]


def _through_the_top(frame: Frame, arrows: Iterable[Arrow]) -> Iterator[Arrow]:
    inside = set(cards_in(frame.items))
    carried = [arrow for arrow in arrows if arrow.loop == frame.loop]
    tops = {a.name: Card(CARRIED, a.name.side.value, array=a.name.array) for a in carried}
    readers = {(arrow.head, arrow.name) for arrow in carried}
    frame.items[:0] = tops.values()
    for arrow in arrows:
        enters = arrow.tail not in inside and (arrow.head, arrow.name) in readers
        if enters or arrow.loop == frame.loop:
            yield replace(arrow, head=tops[arrow.name])
            yield Arrow(tops[arrow.name], arrow.head, arrow.name)
        else:
            yield arrow


def _without_implied(arrows: list[Arrow]) -> list[Arrow]:
    onward: nx.DiGraph[Card] = nx.DiGraph()
    tails = defaultdict(set)
    for arrow in arrows:
        tails[arrow.head, arrow.name, arrow.loop].add(arrow.tail)
        onward.add_node(arrow.tail)
        if arrow.loop is None:
            onward.add_edge(arrow.tail, arrow.head)
    later = {card: nx.descendants(onward, card) for card in onward}
    return [a for a in arrows if later[a.tail].isdisjoint(tails[a.head, a.name, a.loop])]
