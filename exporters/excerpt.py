"""The part of a program's outline that a figure shows, and the words for its boxes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property

from graphdh.exporters.figure import Figure
from graphdh.exporters.naming import by_name, with_arguments_kept
from graphdh.ir.buffer import Operand, Origin
from graphdh.ir.dataflow.attributes import Description, describe, kind_and_verb
from graphdh.ir.labels import ArrayLabels
from graphdh.ir.ops import Launch, Op, Site
from graphdh.ir.printer import format_site
from graphdh.ir.program import Program
from graphdh.ir.renaming import renamed
from graphdh.ir.structure import Box, BoxKind, Entry, Item, Outline, entries_in
from graphdh.ir.structure.likeness import is_bookkeeping
from graphdh.ir.words import counted


class Excerpt:
    def __init__(self, program: Program, figure: Figure) -> None:
        program = with_arguments_kept(by_name(program))
        self.figure, self.outline, self.labels = figure, Outline(program), ArrayLabels(program)
        self.ops = self.outline.ops
        self.hidden: set[int] = set()
        """The positions of the ops that a pattern leaves out."""
        self.unmatched = dict.fromkeys(figure.hide)
        """The patterns that fit nothing."""
        self._wheres: dict[Item, str] = {}
        self.hides_bookkeeping = self.is_hidden("bookkeeping") or figure.view == "step"
        self.step = self._step() if figure.view == "step" else None
        """The loop that is shown alone, if one is."""
        items: list[Item] = [self.step] if self.step else self.outline.items
        self.items = list(self._without_hidden(items)) if figure.hide else items

    def notes(self) -> Iterator[str]:
        """What a reader must know of what is left out."""
        if self.figure.view == "step" and not self.step:
            yield "No loop calls a kernel, so this is the whole run."
        if matched := [each for each in self.figure.hide if each not in self.unmatched]:
            yield f"Not shown: {', '.join(dict.fromkeys(matched))}"

    def is_hidden(self, *names: str) -> bool:
        fitting = [p for p in self.figure.hide if any(fnmatchcase(name, p) for name in names)]
        for pattern in fitting:
            self.unmatched.pop(pattern, None)
        return bool(fitting)

    @cached_property
    def described(self) -> list[Description]:
        return list(map(describe, self.ops))

    def where(self, item: Item) -> str:
        """The handlings of its arrays, if their names do not tell."""
        if item not in self._wheres:
            self._wheres[item] = self.where_of(op for e in entries_in([item]) for op in e.ops)
        return self._wheres[item]

    def where_of(self, ops: Iterable[int]) -> str:
        if not self.labels.any_shared:
            return ""
        return self.labels.where(each for index in ops for each in arrays_of(self.ops[index]))

    def _without_hidden(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Entry):
                if [index for index in item.ops if self._hides(self.ops[index])]:
                    self.hidden.update(item.ops)
                else:
                    yield item
            elif (inside := list(self._without_hidden(item.items))) or (
                item.kind is BoxKind.RECURSION and not self.is_hidden(*_spellings(item.text))
            ):
                yield replace(item, items=inside)

    def _hides(self, op: Op) -> bool:
        """A pattern may fit its kind, its title, a function that led to it, or all its arrays."""
        kind, verb = kind_and_verb(op)
        arrays = list(dict.fromkeys(each.array for each in arrays_of(op)))
        names = [kind, verb, *(f"{verb} {array}" for array in arrays if len(arrays) == 1)]
        names += ["transfer"] * (kind in ("upload", "download"))
        names += ["script"] * op.external + ["bookkeeping"] * is_bookkeeping(op)
        for site in op.site.chain() if op.site else ():
            names += _spellings(site.function) if site.function else ()
        by_array = [self.is_hidden(array) for array in arrays]
        return self.is_hidden(*names) or (bool(arrays) and all(by_array))

    def _step(self) -> Box | None:
        """The busiest loop, unless it only repeats or varies a loop inside it."""
        step, items = None, self.outline.items
        while loops := [each for each in _outermost_loops(items) if self._has_kernel(each)]:
            step = max(loops, key=lambda each: self.outline.work(each.items))
            items = step.items if step.noun != "step" else []
        return step

    def _has_kernel(self, box: Box) -> bool:
        return any(isinstance(self.ops[each.ops[0]], Launch) for each in entries_in(box.items))


def unmatched_patterns(program: Program, figure: Figure) -> list[str]:
    """Those of the figure that fit nothing in the whole run, and so are likely to be mistyped."""
    return list(Excerpt(program, replace(figure, view="run")).unmatched) if figure.hide else []


def arrays_of(op: Op) -> list[Operand]:
    """All that it touches or renames, but for index lists."""
    operands = (*(effect.operand for effect in op.effects), *renamed(op))
    return [each for each in operands if getattr(each, "origin", None) is not Origin.INDEX_LIST]


def iterations_of(loop: Box) -> str:
    """Such as "500", "5 to 11" or "1,000 in all"."""
    counts = " to ".join(f"{n:,}" for n in dict.fromkeys(loop.counts))
    return counts + " or more" * loop.at_least + " in all" * loop.in_all


def calls_of(function: Box) -> str:
    """Such as "40 calls, 5 levels deep"."""
    calls = counted(function.counts[0], "call") + " or more" * function.at_least
    return calls + f", {function.levels} levels deep" * (function.levels > 1)


def other_counts(calls: list[Box], drawn: Box) -> Iterator[str]:
    """Those of their loops, where they differ from the ones that are drawn."""
    own = [iterations_of(loop) for call in calls for loop in _loops_in(call)]
    if own and own != list(map(iterations_of, _loops_in(drawn))) * len(calls):
        yield f"loop{'s' * (len(set(own)) > 1)} × {', '.join(dict.fromkeys(own))}"


def _loops_in(box: Box) -> Iterator[Box]:
    for item in box.items:
        if isinstance(item, Box):
            yield from (item,) if item.kind is BoxKind.LOOP else ()
            yield from _loops_in(item)


def line_of(site: Site, said: Site | None = None) -> str:
    """Its line. If that is not in the script's own file, the line there that led to it comes first,
    unless the reader has just been told of a line, `said`, in the same file."""
    if site.caller is None:
        return format_site(site)
    chain = site.chain()
    entry = next(each for each in reversed(chain) if each.file == chain[0].file)
    if entry is site or (said and site.file in (said.file, *(s.file for s in said.chain()))):
        return format_site(site)
    return f"{format_site(entry)} → {format_site(site)}"


def _spellings(function: str) -> list[str]:
    return [name + end for name in (function, function.rpartition(".")[2]) for end in ("", "()")]


def _outermost_loops(items: Iterable[Item]) -> Iterator[Box]:
    for item in items:
        if isinstance(item, Box):
            yield from (item,) if item.kind is BoxKind.LOOP else _outermost_loops(item.items)
