"""A diagram as plain data, for the page to lay out: its sections, rows, cards and links."""

from __future__ import annotations

from collections import defaultdict

from graphdh.exporters.picture import style
from graphdh.exporters.picture.captions import legible
from graphdh.exporters.picture.cards import Card
from graphdh.exporters.picture.diagram import Diagram, Section
from graphdh.exporters.picture.links import Link
from graphdh.exporters.viewer.catalogue import Catalogue, Entry


def board(diagram: Diagram, catalogue: Catalogue) -> Entry:
    """Cards are numbered as in `diagram.captions`."""
    numbers = {card: number for number, card in enumerate(diagram.captions)}
    cards = [
        {
            "kind": card.kind,
            "look": catalogue.look(style.appearance(card)),
            **{key: value for key, value in caption._asdict().items() if value},
        }
        for card, caption in diagram.captions.items()
    ]
    links = [
        {
            "tail": numbers[link.tail],
            "head": numbers[link.head],
            "side": link.side,
            "back": int(link.loop is not None),
            "labels": _labels(link, catalogue),
        }
        for link in diagram.links
    ]
    outline = _section(diagram.whole, numbers, catalogue)
    return {
        "summary": " · ".join(diagram.notes),
        "outline": outline,
        "cards": cards,
        "links": links,
    }


def _section(section: Section, numbers: dict[Card, int], catalogue: Catalogue) -> Entry:
    parts = [
        _section(part, numbers, catalogue)
        if isinstance(part, Section)
        else [numbers[card] for card in part]
        for part in section.parts
    ]
    words = {"title": section.title, "lines": section.lines, "mark": section.mark}
    look = catalogue.look(style.frame_appearance(section.kind))
    return {**words, "kind": section.kind, "look": look, "parts": parts}


def _labels(link: Link, catalogue: Catalogue) -> list[Entry]:
    """One for each name. Where a card stands for several containers, a name does too."""
    by_name = defaultdict[str, dict[int, None]](dict)
    for arrow in link.arrows:
        by_name[arrow.name.array][catalogue.array(arrow.name)] = None
    return [{"text": legible(name), "arrays": list(arrays)} for name, arrays in by_name.items()]
