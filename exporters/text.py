"""The listing: the program as its script is written, with the user's line beside each op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphdh.exporters.excerpt import Excerpt, arrays_of, calls_of, iterations_of, other_counts
from graphdh.exporters.figure import WHOLE_RUN, Figure
from graphdh.ir.column import Column, Scalar
from graphdh.ir.ops import Site
from graphdh.ir.printer import (
    beside,
    format_in_handling,
    format_op,
    format_scalar,
    format_site,
    format_text,
)
from graphdh.ir.program import Program
from graphdh.ir.structure import Box, BoxKind, Entry, Item, repeated_boxes
from graphdh.ir.words import printable


def export(program: Program, figure: Figure = WHOLE_RUN) -> str:
    excerpt = Excerpt(program, figure)
    notes = (f"# {printable(note)}" for note in excerpt.notes())
    return "\n".join([*notes, *_Listing(excerpt).lines(excerpt.items, "", None)]) + "\n"


class _Listing:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt
        self._repeats = repeated_boxes(excerpt.outline, excerpt.items)
        self._listed: set[Box] = set()

    def lines(self, items: Iterable[Item], indent: str, around: Box | None) -> Iterator[str]:
        for item in items:
            if isinstance(item, Entry):
                yield self._line(indent + self._entry(item, around), item.site, around)
                continue
            text = indent + printable(self._heading(item, around))
            header = item.text if item.kind is BoxKind.LOOP else ""
            if same := self._repeats.get(item):
                where = "above" if same in self._listed else "below"
                text = ", ".join([text, f"as {where}", *other_counts([item], same)])
                yield self._line(text, item.site, around)
            else:
                self._listed.add(item)
                yield self._line(text + ":" * bool(item.items), item.site, around, header)
                inside = around if item.kind is BoxKind.SOMETIMES else item
                yield from self.lines(item.items, indent + "  ", inside)

    def _heading(self, box: Box, around: Box | None) -> str:
        match box.kind:
            case BoxKind.LOOP:
                return f"loop {iterations_of(box).replace(',', '')}{self._on(box, around)}"
            case BoxKind.FUNCTION:
                return f"{box.text}(), {calls_of(box)}{self._on(box, around)}"
            case BoxKind.RECURSION:
                return f"{box.text}(), one level deeper"
        return box.text

    def _entry(self, entry: Entry, around: Box | None) -> str:
        """The first of its ops, and how the others differ."""
        ops = [self._excerpt.ops[index] for index in entry.ops]
        text = format_op(replace(ops[0], scalars=()), format_in_handling)
        for name, value in ops[0].scalars:
            varies = any(dict(op.scalars).get(name) != value for op in ops[1:])
            text += f" {format_text(name)}={_scalar(value, varies)}"
        arrays = dict.fromkeys(tuple(each.array for each in arrays_of(op)) for op in ops)
        if len(arrays) > 1:
            first, *others = arrays
            more = dict.fromkeys(each for other in others for each in other if each not in first)
            text += f", in turns with {', '.join(map(format_text, more))}" if more else ", in turns"
        return text + f", {entry.times} times" * (entry.times > 1) + self._on(entry, around)

    def _on(self, item: Item, around: Box | None) -> str:
        own = self._excerpt.where(item)
        return f" [{own}]" if own and not (around and self._excerpt.where(around) == own) else ""

    def _line(self, text: str, site: Site | None, around: Box | None, header: str = "") -> str:
        """The callers follow the line, as far as the box around it has not named them."""
        if not (site and self._excerpt.figure.lines):
            return text
        named = around.site.chain() if around and around.site else []
        callers = [format_site(each) for each in reversed(site.chain()[:-1]) if each not in named]
        remark = format_site(site) + f" (from {', '.join(dict.fromkeys(callers))})" * bool(callers)
        return beside(text, remark + f"  {printable(header)}" * bool(header))


def _scalar(value: Scalar, varies: bool) -> str:
    text = format_scalar(value)
    return f"({text}, ...)" if varies and not isinstance(value, Column) else text
