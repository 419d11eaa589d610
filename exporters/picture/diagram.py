"""What a picture shows, and in which row, apart from any file format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, product

from graphdh.exporters.excerpt import Excerpt
from graphdh.exporters.figure import WHOLE_RUN, Figure
from graphdh.exporters.picture.arrows import Arrow, cards_by_place, connect
from graphdh.exporters.picture.captions import Caption, Captions, legible, totals_line
from graphdh.exporters.picture.cards import (
    FOLD,
    Card,
    Frame,
    Item,
    cards_in,
    deal,
    folded,
    frames_in,
    runs,
)
from graphdh.exporters.picture.flows import Flows
from graphdh.exporters.picture.links import Link, links_of
from graphdh.exporters.picture.marks import Marks
from graphdh.exporters.picture.rows import rows_of
from graphdh.ir.collector import without_collection
from graphdh.ir.ops import Launch
from graphdh.ir.program import Program
from graphdh.ir.structure import Box, BoxKind, repeated_boxes
from graphdh.ir.words import counted, printable

_MAX_CROSSED_ROWS = 2000
"""Graphviz's time grows faster than the rows that all the arrows cross together."""


@dataclass(eq=False)
class Section:
    """A frame, or a titled stretch outside the loops. Holds rows of cards, and other sections."""

    title: str
    parts: list[list[Card] | Section]
    loop: int | None = None
    """A frame's number, whatever its kind."""
    kind: str = "stretch"
    """Or "loop", "function" or "sometimes". The last has only a mark."""
    lines: tuple[str, ...] = ()
    mark: str = ""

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
class Diagram:
    figure: Figure
    whole: Section
    notes: tuple[str, ...]
    captions: dict[Card, Caption]
    """Every card, from the top row to the bottom one."""
    links: list[Link]
    reads: Iterable[tuple[int, int]]
    """The positions of each op that writes a value and of each that reads it."""

    @cached_property
    def marks(self) -> Marks:
        return Marks(self.figure.findings, self.captions)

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


@without_collection()
def diagram_of(
    program: Program,
    figure: Figure = WHOLE_RUN,
    *,
    max_cards: int | None = 160,
    max_links: int = 500,
) -> Diagram:
    """Folds as much of the program as it takes to stay within the limits, and notes that.

    Without `max_cards`, nothing is folded, and a function is drawn wherever it is called.
    """
    excerpt = Excerpt(program, figure)
    flows = Flows(excerpt.outline.places, excerpt.hidden)
    faulty = {op for each in figure.findings if each.severity != "note" for op in each.ops}
    repeats = repeated_boxes(excerpt.outline, excerpt.items, faulty) if max_cards else {}
    budget = max_cards
    while True:
        items = deal(excerpt, repeats)
        items = folded(items, budget) if budget else items
        arrows = connect(excerpt, flows, items)
        arranger = _Arranger(excerpt, flows, items, arrows)
        whole = Section(legible(program.title), arranger.stretches(items))
        row_of = {card: number for number, row in enumerate(whole.rows()) for card in row}
        links = links_of(excerpt, arrows, row_of)
        crossed = sum(abs(row_of[link.head] - row_of[link.tail]) for link in links)
        if not budget or budget == 1 or (crossed <= _MAX_CROSSED_ROWS and len(links) <= max_links):
            break
        budget = max(min(budget, len(row_of)) * 2 // 3, 1)
    notes = [totals_line(program)] * (excerpt.step is None) + [*map(printable, excerpt.notes())]
    if hidden := sum(len(card.ops) for card in row_of if card.kind == FOLD):
        total = counted(sum(len(card.ops) for card in row_of), "op")
        notes.append(f"Too long to draw whole: {hidden:,} of its {total} are folded.")
    captions = {card: arranger.captions[card] for card in row_of}
    return Diagram(figure, whole, tuple(notes), captions, links, flows.reads)


class _Arranger:
    """Puts the cards in rows and sections, and gives them their words."""

    def __init__(
        self, excerpt: Excerpt, flows: Flows, items: list[Item], arrows: list[Arrow]
    ) -> None:
        self._ops, self._words = excerpt.ops, Captions(excerpt)
        self.captions: dict[Card, Caption] = {}
        self._awaited: defaultdict[Card, set[Card]] = defaultdict(set)
        card_of = cards_by_place(items)
        for place, card in card_of.items():
            self._awaited[card].update(filter(None, map(card_of.get, flows.awaited[place])))
        for arrow in arrows:
            self._awaited[arrow.head].add(arrow.tail)

    def stretches(self, items: list[Item]) -> list[list[Card] | Section]:
        """What stands before, between and after the time loops gets a title."""
        groups = [(main, list(run)) for main, run in groupby(items, self._is_main)]
        in_loops = self._kernels([item for main, run in groups if main for item in run])
        parts: list[list[Card] | Section] = []
        for number, (main, run) in enumerate(groups):
            inside = self._parts(run, None, in_order=False)
            titles = {0: "Set-up", len(groups) - 1: "Output"}
            if self._kernels(run) & in_loops:
                titles = {0: "Set-up and first steps", len(groups) - 1: "Last steps and output"}
            title = titles.get(number, "Between loops")
            parts += inside if main or len(groups) == 1 else [Section(title, inside)]
        return parts

    def _parts(
        self, items: list[Item], around: Box | None, in_order: bool
    ) -> list[list[Card] | Section]:
        parts: list[list[Card] | Section] = []
        for run in runs(items):
            if isinstance(frame := run[0], Frame):
                words, box = self._words.of_frame(frame, around), frame.box
                within, computes = box if box.place else around, bool(self._kernels(frame.items))
                inside = self._parts(frame.items, within, in_order=computes)
                kind = box.kind.value
                parts.append(
                    Section(words.title, inside, frame.number, kind, words.lines, words.mark)
                )
            else:
                cards = list(cards_in(run))
                self.captions.update((card, self._words.of_card(card, around)) for card in cards)
                parts += rows_of(cards, self._awaited, in_order=in_order)
        return parts

    def _is_main(self, item: Item) -> bool:
        """Whether it is or has a loop that calls a kernel."""
        loops: list[Item] = [each for each in frames_in([item]) if each.box.kind is BoxKind.LOOP]
        return bool(self._kernels(loops))

    def _kernels(self, items: list[Item]) -> set[str]:
        ops = (self._ops[entry.ops[0]] for card in cards_in(items) for entry in card.entries)
        return {op.kernel.name for op in ops if isinstance(op, Launch)}
