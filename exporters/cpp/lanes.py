"""A kernel's loops written out on vectors, with the loads that neighbouring cells share made once.

Compilers vectorise such loops themselves, but load every point of a stencil for every cell.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Arithmetic, Element, Role, Source
from graphdh.ir.ops import Launch
from graphdh.planning.padding import Strides
from graphdh.planning.stage import Stage

# With more than these, the values no longer fit in 16 registers.
_MOST_SHARED = 8
_MOST_LINES = 6
_MOST_OPERATIONS = 64
_WORTH_ALIGNING = 256
"""The cells in a row of a light kernel. Aligning its stores takes another vector or two."""
_ELEMENT = re.compile(r"@(\d+)")
_NAME = re.compile(r"[^\s()*/+-]+")
_COUNTERS = ("_x", "_y", "_z")


def vector_code(stage: Stage, source: Source, strides: Strides) -> str | None:
    """A function that can stand in for `source.code` in this stage, if there is one."""
    op, arithmetic = stage.op, source.arithmetic
    if not (arithmetic and stage.grid and isinstance(op, Launch) and op.space):
        return None
    buffers = {argument.field: argument.effect.buffer for argument in op.arguments}
    axes = stage.grid.axes
    if len(axes) > len(_COUNTERS) or any(span.step != 1 for span in op.space):
        return None
    for buffer in (buffers[element.field] for element in arithmetic.elements):
        if len(buffer.shape) != len(axes):
            return None
        if strides.get(buffer, buffer.strides)[axes[-1]] != buffer.itemsize:
            return None
    return "\n".join(_Nest(stage, source, buffers, padded=bool(strides)).function())


class _Nest:
    def __init__(
        self, stage: Stage, source: Source, buffers: dict[str, Buffer], padded: bool
    ) -> None:
        op, arithmetic = stage.op, source.arithmetic
        assert arithmetic and stage.grid and isinstance(op, Launch) and op.space
        self._source, self._arithmetic, self._axes = source, arithmetic, stage.grid.axes
        self._slow, self._fast = self._axes[0], self._axes[-1]
        self._light = (op.kernel.operations or 0) <= _MOST_OPERATIONS
        unread = {field for field, buffer in buffers.items() if buffer in stage.unread}
        unread -= {each.field for each in self._elements(v for _, v in arithmetic.assignments)}
        self._assignments = _without(arithmetic, unread) or arithmetic.assignments
        targets, values = zip(*self._assignments, strict=True)
        self._stored = self._elements(targets)
        written = {buffers[element.field] for element in self._stored}
        read = self._elements(values)
        self._constant = [element for element in read if buffers[element.field] not in written]
        """The reads that no store can change, so that they may be made early."""
        self._repeatable = self._constant == read
        """Whether visiting a cell twice changes nothing."""
        shortest = _WORTH_ALIGNING if self._light else _WORTH_ALIGNING // 2
        self._aligns = not padded and len(op.space[self._fast]) >= shortest

    def function(self) -> Iterator[str]:
        declared = ",\n".join(f"   {p.ctype} {p.name}" for p in self._source.parameters)
        yield f"void {self._source.function}(\n{declared})\n{{"
        yield from _indented(self._accessors())
        if len(self._axes) == 1:
            yield from _indented(self._rows(1))
        else:
            counter, stop = _COUNTERS[self._slow], f"_stop_{self._slow}"
            yield f"   int64_t {counter} = _start_{self._slow};"
            if self._light and 0 < len(self._shared(2)) <= _MOST_SHARED:
                pairs = f"for (; {counter} + 1 < {stop}; {counter} += 2)"
                yield from _indented(_block(pairs, self._slabs(2)))
            yield from _indented(_block(f"for (; {counter} < {stop}; ++{counter})", self._slabs(1)))
        yield "}"

    def _accessors(self) -> Iterator[str]:
        """For each field, a function from an index to an address."""
        used = self._elements(text for assignment in self._assignments for text in assignment)
        for field, rank in {each.field: len(each.index) for each in used}.items():
            own = [p for p in self._source.parameters if p.argument == field]
            terms = [p.name for p in own if p.role is Role.DATA]
            terms += [
                f"_{p.axis} * {p.name}" for p in own if p.role is Role.STRIDE and p.axis < rank
            ]
            indices = ", ".join(f"int64_t _{axis}" for axis in range(rank))
            yield from _block(
                f"const auto _at_{field} = [=]({indices})", [f"return {' + '.join(terms)};"], ";"
            )

    def _slabs(self, count: int) -> Iterable[str]:
        if len(self._axes) == 2:
            return self._rows(count)
        axis, counter = self._axes[1], _COUNTERS[self._axes[1]]
        loop = f"for (int64_t {counter} = _start_{axis}; {counter} < _stop_{axis}; ++{counter})"
        return _block(loop, self._rows(count))

    def _rows(self, count: int) -> Iterator[str]:
        """Visits `count` rows side by side, which are neighbours along the slowest axis."""
        counter, before, body = _COUNTERS[self._fast], [], []
        early: dict[Element, str] = {}
        for number, line in enumerate(self._lines(count)):
            low, name = line[0].index[self._fast], f"_line{number}"
            kind = f"graphdh::Line<decltype(_lanes), {line[-1].index[self._fast] - low}>"
            before.append(f"{kind} {name}({self._address(line[0])});")
            body.append(f"{name}.advance();")
            early |= {e: f"{name}.template at<{e.index[self._fast] - low}>()" for e in line}
        early = {e: self._load(e) for e in self._shared(count)} | early
        names = {element: f"_read{number}" for number, element in enumerate(early)}
        body += [f"const auto {names[element]} = {value};" for element, value in early.items()]
        for row in range(count):
            body += _block("", self._cell(row, names)) if count > 1 else self._cell(row, names)
        return _block(
            f"{self._along_row()}, [&](auto _lanes, int64_t {counter}, int64_t _end)",
            [*before, *_block(f"for (; {counter} < _end; {counter} += _lanes.count)", body)],
            ");",
        )

    def _along_row(self) -> str:
        ctype, start = self._arithmetic.ctype, f"_start_{self._fast}"
        bounds = f"{start}, _stop_{self._fast}"
        if not self._repeatable:
            return f"graphdh::along_row<{ctype}>({bounds}"
        first = self._address(self._stored[0], start) if self._aligns else "nullptr"
        return f"graphdh::along_row_overlapping<{ctype}>({first}, {bounds}"

    def _cell(self, row: int, names: dict[Element, str]) -> Iterator[str]:
        def read(match: re.Match[str]) -> str:
            element = self._moved(self._arithmetic.elements[int(match[1])], row)
            return names.get(element) or self._load(element)

        for target, value in self._assignments:
            value = _ELEMENT.sub(read, value)
            if stored := self._elements([target]):
                yield f"_lanes.store({self._address(self._moved(stored[0], row))}, {value});"
            else:
                yield f"const auto {target} = {value};"

    def _uses(self, rows: int) -> Counter[Element]:
        return Counter(self._moved(each, row) for row in range(rows) for each in self._constant)

    def _shared(self, rows: int) -> list[Element]:
        return [element for element, uses in self._uses(rows).items() if uses > 1]

    def _lines(self, rows: int) -> list[list[Element]]:
        """Reads that differ only along the row, in order."""
        lines: dict[object, list[Element]] = {}
        for each in sorted(self._uses(rows), key=lambda each: (each.field, each.index)):
            across = (*each.index[: self._fast], *each.index[self._fast + 1 :])
            lines.setdefault((each.field, across), []).append(each)
        long = [line for line in lines.values() if len(line) > 2]
        return long if self._light and len(long) <= _MOST_LINES else []

    def _elements(self, texts: Iterable[str]) -> list[Element]:
        numbers = dict.fromkeys(int(n) for text in texts for n in _ELEMENT.findall(text))
        return [self._arithmetic.elements[number] for number in numbers]

    def _moved(self, element: Element, rows: int) -> Element:
        index = (at + rows * (axis == self._slow) for axis, at in enumerate(element.index))
        return replace(element, index=tuple(index))

    def _load(self, element: Element) -> str:
        return f"_lanes.load({self._address(element)})"

    def _address(self, element: Element, in_row: str = "") -> str:
        rank, counters = len(self._axes), list(_COUNTERS)
        counters[self._fast] = in_row or counters[self._fast]
        cell = (
            counter + (f" {'-' if by < 0 else '+'} {abs(by)}" if by else "")
            for counter, by in zip(counters[:rank], element.index, strict=False)
        )
        return f"_at_{element.field}({', '.join([*cell, *map(str, element.index[rank:])])})"


def _without(arithmetic: Arithmetic, fields: set[str]) -> list[tuple[str, str]]:
    """The assignments that matter to other fields than these."""
    kept, needed = [], set[str]()
    for target, value in reversed(arithmetic.assignments):
        stored = _ELEMENT.fullmatch(target)
        if arithmetic.elements[int(stored[1])].field not in fields if stored else target in needed:
            kept.append((target, value))
            needed.update(_NAME.findall(value))
    return kept[::-1]


def _block(opening: str, lines: Iterable[str], closing: str = "") -> Iterator[str]:
    yield f"{opening} {{".lstrip()
    yield from _indented(lines)
    yield "}" + closing


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return ("   " + line for line in lines)
