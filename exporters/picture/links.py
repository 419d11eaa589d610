"""The arrows as they are drawn: one line from card to card, with the names of its arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from graphdh.exporters.excerpt import Excerpt
from graphdh.exporters.picture.arrows import Arrow
from graphdh.exporters.picture.captions import by_turns, shortened
from graphdh.exporters.picture.cards import CALL, CARRIED, FOLD, INPUT, RECURSION, Card


@dataclass(frozen=True)
class Link:
    """All the arrows of one side from one card to another, drawn as one."""

    tail: Card
    head: Card
    side: str
    loop: int | None
    arrows: tuple[Arrow, ...]
    label: str


def links_of(excerpt: Excerpt, arrows: Iterable[Arrow], row_of: Mapping[Card, int]) -> list[Link]:
    one_of = excerpt.outline.places.likeness.one_of

    def names_its_array(card: Card) -> bool:
        if card.kind in ("kernel", "swap", "opaque", FOLD, CALL, RECURSION):
            return False
        if card.kind in (CARRIED, INPUT):
            return True
        effects = (each for entry in card.entries for each in excerpt.ops[entry.ops[0]].effects)
        return len({one_of(effect.operand.array) for effect in effects}) == 1

    bundles = defaultdict(list)
    for arrow in arrows:
        bundles[arrow.tail, arrow.head, arrow.name.side.value, arrow.loop].append(arrow)
    links, labelled = [], set[tuple[object, ...]]()
    for (tail, head, side, loop), bundle in bundles.items():
        turns = defaultdict(list)
        for arrow in bundle:
            turns[one_of(arrow.name.array)].append(arrow.name.array)
        evident = len(turns) == 1 and (names_its_array(tail) or names_its_array(head))
        ends = {("from", tail, *turns), ("to", head, *turns)}
        # Of links that fan out or in side by side, one says what they carry.
        beside = row_of[head] - row_of[tail] == 1 and not ends.isdisjoint(labelled)
        label = "" if evident or beside else shortened(list(map(by_turns, turns.values())))
        labelled |= ends if label else set()
        links.append(Link(tail, head, side, loop, tuple(bundle), label))
    return links
