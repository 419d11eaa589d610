"""What a picture shows, and in which row, apart from any file format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

from graphdh.exporters.picture.arrows import Arrow, connect
from graphdh.exporters.picture.captions import (
    Caption,
    caption,
    legible,
    listed,
    loop_title,
    totals_line,
)
from graphdh.exporters.picture.cards import (
    ARRAYS,
    FOLD,
    QUIET,
    Card,
    Frame,
    Item,
    cards_in,
    deal,
    folded,
    is_quiet,
    runs,
)
from graphdh.exporters.picture.naming import by_name
from graphdh.ir.dataflow import Graph, rolled_graph
from graphdh.ir.dataflow.attributes import array_label
from graphdh.ir.ops import Loop, Node, View
from graphdh.ir.program import Program
from graphdh.ir.region import EMPTY
from graphdh.ir.words import counted

_MAX_CROSSED_ROWS = 2000
"""Graphviz's time grows faster than the rows that all the arrows cross together."""
_CARDS_IN_A_ROW = 5


@dataclass(eq=False)
class Section:
    """A loop, or a titled stretch outside the loops. Holds rows of cards, and other sections."""

    title: str
    parts: list[list[Card] | Section]
    loop: int | None = None

    def rows(self) -> Iterator[list[Card]]:
        for part in self.parts:
            yield from part.rows() if isinstance(part, Section) else (part,)

    def sections(self) -> Iterator[Section]:
        """All those inside it, outer ones first."""
        for part in self.parts:
            if isinstance(part, Section):
                yield part
                yield from part.sections()


@dataclass(frozen=True)
class Link:
    """All the arrows of one side from one card to another, drawn as one."""

    tail: Card
    head: Card
    side: str
    loop: int | None
    arrows: tuple[Arrow, ...]
    label: str


@dataclass(frozen=True)
class Diagram:
    graph: Graph
    """The rolled graph that it shows. In it, views that were merely kept have no effect."""
    whole: Section
    notes: tuple[str, ...]
    captions: dict[Card, Caption]
    """Every card, from the top row to the bottom one."""
    links: list[Link]

    @cached_property
    def ids(self) -> dict[Card | Link | Section, str]:
        """What files call each part: `card0`, `link0`, `stretch0`, and `loop0` for loop 0."""
        ids: dict[Card | Link | Section, str] = {}
        ids.update((card, f"card{number}") for number, card in enumerate(self.captions))
        ids.update((link, f"link{number}") for number, link in enumerate(self.links))
        for number, each in enumerate(self.whole.sections()):
            ids[each] = f"stretch{number}" if each.loop is None else f"loop{each.loop}"
        return ids

    def spacers(self) -> Iterator[tuple[Card, Card]]:
        """A card from each of two successive rows, where no link keeps one above the other."""
        linked = {(link.tail, link.head) for link in self.links}
        for upper, lower in pairwise(self.whole.rows()):
            if not any(pair in linked for pair in product(upper, lower)):
                yield upper[(len(upper) - 1) // 2], lower[(len(lower) - 1) // 2]


def diagram_of(program: Program, *, max_cards: int = 160, max_links: int = 500) -> Diagram:
    """Folds as much of the program as it takes to stay within the limits, and notes that."""
    graph = rolled_graph(by_name(replace(program, body=_muted(program.body))))
    budget = max_cards
    while True:
        items = folded(deal(graph), budget)
        arrows = connect(graph, items)
        whole = Section(legible(program.title), _parts(graph, items, arrows, in_loop=False))
        row_of = {card: number for number, row in enumerate(whole.rows()) for card in row}
        links = _links(graph, arrows, row_of)
        crossed = sum(abs(row_of[link.head] - row_of[link.tail]) for link in links)
        if (crossed <= _MAX_CROSSED_ROWS and len(links) <= max_links) or budget <= 1:
            break
        budget = max(min(budget, len(row_of)) * 2 // 3, 1)
    notes = [totals_line(program)]
    if hidden := sum(len(card.ops) for card in row_of if card.kind == FOLD):
        total = counted(sum(len(card.ops) for card in row_of), "op")
        notes.append(f"Too long to draw whole: {hidden:,} of its {total} are folded.")
    return Diagram(graph, whole, tuple(notes), {c: caption(graph, c) for c in row_of}, links)


def _muted(body: tuple[Node, ...]) -> tuple[Node, ...]:
    """Lets values flow past the views that were merely kept, which get no card of their own."""

    def mute(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=_muted(node.body))
        return replace(node, cells=EMPTY) if isinstance(node, View) and is_quiet(node) else node

    return tuple(map(mute, body))


def _parts(
    graph: Graph, items: list[Item], arrows: list[Arrow], *, in_loop: bool
) -> list[list[Card] | Section]:
    parts: list[list[Card] | Section] = []
    stretches = runs(items)
    in_loops = _kernels(graph, [item for item in items if isinstance(item, Frame)])
    for number, run in enumerate(stretches):
        if isinstance(frame := run[0], Frame):
            title = loop_title(**graph.graph["loops"][frame.loop])
            parts.append(
                Section(title, _parts(graph, frame.items, arrows, in_loop=True), frame.loop)
            )
            continue
        rows = _rows(graph, list(cards_in(run)), arrows, in_order=in_loop)
        if in_loop or len(stretches) == 1:
            parts += rows
        else:
            titles = {0: "Set-up", len(stretches) - 1: "Output"}
            if _kernels(graph, run) & in_loops:
                titles = {0: "Set-up and first steps", len(stretches) - 1: "Last steps and output"}
            title = titles.get(number, "Between loops")
            parts.append(Section(title, list(rows)))
    return parts


def _kernels(graph: Graph, items: list[Item]) -> set[str]:
    cards = (card for card in cards_in(items) if card.kind == "kernel")
    return {graph.nodes[f"op{card.ops[0]}"]["label"] for card in cards}


def _rows(
    graph: Graph, cards: list[Card], arrows: list[Arrow], *, in_order: bool
) -> list[list[Card]]:
    """Each card below all that it depends on, so that the rows are an order in which to run them.

    With `in_order`, that is the recorded order, and only cards of one kind share a row.
    """
    story = [card for card in cards if card.kind not in (ARRAYS, QUIET)]
    card_of = {f"op{index}": card for card in story for index in card.ops}
    rows: list[list[Card]] = []
    row_of: dict[Card, int] = {}
    floor = 0
    for card in story:
        own = card.ops if card.kind != FOLD else ()  # a fold gets a row of its own in any case
        earlier = [card_of.get(node) for index in own for node in _awaited(graph, index)]
        earlier += (arrow.tail for arrow in arrows if arrow.head is card)
        row = max([floor, *(row_of[other] + 1 for other in earlier if other in row_of)])
        alone = card.kind == FOLD or (rows and bool(rows[-1][0].ops) != bool(card.ops))
        if rows and (alone or (in_order and rows[-1][0].kind != card.kind)):
            row = floor = len(rows)
        while row < len(rows) and len(rows[row]) >= _CARDS_IN_A_ROW:
            row += 1
        if row == len(rows):
            rows.append([])
        rows[row].append(card)
        row_of[card] = row
        floor = row + 1 if card.kind == FOLD else row if in_order else floor
    tables = [card for card in cards if card.kind == ARRAYS]
    quiet = [card for card in cards if card.kind == QUIET]
    rows[:0] = [tables] * bool(tables)
    if quiet:
        rows[:1] = [[*(rows[0] if rows else ()), *quiet]]
    return rows


def _awaited(graph: Graph, index: int) -> Iterator[str]:
    """The op nodes that this op waits for because of an array."""
    for source, edges in graph.pred[f"op{index}"].items():
        if any(edge["array"] is not None and not edge["distance"] for edge in edges.values()):
            yield source.partition(".")[0]


def _links(graph: Graph, arrows: list[Arrow], row_of: dict[Card, int]) -> list[Link]:
    def says(card: Card, array: str) -> bool:
        if card.kind in ("kernel", "swap", "opaque", FOLD):
            return False
        effects = graph.nodes[f"op{card.ops[0]}"]["op"].effects if card.ops else ()
        return {array_label(effect.operand) for effect in effects} | {card.array} <= {array, ""}

    bundles = defaultdict(list)
    for arrow in arrows:
        bundles[arrow.tail, arrow.head, arrow.name.side.value, arrow.loop].append(arrow)
    links, labelled = [], set[tuple[object, ...]]()
    for (tail, head, side, loop), bundle in bundles.items():
        arrays = [array_label(arrow.name) for arrow in bundle]
        evident = len(arrays) == 1 and (says(tail, arrays[0]) or says(head, arrays[0]))
        ends = {("from", tail, *arrays), ("to", head, *arrays)}
        # Of links that fan out or in side by side, one says what they carry.
        beside = row_of[head] - row_of[tail] == 1 and not ends.isdisjoint(labelled)
        label = "" if evident or beside else listed(arrays)
        labelled |= ends if label else set()
        links.append(Link(tail, head, side, loop, tuple(bundle), label))
    return links
