"""Which ops share a box in the picture. Every op is on exactly one card."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from typing import TypeAlias

from graphdh.exporters.excerpt import Excerpt
from graphdh.ir import ops, structure
from graphdh.ir.buffer import Operand
from graphdh.ir.renaming import renamed
from graphdh.ir.structure import Box, BoxKind, Entry, entries_in
from graphdh.ir.structure.likeness import is_bookkeeping

ARRAYS, QUIET, FOLD, CARRIED, INPUT = "arrays", "quiet", "fold", "carried", "input"
CALL, RECURSION = "call", "recursion"

_MAX_FOLDS_IN_A_RUN = 10
_MIN_BUDGET_TO_SHARE = 12
_MOST_MARKED_CARDS = 2
"""If more in a row run only now and then, a frame around them says when."""
_MOST_OF_ONE_LINE = {"fill": 3, "exchange": 5, "upload": 5, "download": 5}
"""By kind: more cards than this, all from one line, become one."""


@dataclass(eq=False)
class Card:
    """One box. `kind` is its ops' kind, or one of these:

    ARRAYS holds allocations, QUIET the other ops that move no value, FOLD a stretch of a program
    that is too long to draw, and CALL a function or a time loop that is drawn elsewhere. The others
    hold no op. RECURSION is a function's call of itself. CARRIED stands for an array at the top of
    a loop, and INPUT for one from before what is drawn.
    """

    kind: str
    side: str = "host"
    entries: list[Entry] = field(default_factory=list)
    array: str = ""
    mark: str = ""
    """When it runs, if not always."""
    boxes: list[Box] = field(default_factory=list)
    """For CALL, FOLD and RECURSION: the calls, time loops and recursions that it stands for."""
    same_as: Box | None = None
    """For CALL, the one that is drawn."""

    @property
    def ops(self) -> list[int]:
        """Positions in the program."""
        return sorted(index for entry in self.entries for index in entry.ops)


@dataclass(eq=False)
class Frame:
    """A loop, a function, or cards that run only now and then."""

    number: int
    box: Box
    items: list[Item]
    mark: str = ""


Item: TypeAlias = Card | Frame


def deal(excerpt: Excerpt, repeats: Mapping[Box, Box]) -> list[Item]:
    """The cards in order, nested in the loops and functions that compute or move something."""
    return _Dealer(excerpt, repeats).items(excerpt.items)


class _Dealer:
    def __init__(self, excerpt: Excerpt, repeats: Mapping[Box, Box]) -> None:
        self._ops, self._repeats, self._numbers = excerpt.ops, repeats, count()
        self._described, self._skips_quiet = excerpt.described, excerpt.hides_bookkeeping
        working = filter(_is_working, self._ops)
        self._used = {_array(effect.operand) for op in working for effect in op.effects}
        # A `PatchData` fills an array only as it allocates it.
        allocated = (op.buffer for op in self._ops if isinstance(op, ops.Allocate))
        self._starting = {_array(each) for each in allocated if each.patch}

    def items(self, items: Iterable[structure.Item]) -> list[Item]:
        dealt: list[Item] = []
        for run in runs(self._flattened(items)):
            dealt += run if isinstance(run[0], Frame) else self._shared(cards_in(run))
        return dealt

    def _flattened(self, items: Iterable[structure.Item], idle: bool = False) -> Iterator[Item]:
        """`idle` items are in a loop that computes and moves nothing."""
        for item in items:
            if isinstance(item, Entry):
                card = self._card(item, idle)
                yield from () if self._skips_quiet and card.kind == QUIET else (card,)
            elif item.kind is BoxKind.RECURSION:
                yield Card(RECURSION, boxes=[item])
            elif item.kind is BoxKind.SOMETIMES:
                yield from self._marked(item, self.items(item.items))
            elif not any(_is_working(self._ops[each.ops[0]]) for each in entries_in([item])):
                yield from self._flattened(item.items, item.kind is BoxKind.LOOP)
            elif same := self._repeats.get(item):
                entries = list(entries_in([item]))
                yield Card(CALL, entries=entries, boxes=[item, *_recursions(item)], same_as=same)
            else:
                yield Frame(next(self._numbers), item, self.items(item.items))

    def _marked(self, box: Box, items: list[Item]) -> list[Item]:
        story = [each for each in items if isinstance(each, Frame) or each.kind != QUIET]
        if len(story) > _MOST_MARKED_CARDS:
            return [Frame(next(self._numbers), box, items)]
        for each in story:
            each.mark = ", ".join(filter(None, (box.text, each.mark)))
        return items

    def _card(self, entry: Entry, idle: bool) -> Card:
        made = [self._ops[index] for index in entry.ops]
        op = made[0]
        if isinstance(op, ops.Allocate):
            return Card(ARRAYS, entries=[entry])
        is_quiet = (
            all(map(is_bookkeeping, made))
            or (isinstance(op, ops.Fill) and _array(op.target) in self._starting)
            or (isinstance(op, ops.View) and _array(op.target) not in self._used)
            or (isinstance(op, ops.Swap) and (idle or _undoes_itself(entry)))
        )
        if is_quiet:
            return Card(QUIET, entries=[entry])
        described = self._described[entry.ops[0]]
        return Card(described["kind"], described["side"], [entry])

    def _shared(self, cards: Iterable[Card]) -> list[Card]:
        """For a stretch with no frame. Views or fills of an array that follow on share a card."""
        kept: dict[Card, None] = {}
        gathering: dict[str, Card] = {}
        last_on: dict[Operand, Card] = {}
        for card in cards:
            op = self._ops[card.entries[0].ops[0]] if card.entries else None
            home = card
            if card.kind in (ARRAYS, QUIET):
                home = gathering.setdefault(card.kind + card.mark, card)
            elif card.kind in (CALL, RECURSION):
                last_on.clear()
                before = next(reversed(kept), card)
                if card.same_as and (before.same_as, before.mark) == (card.same_as, card.mark):
                    home = before
            elif op:
                earlier = last_on.get(op.target) if isinstance(op, ops.View | ops.Fill) else None
                if earlier and (earlier.kind, earlier.mark) == (card.kind, card.mark):
                    home = earlier
                last_on.update((effect.operand, home) for effect in op.effects)
            for name in renamed(op) if op else ():
                last_on.pop(name, None)
            if home is not card:
                home.entries += card.entries
                home.boxes += card.boxes
            kept[home] = None
        return [card for _, run in groupby(kept, self._call_of) for card in _merged(list(run))]

    def _call_of(self, card: Card) -> Hashable:
        """The same for the cards of one line that treats many arrays alike."""
        site = card.entries[0].site if card.kind in _MOST_OF_ONE_LINE else None
        return (card.kind, card.side, card.mark, site) if site else card


def _merged(cards: list[Card]) -> list[Card]:
    if len(cards) <= _MOST_OF_ONE_LINE.get(cards[0].kind, 1):
        return cards
    return [replace(cards[0], entries=[entry for card in cards for entry in card.entries])]


def _is_working(op: ops.Op) -> bool:
    return not (isinstance(op, ops.View | ops.Allocate | ops.Swap) or is_bookkeeping(op))


def _undoes_itself(swap: Entry) -> bool:
    """lbmpy swaps there and back as it makes a time loop."""
    site = swap.place.leg.site
    return bool(site and site.via) and swap.times % 2 == 0


def _array(operand: Operand) -> tuple[int, str]:
    return operand.handling, operand.array


def _recursions(box: Box) -> Iterator[Box]:
    for item in box.items:
        if isinstance(item, Box):
            yield from (item,) if item.kind is BoxKind.RECURSION else _recursions(item)


def frames_in(items: Iterable[Item]) -> Iterator[Frame]:
    """Outer ones first."""
    for item in items:
        if isinstance(item, Frame):
            yield item
            yield from frames_in(item.items)


def cards_in(items: Iterable[Item]) -> Iterator[Card]:
    for item in items:
        yield from cards_in(item.items) if isinstance(item, Frame) else (item,)


def runs(items: Iterable[Item]) -> list[list[Item]]:
    """Each frame alone, and the cards between frames together."""
    groups = groupby(items, lambda item: item if isinstance(item, Frame) else None)
    return [list(run) for _, run in groups]


def folded(items: list[Item], budget: int) -> list[Item]:
    """The items on at most `budget` cards. Short parts stay whole, and long ones keep their ends.

    Among many frames, the busiest is the last to be folded.
    """
    if _size(items) <= budget:
        return items
    parts = runs(items)
    if len(parts) == 1 and isinstance(frame := items[0], Frame):
        return [replace(frame, items=folded(frame.items, budget))]
    if len(parts) == 1 or budget < _MIN_BUDGET_TO_SHARE:
        return _with_folded_middle(items, budget)
    if len(parts) > 3:
        at = items.index(max((item for item in items if isinstance(item, Frame)), key=_executions))
        busiest = folded([items[at]], budget * 2 // 3)
        share = (budget - _size(busiest)) // 2
        return [*folded(items[:at], share), *busiest, *folded(items[at + 1 :], share)]
    for done, part in enumerate(sorted(parts, key=_size)):
        part[:] = folded(part, budget // (len(parts) - done))
        budget -= _size(part)
    return [item for part in parts for item in part]


def _executions(frame: Frame) -> int:
    return sum(entry.place.executions for entry in entries_in([frame.box]))


def _with_folded_middle(items: list[Item], budget: int) -> list[Item]:
    pieces = max(1, min(_MAX_FOLDS_IN_A_RUN, budget // 3))
    shown = min(budget - pieces, 3 * _MAX_FOLDS_IN_A_RUN)
    head = _fitting(items, shown - shown // 3)
    tail = len(items) - _fitting(items[::-1], shown // 3)
    middle = items[head:tail]
    length = -(-len(middle) // pieces)
    folds = []
    for start in range(0, len(middle), length):
        cards = list(cards_in(middle[start : start + length]))
        entries = [entry for card in cards for entry in card.entries]
        folds.append(Card(FOLD, entries=entries, boxes=[b for card in cards for b in card.boxes]))
    return [*items[:head], *folds, *items[tail:]]


def _fitting(items: list[Item], budget: int) -> int:
    """How many of the first items fit on `budget` cards."""
    for fitting, item in enumerate(items):
        budget -= _size([item])
        if budget < 0:
            return fitting
    return len(items)


def _size(items: list[Item]) -> int:
    return sum(1 for _ in cards_in(items))
