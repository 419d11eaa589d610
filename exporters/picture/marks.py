"""Findings, as marks on the cards of their ops and as a numbered list under the title."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from textwrap import wrap
from typing import TYPE_CHECKING, NamedTuple

from graphdh.exporters.picture.cards import Card
from graphdh.ir.words import counted, printable

if TYPE_CHECKING:
    from graphdh.ir.checks.finding import Finding

_MOST_LISTED, _MOST_ON_A_CARD, _LINE_LENGTH = 8, 3, 84


class Mark(NamedTuple):
    severity: str
    text: str
    is_cause: bool = False
    """Whether it is on the op that led to the finding, and not on the one that shows it."""


class Marks:
    def __init__(self, findings: Sequence[Finding], cards: Iterable[Card]) -> None:
        """The gravest findings must come first."""
        card_of = {index: card for card in cards for index in card.ops} if findings else {}
        self._on: defaultdict[Card, list[Mark]] = defaultdict(list)
        self.lines: list[Mark] = []
        """The list of them."""
        for number, each in enumerate(findings, 1):
            name = f"{each.severity} {number}"
            hit = dict.fromkeys(card_of[index] for index in each.ops if index in card_of)
            for card in hit:
                self._on[card].append(Mark(each.severity, f"{name}: {each.code}"))
            causes = dict.fromkeys(map(card_of.get, each.cause_ops * (each.severity != "note")))
            for cause in (card for card in causes if card and card not in hit):
                self._on[cause].append(Mark(each.severity, f"leads to {name}", is_cause=True))
            if number <= _MOST_LISTED:
                lines = wrap(printable(f"{name}: {each.message}"), _LINE_LENGTH, max_lines=3)
                self.lines += (Mark(each.severity, line) for line in lines)
        if rest := findings[_MOST_LISTED:]:
            self.lines.append(Mark(rest[0].severity, f"and {counted(len(rest), 'more finding')}"))

    def on(self, card: Card) -> list[Mark]:
        marks = self._on.get(card, [])
        if rest := marks[_MOST_ON_A_CARD:]:
            return [*marks[:_MOST_ON_A_CARD], rest[0]._replace(text=f"and {len(rest):,} more")]
        return marks
