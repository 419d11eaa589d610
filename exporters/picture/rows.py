"""Which cards of a stretch stand side by side."""

from __future__ import annotations

from collections.abc import Mapping, Set

from graphdh.exporters.picture.cards import (
    ARRAYS,
    CALL,
    CARRIED,
    FOLD,
    INPUT,
    QUIET,
    RECURSION,
    Card,
)

_CARDS_IN_A_ROW = 5
_ALONE = FOLD, CALL, RECURSION


def rows_of(
    cards: list[Card], awaited: Mapping[Card, Set[Card]], *, in_order: bool
) -> list[list[Card]]:
    """Each card below all that it waits for, so that the rows are an order in which to run them.

    With `in_order`, that is the recorded order, and only cards of one kind share a row.
    """
    rows: list[list[Card]] = []
    row_of: dict[Card, int] = {}
    floor = 0
    for card in (each for each in cards if each.kind not in (ARRAYS, QUIET)):
        row = max([floor, *(row_of[other] + 1 for other in awaited[card] if other in row_of)])
        if rows and (card.kind in _ALONE or not _may_share(rows[-1][0], card, in_order)):
            row = floor = len(rows)
        while row < len(rows) and len(rows[row]) >= _CARDS_IN_A_ROW:
            row += 1
        if row == len(rows):
            rows.append([])
        rows[row].append(card)
        row_of[card] = row
        floor = row + 1 if card.kind in _ALONE else row if in_order else floor
    tables = [card for card in cards if card.kind == ARRAYS]
    quiet = [card for card in cards if card.kind == QUIET]
    rows[:0] = [tables] * bool(tables)
    if quiet:
        rows[:1] = [[*(rows[0] if rows else ()), *quiet]]
    return rows


def _may_share(first: Card, second: Card, in_order: bool) -> bool:
    arrays = first.kind in (CARRIED, INPUT), second.kind in (CARRIED, INPUT)
    return all(arrays) or not (any(arrays) or (in_order and first.kind != second.kind))
