"""The words on a card, on a frame and under the title."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from graphdh.exporters.excerpt import (
    Excerpt,
    arrays_of,
    calls_of,
    iterations_of,
    line_of,
    other_counts,
)
from graphdh.exporters.picture.cards import ARRAYS, CALL, FOLD, QUIET, RECURSION, Card, Frame
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.dataflow.attributes import Description, kind_and_verb, named_in_label
from graphdh.ir.printer import format_bytes, format_site
from graphdh.ir.program import Program
from graphdh.ir.structure import Box, BoxKind
from graphdh.ir.totals import counts
from graphdh.ir.words import counted, printable

_MAX_CHARACTERS, _SHORT_LINE = 48, 32
_MAX_ARRAYS = 12
_LONG_PREFIX = 8
_QUIET_KINDS = {
    "exchange": "empty exchange",
    "fill": "starting value",
    "bind": "rebinding",
    "custom data": "custom allocation",
}


class Caption(NamedTuple):
    title: str
    lines: tuple[str, ...] = ()
    table: tuple[tuple[str, ...], ...] = ()
    mark: str = ""
    """When it runs, if not always: "every 250 steps"."""


class Captions:
    """What a frame says of all that is in it, the cards inside do not repeat."""

    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt
        self._drawn: set[Box] = set()

    def of_frame(self, frame: Frame, around: Box | None) -> Caption:
        """Frames and cards must come in the order in which they are drawn."""
        box = frame.box
        self._drawn.add(box)
        if box.kind is BoxKind.SOMETIMES:
            return Caption("", mark=", ".join(filter(None, (frame.mark, box.text))))
        facts = [_calls(box)] if box.kind is BoxKind.FUNCTION else []
        facts.append(self._where(self._excerpt.where(box), around))
        source = []
        if self._excerpt.figure.lines:
            header = box.text if box.kind is BoxKind.LOOP else ""
            source = [*map(legible, header.split(" › ")), self._lines([box.site], around)]
        return Caption(_title_of(box), _on_few_lines(facts, source), mark=frame.mark)

    def of_card(self, card: Card, around: Box | None) -> Caption:
        positions = card.ops
        made = [self._excerpt.ops[index] for index in positions]
        where = self._where(self._excerpt.where_of(positions), around)
        if card.kind in (CALL, RECURSION):
            return self._of_call(card, where, around)
        if not made:
            return Caption(card.array)
        if card.kind == ARRAYS:
            buffers = [op.buffer for op in made if isinstance(op, ops.Allocate)]
            return Caption("allocate", _joined([where]), _array_table(buffers), card.mark)
        if card.kind == QUIET:
            return Caption("bookkeeping", tuple(self._bookkeeping(card)))
        lines = self._lines([entry.site for entry in card.entries], around)
        if card.kind == FOLD:
            return Caption(f"{counted(len(made), 'op')}, folded", _joined(*_kinds(made), [lines]))
        facts = [*_facts([self._excerpt.described[index] for index in positions]), where]
        times = max(entry.times for entry in card.entries)
        if times > 1 and times != len({each.handling for op in made for each in arrays_of(op)}):
            facts.append(f"{times:,} times")
        return Caption(self._title(card), _on_few_lines(facts, [lines]), mark=card.mark)

    def _title(self, card: Card) -> str:
        made = [[self._excerpt.ops[index] for index in entry.ops] for entry in card.entries]
        verb = legible(kind_and_verb(made[0][0])[1])
        if views := [op for each in made for op in each if isinstance(op, ops.View)]:
            verb = "script reads"
            if any(view.changed or view.stored is not ops.Stored.UNKNOWN for view in views):
                verb = "script writes"
            elif any(view.unseen for view in views):
                verb = "script accesses"
        arrays: dict[str, None] = {}
        for alike in made:
            for turns in zip(*map(named_in_label, alike), strict=False):
                arrays[by_turns(each.array for each in turns)] = None
        return f"{verb} {shortened(list(arrays))}" if arrays else verb

    def _of_call(self, card: Card, where: str, around: Box | None) -> Caption:
        boxes = [box for box in card.boxes if box.kind is card.boxes[0].kind]
        whole, facts = _together(boxes), ["calls itself, one level deeper"]
        if card.same_as:
            facts = ["as above" if card.same_as in self._drawn else "as below"]
            if whole.kind is BoxKind.FUNCTION:
                facts += [_calls(whole), *other_counts(boxes, card.same_as)]
            elif len(boxes) > 1:
                facts.append(counted(len(boxes), "run"))
        lines = _joined(facts, [where, self._lines([box.site for box in boxes], around)])
        return Caption(_title_of(whole), lines, mark=card.mark)

    def _bookkeeping(self, card: Card) -> Iterator[str]:
        kinds = Counter[str]()
        for entry in card.entries:
            op = self._excerpt.ops[entry.ops[0]]
            kind = "kept view" if isinstance(op, ops.View) and op.held else kind_and_verb(op)[0]
            if isinstance(op, ops.Bind) and not op.site:  # in a recording that was cleared
                kind = "earlier array"
            kinds[_QUIET_KINDS.get(kind, kind)] += entry.place.executions
        return (counted(times, kind) for kind, times in kinds.items())

    def _where(self, where: str, around: Box | None) -> str:
        return "" if around and self._excerpt.where(around) == where else where

    def _lines(self, sites: Sequence[ops.Site | None], around: Box | None) -> str:
        """The first, and how far the others reach."""
        known = [site for site in sites if site]
        if not (known and self._excerpt.figure.lines):
            return ""
        first = min((site for site in known if site.file == known[0].file), key=lambda s: s.line)
        last = max(site.line for site in known if site.file == first.file)
        more = f"–{last}" * (last != first.line) + ", …" * any(s.file != first.file for s in known)
        said = around.site if around else None
        if said and not more and format_site(said) == format_site(first):
            return ""
        return " → ".join(map(legible, line_of(first, said).split(" → "))) + more


def totals_line(program: Program) -> str:
    total = counts(program.body)
    parts = [f"rank 0 of {len(program.ranks) + 1}"] if program.ranks else []
    parts.append(counted(total["kernel_calls"], "kernel call"))
    if total["exchange_bytes"]:
        size = format_bytes(total["exchange_bytes"])
        parts.append(f"{counted(total['exchanges'], 'exchange')} ({size})")
    if transfers := total["uploads"] + total["downloads"]:
        parts.append(f"{counted(transfers, 'transfer')} ({format_bytes(total['transfer_bytes'])})")
    return " · ".join(parts)


def listed(names: Iterable[str], most: int = 3) -> str:
    return shortened(list(map(legible, dict.fromkeys(names))), most)


def shortened(parts: Sequence[str], most: int = 3) -> str:
    """Such as "u, v, w and 2 more". It never cuts a name, so two cannot read as one."""
    if len(parts) <= most + 1:
        return ", ".join(parts)
    return f"{', '.join(parts[:most])} and {len(parts) - most:,} more"


def by_turns(arrays: Iterable[str]) -> str:
    """For arrays of which now one is meant and now another: "a or b"."""
    first, *others = distinct = sorted(set(arrays))
    if len(distinct) > 3:
        return f"one of {listed(distinct, 2)}"
    if not others:
        return legible(first)
    # lbmpy starts the names of a scenario's arrays with the scenario's.
    words = zip(*(each.split("_")[:-1] for each in distinct), strict=False)
    shared = len("_".join(same[0] for same in takewhile(lambda w: len(set(w)) == 1, words)))
    rest = ("…" + each[shared:] if shared >= _LONG_PREFIX else each for each in others)
    return " or ".join(map(legible, (first, *rest)))


def legible(text: str) -> str:
    """Printable, and short enough for a card."""
    text, half = printable(text), _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}…{text[1 - half :]}"


def _joined(*lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, (" · ".join(filter(None, parts)) for parts in lines)))


def _on_few_lines(first: list[str], second: list[str]) -> tuple[str, ...]:
    together = _joined(first + second)
    return together if sum(map(len, together)) <= _SHORT_LINE else _joined(first, second)


def _title_of(box: Box) -> str:
    if box.kind is not BoxKind.LOOP:
        return f"{legible(box.text)}()"
    kind = "Time loop" if box.is_time_loop else "Loop"
    return f"{kind} × {iterations_of(box)}"


def _calls(function: Box) -> str:
    return calls_of(function) if function.counts[0] > 1 else ""


def _together(boxes: list[Box]) -> Box:
    """One box with the counts of all."""
    counts = [count for box in boxes for count in box.counts]
    if boxes[0].kind is BoxKind.LOOP:
        return replace(boxes[0], counts=(min(counts), max(counts)))
    return replace(boxes[0], counts=(sum(counts) // 2,) * 2)


def _kinds(made: list[ops.Op]) -> list[list[str]]:
    kinds = Counter(kind_and_verb(op)[0] for op in made)
    parts = [counted(n, kind) for kind, n in kinds.most_common()]
    return [parts[start : start + 3] for start in range(0, len(parts), 3)]


def _facts(described: list[Description]) -> Iterator[str]:
    """Where its ops differ in size, those of the largest."""
    largest = max(described, key=lambda each: each["bytes"] or 0)
    op = largest["op"]
    up_to = "up to " * (len({each["bytes"] for each in described}) > 1)
    if isinstance(op, ops.Transfer):
        yield f"{op.source.side} → {op.target.side}"
    elif largest["side"] == Side.DEVICE:
        yield "device"
    if isinstance(op, ops.Exchange) and op.kernel:
        yield legible(op.kernel)
    if isinstance(op, ops.Exchange) and op.inserted:
        yield "inserted"
    if isinstance(op, ops.Launch) and op.visits:
        entries = f"{op.visits:,} list {'entry' if op.visits == 1 else 'entries'}"
        yield up_to + (counted(op.visits, "cell") if op.space else entries)
        up_to = ""
    if largest["bytes"] is not None:
        yield up_to + format_bytes(largest["bytes"])
    if peers := largest["peers"]:
        yield f"rank{'s' * (',' in peers)} {listed(peers.split(', '), 6)}"
    if isinstance(op, ops.Launch | ops.Opaque) and op.unseen:
        yield "not analysed"
    calls = (each["op"] for each in described)
    if files := list(
        dict.fromkeys(c.file for c in calls if isinstance(c, ops.HostCall) and c.file)
    ):
        yield legible(files[0]) + f" and {len(files) - 1:,} more" * (len(files) > 1)


def _array_table(buffers: list[Buffer]) -> tuple[tuple[str, ...], ...]:
    """One row for each name, with the size of its largest array."""
    named: dict[str, list[Buffer]] = {}
    for buffer in buffers:
        named.setdefault(buffer.array, []).append(buffer)
    on_device = any(buffer.side is Side.DEVICE for buffer in buffers)
    rows: list[tuple[str, ...]] = []
    for name, alike in named.items():
        largest = max(alike, key=lambda each: each.nbytes)
        up_to = "up to " * any(each.nbytes != largest.nbytes for each in alike)
        shape = "×".join(map(str, largest.shape + largest.value_shape))
        layout = f"{up_to}{shape} {legible(largest.dtype)}", format_bytes(largest.nbytes)
        sides = " + ".join(dict.fromkeys(each.side.value for each in alike))
        rows.append((legible(name), *layout, *[sides] * on_device))
    if len(rows) > _MAX_ARRAYS:
        rows[_MAX_ARRAYS - 1 :] = [(f"and {len(rows) - _MAX_ARRAYS + 1:,} more",)]
    return tuple(rows)
