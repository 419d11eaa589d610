"""The arrows between cards: the dataflow graph's flows of values, thinned out for the eye.

A value that changes its name is led through the swap that renames it, and one that crosses into the
next iteration through a card at the top of the loop. Where an op reads what several wrote, the
arrow from a writer that leads on to a later one is left out, so an array reads as one line.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile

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
from graphdh.ir.dataflow.attributes import array_label

_MAX_ROUNDS = 4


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
            card_of[writer] = Card(INPUT, data["side"], array=array_label(buffer))
            readers = {card_of[node] for node in graph.succ[source]}
            holders = (n for n, item in enumerate(items) if readers.intersection(cards_in([item])))
            items.insert(next(holders), card_of[writer])
        if card_of[writer].kind not in (ARRAYS, QUIET):
            read, written = (Name(buffer.handling, d["array"], buffer.side) for d in (edge, data))
            flows[Arrow(card_of[writer], card_of[target], read, edge["loop"]), written] = None
    return flows


class _Swaps:
    def __init__(self, graph: Graph, items: list[Item], frames: dict[int, Frame]) -> None:
        self._cards = list(cards_in(items))
        self._position = {card: position for position, card in enumerate(self._cards)}
        nodes = (node for node in graph.nodes.values() if node["kind"] != "data")
        later = dropwhile(lambda node: node["kind"] == "bind", nodes)
        self._rebound = {node["op"].name for node in later if node["kind"] == "bind"}
        self._trades: dict[tuple[int, Name], Name] = {}
        for at, card in enumerate(self._cards):
            if card.kind == "swap":
                swap = graph.nodes[f"op{card.ops[0]}"]["op"]
                self._trades.update({(at, swap.first): swap.second, (at, swap.second): swap.first})
        self._spans = {}
        for loop, frame in frames.items():
            inside = [self._position[card] for card in cards_in(frame.items)]
            self._spans[loop] = range(inside[0], inside[-1] + 1)

    def route(self, flow: Arrow, written: Name) -> list[Arrow]:
        """The flow in hops from swap to swap, if the swaps on its way alone explain its name.

        A value may go round the loops a few times before it is read: three arrays that rotate
        take two rounds. These are the hops of all the ways that go round least.
        """
        start = self._position.get(flow.tail, -1) + 1
        for rounds in range(_MAX_ROUNDS + 1):
            ways = self._ways(flow, start, replace(flow, name=written, loop=None), rounds)
            fitting = (way for way in ways if flow.loop in (None, *(hop.loop for hop in way)))
            if hops := [hop for way in fitting for hop in way]:
                return hops if self._rebound.isdisjoint(hop.name for hop in hops) else [flow]
        return [flow]

    def _ways(self, flow: Arrow, start: int, hop: Arrow, rounds: int) -> Iterator[list[Arrow]]:
        """Each way on from the card at `start`, with `hop` under way, that goes round so often."""
        ends = self._position.get(flow.tail, -1), self._position[flow.head]
        loops = [(n, span) for n, span in self._spans.items() if any(at in span for at in ends)]
        done: list[Arrow] = []
        for at in range(start, len(self._cards) + 1):
            for loop, span in loops if rounds and hop.loop is None else ():
                if span.stop == at:
                    later = self._ways(flow, span.start, replace(hop, loop=loop), rounds - 1)
                    yield from ([*done, *way] for way in later)
            if at == ends[1] and not rounds:
                yield from [[*done, hop]] if hop.name == flow.name else ()
                return
            if other := self._trades.get((at, hop.name)):
                done.append(replace(hop, head=self._cards[at]))
                hop = Arrow(self._cards[at], flow.head, other)


def _through_the_top(frame: Frame, arrows: Iterable[Arrow]) -> Iterator[Arrow]:
    inside = set(cards_in(frame.items))
    carried = [arrow for arrow in arrows if arrow.loop == frame.loop]
    tops = {a.name: Card(CARRIED, a.name.side.value, array=array_label(a.name)) for a in carried}
    frame.items[:0] = tops.values()
    for arrow in arrows:
        enters = arrow.tail not in inside and arrow.head in inside and arrow.name in tops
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
