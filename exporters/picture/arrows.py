"""The arrows between cards: the flows of values, thinned out for the eye.

A value that crosses into the next iteration is led through a card at the top of the loop. Where an
op reads what several wrote, the arrow from a writer that leads on to a later one is left out, so an
array reads as one line.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from graphdh.exporters.excerpt import Excerpt, arrays_of
from graphdh.exporters.picture.captions import by_turns
from graphdh.exporters.picture.cards import (
    ARRAYS,
    CARRIED,
    INPUT,
    QUIET,
    Card,
    Frame,
    Item,
    cards_in,
    frames_in,
)
from graphdh.exporters.picture.flows import Flows, Hop
from graphdh.ir.buffer import Name
from graphdh.ir.ops import Allocate
from graphdh.ir.structure import BoxKind
from graphdh.ir.structure.placing import Place


@dataclass(frozen=True)
class Arrow:
    tail: Card
    head: Card
    name: Name
    """What the head calls the array."""
    loop: int | None = None
    """Set if it leads back, to the next iteration of the frame with this number."""


def cards_by_place(items: list[Item]) -> dict[Place, Card]:
    card_of: dict[Place, Card] = {}
    for card in cards_in(items):
        card_of.update((entry.place, card) for entry in card.entries)
        card_of.update((box.place, card) for box in card.boxes if box.place and box.place.again)
    return card_of


def connect(excerpt: Excerpt, flows: Flows, items: list[Item]) -> list[Arrow]:
    """The arrows between the items, to which it adds the CARRIED and INPUT cards."""
    return _Connector(excerpt, items).arrows(flows.ways)


class _Connector:
    def __init__(self, excerpt: Excerpt, items: list[Item]) -> None:
        self._excerpt, self._items = excerpt, items
        self._card_of = cards_by_place(items)
        self._position = {card: number for number, card in enumerate(cards_in(items))}
        self._loops = [frame for frame in frames_in(items) if frame.box.kind is BoxKind.LOOP]
        self._around: defaultdict[Card, list[Frame]] = defaultdict(list)
        for frame in self._loops:
            for card in cards_in(frame.items):
                self._around[card].append(frame)

    def arrows(self, ways: Iterable[list[Hop]]) -> list[Arrow]:
        arrows: dict[Arrow, None] = {}
        inputs: defaultdict[Hashable, dict[tuple[Card, Name], None]] = defaultdict(dict)
        for way in ways:
            first, reader = way[0], self._card_of.get(way[-1].head)
            if reader is None or reader.kind == QUIET or self._is_unwritten(first.tail):
                continue
            if first.tail in self._card_of:
                arrows.update(dict.fromkeys(filter(None, map(self._arrow, way))))
            elif len(way) == 1:
                inputs[self._key(first.name)][reader, first.name] = None
        if self._excerpt.figure.hide:
            arrows = {a: None for a in arrows if not self._excerpt.is_hidden(a.name.array)}
        # What a loop itself writes comes in at its top, and needs no second card.
        passing = (a.name for a in arrows if self._excerpt.step or a.loop is not None)
        written = {(self._key(name), name.handling) for name in passing}
        for key, readers in inputs.items():
            if others := [each for each in readers if (key, each[1].handling) not in written]:
                arrows.update(dict.fromkeys(self._from_before(others)))
        return _without_implied(self._through_the_tops(list(arrows)), self._items, self._key)

    def _key(self, name: Name) -> Hashable:
        """Arrays that take turns are one line, and so are those of all handlings."""
        return self._excerpt.outline.places.likeness.one_of(name.array), name.side

    def _is_unwritten(self, writer: Place | None) -> bool:
        if writer in self._card_of:
            return self._card_of[writer].kind in (ARRAYS, QUIET)
        return bool(
            writer and writer.ops and isinstance(self._excerpt.ops[writer.ops[0]], Allocate)
        )

    def _arrow(self, hop: Hop) -> Arrow | None:
        tail, head = (self._card_of.get(end) if end else None for end in (hop.tail, hop.head))
        if tail is None or head is None or QUIET in (tail.kind, head.kind):
            return None
        if self._position[tail] < self._position[head]:
            return Arrow(tail, head, hop.name)
        around = (each for each in reversed(self._around[tail]) if each in self._around[head])
        loop = next((frame for frame in around if frame.box.place is hop.loop), None)
        return Arrow(tail, head, hop.name, loop.number) if loop else None

    def _from_before(self, readers: list[tuple[Card, Name]]) -> Iterator[Arrow]:
        names = [name for _, name in readers]
        if self._excerpt.is_hidden(names[0].array):
            return
        source = self._array_card(INPUT, names, (card for card, _ in readers))
        first = min((card for card, _ in readers), key=self._position.__getitem__)
        at = next(n for n, item in enumerate(self._items) if first in cards_in([item]))
        if self._excerpt.step and isinstance(frame := self._items[at], Frame):
            frame.items.insert(0, source)
        else:
            self._items.insert(at, source)
        yield from (Arrow(source, card, name) for card, name in readers)

    def _through_the_tops(self, arrows: list[Arrow]) -> list[Arrow]:
        """Outer loops come first, so a value may pass the top of each in turn."""
        into: defaultdict[Card, dict[Arrow, None]] = defaultdict(dict)
        # A way back through an inner loop says all that the same way through an outer one would.
        innermost = {(a.tail, a.head, a.name): a for a in sorted(arrows, key=lambda a: a.loop or 0)}
        for arrow in arrows:
            if arrow is innermost[arrow.tail, arrow.head, arrow.name]:
                into[arrow.head][arrow] = None
        for frame in self._loops:
            inside = dict.fromkeys(cards_in(frame.items))
            arriving = [arrow for card in inside for arrow in into[card]]
            passing = [a for a in arriving if a.tail not in inside or a.loop == frame.number]
            carried: dict[Hashable, list[Name]]
            carried = {self._key(a.name): [] for a in passing if a.loop == frame.number}
            for arrow in passing:
                carried.get(self._key(arrow.name), []).append(arrow.name)
            tops = {key: self._array_card(CARRIED, names, inside) for key, names in carried.items()}
            frame.items[:0] = tops.values()
            for arrow in passing:
                if top := tops.get(self._key(arrow.name)):
                    del into[arrow.head][arrow]
                    into[top][replace(arrow, head=top)] = None
                    into[arrow.head][Arrow(top, arrow.head, arrow.name)] = None
        return [arrow for card in cards_in(self._items) for arrow in into[card]]

    def _array_card(self, kind: str, names: list[Name], beside: Iterable[Card]) -> Card:
        """It says which handling is meant, if the cards `beside` it are of others too."""
        excerpt, text = self._excerpt, by_turns(name.array for name in names)
        if len({name.handling for name in names}) == 1 and (where := excerpt.labels.where(names)):
            ops = (excerpt.ops[index] for card in beside for index in card.ops)
            if any(each.handling != names[0].handling for op in ops for each in arrays_of(op)):
                text += f" ({where})"
        return Card(kind, names[0].side.value, array=text)


def _without_implied(
    arrows: list[Arrow], items: list[Item], key: Callable[[Name], Hashable]
) -> list[Arrow]:
    """A later writer stands for an earlier one, unless it runs more seldom.

    A set of cards is an integer, with one bit for each.
    """
    marks = dict(_marks(items, frozenset()))
    bit = {card: 1 << number for number, card in enumerate(marks)}
    onward: defaultdict[Card, list[Card]] = defaultdict(list)
    alike: defaultdict[Hashable, list[Arrow]] = defaultdict(list)
    for arrow in arrows:
        alike[arrow.head, key(arrow.name), arrow.name.handling, arrow.loop].append(arrow)
        if arrow.loop is None:
            onward[arrow.tail].append(arrow.head)
    later: defaultdict[Card, int] = defaultdict(int)
    for card in reversed(bit):
        for head in onward[card]:
            later[card] |= bit[head] | later[head]

    def is_implied(arrow: Arrow, others: list[Arrow]) -> bool:
        allowed = marks[arrow.tail] | marks[arrow.head]
        return any(later[arrow.tail] & bit[o.tail] and marks[o.tail] <= allowed for o in others)

    implied = {a for group in alike.values() if group[1:] for a in group if is_implied(a, group)}
    return [arrow for arrow in arrows if arrow not in implied]


def _marks(items: list[Item], around: frozenset[str]) -> Iterator[tuple[Card, frozenset[str]]]:
    """Each card, with all that it and its frames say of when it runs."""
    for item in items:
        own = around | {item.mark} if item.mark else around
        if isinstance(item, Card):
            yield item, own
        else:
            sometimes = item.box.kind is BoxKind.SOMETIMES
            yield from _marks(item.items, own | {item.box.text} if sometimes else own)
