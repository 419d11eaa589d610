"""Which boxes of an outline need not be drawn, since another has the same contents."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Set

from graphdh.ir.ops import Swap
from graphdh.ir.structure.items import Box, BoxKind, Entry, Item, entries_in
from graphdh.ir.structure.likeness import is_bookkeeping
from graphdh.ir.structure.outline import Outline


def repeated_boxes(
    outline: Outline, items: list[Item], faulty: Set[int] = frozenset()
) -> dict[Box, Box]:
    """For each such box among the items, the one that stands for it.

    That is the busiest among the calls of one function, or among time loops, that make the same
    calls in the same steps, unless another has ops at the positions `faulty`. No box outranks one
    around it, so none is found inside a box that is not drawn.
    """

    def rank(box: Box) -> tuple[bool, tuple[int, int]]:
        is_sound = all(faulty.isdisjoint(entry.ops) for entry in entries_in(box.items))
        return not is_sound, outline.work(box.items)

    repeats: dict[Box, Box] = {}
    drawn: dict[Hashable, Box] = {}
    skipped: set[Box] = set()
    for box in sorted(_boxes(items), key=rank, reverse=True):
        if box in skipped or box.place is None:
            continue
        contents = frozenset(_contents(outline, box))
        if box.kind is BoxKind.FUNCTION or (box.place.leg.lacks_source and len(contents) > 1):
            same = drawn.setdefault((box.place.leg.callee, contents), box)
            if same is not box:
                repeats[box] = same
                skipped.update(_boxes(box.items))
    return repeats


def _boxes(items: Iterable[Item]) -> Iterator[Box]:
    """Those that hold anything, outer ones first."""
    for item in items:
        if isinstance(item, Box) and item.items:
            yield item
            yield from _boxes(item.items)


def _contents(outline: Outline, box: Box) -> Iterator[Hashable]:
    """A time loop's ops all have the line that runs it, which is no part of what it does. Nor is
    the swap with which lbmpy ends an odd number of steps."""
    for entry, marks in _marked(box.items):
        leg, op = entry.place.leg, outline.ops[entry.ops[0]]
        if not (is_bookkeeping(op) or (isinstance(op, Swap) and op.site and op.site.via)):
            yield leg.what if leg.site == box.site and box.is_time_loop else leg.key, marks


def _marked(items: Iterable[Item], marks: str = "") -> Iterator[tuple[Entry, str]]:
    """Each entry, with all that the boxes around it say of when it runs."""
    for item in items:
        if isinstance(item, Entry):
            yield item, marks
        else:
            yield from _marked(item.items, marks + item.text * (item.kind is BoxKind.SOMETIMES))
