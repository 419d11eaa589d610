"""A kernel's loops written out on vectors, with the loads that neighbouring cells share made once.

Compilers vectorise simple loops themselves, but load every point of a stencil for every cell. A
light kernel is bound by those loads, so they are saved in two ways. Two rows are visited side by
side, and load once what both need. And where a row is read at three or more offsets, a `Line` of
lanes.hpp loads one vector at each step, and shuffles the others out of the last two:

               u[0,2]                  The star of two rows, for one vector of cells:
    u[-1,1]    u[0,1]    u[1,1]   ◄─ one line
    u[-1,0]    u[0,0]    u[1,0]   ◄─ one line      4 loads in place of 10
               u[0,-1]

Costly functions are shared too (shared_values.py). The kernel then goes block by block, and first
fills its tables for the block.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphdh.codegen.cpp.cells import (
    CellPrinter,
    c_type,
    combiner,
    counter_name,
    neutral,
    parameter_name,
    total_name,
)
from graphdh.codegen.cpp.elements import Element, accessor
from graphdh.codegen.cpp.lane_use import LaneUse
from graphdh.codegen.cpp.lanes import LanePrinter, Row
from graphdh.codegen.cpp.shared_values import SharedValue, share_values, with_calls_named
from graphdh.codegen.cpp.text import block
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.tree import Body
from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Role, Source
from graphdh.ir.ops import Launch
from graphdh.planning.padding import Strides
from graphdh.planning.stage import MAX_AXES, Stage

# With more than these, the values no longer fit in 16 registers.
_MOST_SHARED = 8
_MOST_LINES = 6
_MOST_OPERATIONS = 64
_WORTH_ALIGNING = 256
"""The cells in a row of a light kernel. Aligning its stores takes another vector or two."""
_WORTH_GATHERING = 2
"""The operations for each value that is loaded or stored lane by lane."""
_BLOCKS = {1: (1024,), 2: (8, 128), 3: (4, 8, 64)}
"""The cells for which tables of shared values are filled at a time, the slowest axis first."""


class _Sweep(NamedTuple):
    """All that a kernel's code depends on. The calls before and after a swap have it in common."""

    body: Body
    source: Source
    axes: tuple[int, ...]
    """The slowest first."""
    counters: tuple[range, ...]
    operations: int
    constant: frozenset[str]
    """The fields that no store can change."""
    scattered: frozenset[str]
    """The fields whose rows are not contiguous."""
    padded: bool


def vector_code(stage: Stage, source: Source, strides: Strides) -> str | None:
    """A function that can stand in for the kernel's loops in this stage, if there is one."""
    op = stage.op
    if source.code is not None or not (stage.grid and isinstance(op, Launch) and op.space):
        return None
    body, axes, operations = op.kernel.body, stage.grid.axes, op.kernel.operations or 0
    if not body or len(axes) > MAX_AXES or op.space[axes[-1]].step != 1:
        return None
    buffers = {argument.field: argument.effect.buffer for argument in op.arguments}
    unread = frozenset(field for field, buffer in buffers.items() if buffer in stage.unread)
    use = _lane_use(body, unread, axes[-1])
    elements = [*use.loaded, *use.stored]
    used = {element.field: buffers[element.field] for element in elements}
    if not use.is_possible or any(len(buffer.shape) != len(axes) for buffer in used.values()):
        return None
    if use.has_conditions and not _stay_within(op, elements):
        return None
    scattered = frozenset(
        f for f, buffer in used.items() if _stride(buffer, strides, axes[-1]) != 1
    )
    if _WORTH_GATHERING * sum(each.field in scattered for each in elements) > operations:
        return None
    written = {buffers[element.field] for element in use.stored}
    constant = frozenset(field for field, buffer in buffers.items() if buffer not in written)
    sweep = _Sweep(body, source, axes, op.counters, operations, constant, scattered, bool(strides))
    return _function(sweep, use)


@lru_cache(maxsize=256)
def _lane_use(body: Body, unread: frozenset[str], fast: int) -> LaneUse:
    if unread:  # A visit may read what it has just stored.
        stores = (each for each in st.nested(body.essential) if isinstance(each, st.Store))
        targets = {id(store.target) for store in stores}
        places = (part for part in st.parts(body.essential) if isinstance(part, ex.Place))
        unread -= {place.field for place in places if id(place) not in targets}
    return LaneUse(body, (unread and st.needed(body.essential, unread)) or body.essential, fast)


@lru_cache(maxsize=256)
def _function(sweep: _Sweep, use: LaneUse) -> str:
    printer = CellPrinter(sweep.body, sweep.source.parameters)
    accessors = _accessors(sweep.source, [*use.loaded, *use.stored])
    lines = [*accessors, *printer.with_totals(_loops(sweep, use))]
    return printer.function(sweep.source.function, lines)


def _stride(buffer: Buffer, strides: Strides, axis: int) -> float:
    return strides.get(buffer, buffer.strides)[axis] / buffer.itemsize


def _stay_within(op: Launch, elements: Iterable[Element]) -> bool:
    """Whether they lie in their arrays for every visited cell, whatever conditions guard them."""
    arguments = {argument.field: argument for argument in op.arguments}
    for field, at in elements:
        buffer, first = arguments[field].effect.buffer, arguments[field].first_cell
        for axis, (by, length) in enumerate(zip(at, (*buffer.shape, *buffer.value_shape, 1))):  # noqa: B905
            cells = op.counters[axis] if axis < len(op.counters) else range(1)
            start = by + sum(first[axis : axis + 1])
            if cells and not 0 <= start + cells[0] <= start + cells[-1] < length:
                return False
    return True


def _accessors(source: Source, elements: Iterable[Element]) -> Iterator[str]:
    for field, dimensions in {each.field: len(each.at) for each in elements}.items():
        own = (p for p in source.parameters if p.role is Role.STRIDE and p.argument == field)
        terms = (f"_{p.axis} * {parameter_name(p.role, field, p.axis)}" for p in own)
        yield from _accessor(field, dimensions, [parameter_name(Role.DATA, field), *terms])


def _accessor(field: str, dimensions: int, terms: Iterable[str]) -> Iterator[str]:
    indices = ", ".join(f"[[maybe_unused]] int64_t _{axis}" for axis in range(dimensions))
    opening = f"const auto {accessor(field)} = [=]({indices})"
    return block(opening, [f"return {' + '.join(terms)};"], ";")


def _loops(sweep: _Sweep, use: LaneUse) -> Iterable[str]:
    if not use.calls_functions:
        return _Nest(sweep, use).loops()
    tables, statements = list[SharedValue](), use.statements
    if all(span.step == 1 for span in sweep.counters):
        tables, statements = share_values(sweep.body, statements, sweep.constant)
    if not tables:
        return _loops_of(sweep, statements)
    sizes = dict(zip(sweep.axes, _BLOCKS[len(sweep.axes)], strict=True))
    names = frozenset(table.store.target.field for table in tables)
    sweep = sweep._replace(constant=sweep.constant | names, padded=True)
    lines = [line for table in tables for line in _filling(sweep, table, sizes)]
    lines += _within_block([range(1)] * len(sizes), _loops_of(sweep, statements))
    for axis, size in reversed(sizes.items()):
        first = f"_first_{axis}"
        loop = f"for (int64_t {first} = _start_{axis}; {first} < _stop_{axis}; {first} += {size})"
        end = f"const int64_t _end_{axis} = graphdh::least({first} + {size}, _stop_{axis});"
        lines = list(block(loop, [end, *lines]))
    return lines


def _loops_of(sweep: _Sweep, statements: Sequence[st.Statement]) -> Iterable[str]:
    named = with_calls_named(statements, sweep.constant)
    return _Nest(sweep, LaneUse(sweep.body, named, sweep.axes[-1])).loops()


def _filling(sweep: _Sweep, table: SharedValue, sizes: Mapping[int, int]) -> Iterator[str]:
    """Declares a table for the block, and fills it."""
    target, lengths = table.store.target, [n + len(table.reach[a]) - 1 for a, n in sizes.items()]
    data, element = parameter_name(Role.DATA, target.field), c_type(target.type)
    yield f"{element} _room{data}[{math.prod(lengths)}], *const {data} = _room{data};"
    terms = (
        f"(_{axis} - _first_{axis} + {-table.reach[axis].start}) * {math.prod(lengths[at + 1 :])}"
        for at, axis in enumerate(sizes)
    )
    yield from _accessor(target.field, len(sizes), [data, *terms])
    yield from _within_block(table.reach, _loops_of(sweep, [table.store]))


def _within_block(reach: Sequence[range], loops: Iterable[str]) -> Iterator[str]:
    bounds = (
        f"const int64_t _start_{axis} = _first_{axis}{_plus(by[0])}, "
        f"_stop_{axis} = _end_{axis}{_plus(by[-1])};"
        for axis, by in enumerate(reach)
    )
    return block("", [*bounds, *loops])


def _plus(number: int) -> str:
    return f" {'-' if number < 0 else '+'} {abs(number)}" if number else ""


class _Nest:
    """Runs statements for the cells from `_start_0`, ... to `_stop_0`, ..."""

    def __init__(self, sweep: _Sweep, use: LaneUse) -> None:
        self._sweep, self._use, self._axes = sweep, use, sweep.axes
        self._slow, self._fast = self._axes[0], self._axes[-1]
        self._counters = [counter_name(axis) for axis in range(len(self._axes))]
        self._light = sweep.operations <= _MOST_OPERATIONS and not use.calls_functions
        self._early = {
            element: kind
            for element, kind in use.loaded.items()
            if kind.is_float and element.field in sweep.constant - sweep.scattered
        }
        """The reads that may be shared, and so be made before any store."""
        read = {element.field for element in use.loaded} | use.other_reads
        self._may_repeat = not use.reductions and read <= sweep.constant
        """Whether visiting a cell twice does no harm."""

    def loops(self) -> Iterator[str]:
        if len(self._axes) == 1:
            yield from self._rows(1)
            return
        counter, stop = self._counters[self._slow], f"_stop_{self._slow}"
        yield f"int64_t {counter} = _start_{self._slow};"
        are_neighbours = self._sweep.counters[self._slow].step == 1
        shared = len(self._shared(2))
        if (
            self._light
            and are_neighbours
            and (shared or self._use.reductions)
            and shared <= _MOST_SHARED
        ):
            yield from block(f"for (; {counter} + 1 < {stop}; {counter} += 2)", self._slabs(2))
        loop = f"for (; {counter} < {stop}; {counter} += _step_{self._slow})"
        yield from block(loop, self._slabs(1))

    def _slabs(self, count: int) -> Iterable[str]:
        if len(self._axes) == 2:
            return self._rows(count)
        axis, counter = self._axes[1], self._counters[self._axes[1]]
        bounds = f"{counter} = _start_{axis}; {counter} < _stop_{axis}; {counter} += _step_{axis}"
        return block(f"for (int64_t {bounds})", self._rows(count))

    def _rows(self, count: int) -> Iterator[str]:
        """Visits `count` rows side by side, which are neighbours along the slowest axis."""
        sweep, counter = self._sweep, self._counters[self._fast]
        before, lines, after = [], [], []
        early = {e: f"_lanes.load({e.address(self._counters)})" for e in self._shared(count)}
        for number, line in enumerate(self._lines(count)):
            low, name = line[0].at[self._fast], f"_line{number}"
            element = c_type(next(t for e, t in self._early.items() if e.field == line[0].field))
            kind = f"graphdh::Line<decltype(_lanes), {element}, {line[-1].at[self._fast] - low}>"
            before.append(f"{kind} {name}({line[0].address(self._counters)});")
            lines.append(f"{name}.advance();")
            early |= {e: f"{name}.template at<{e.at[self._fast] - low}>()" for e in line}
        names = {element: f"_read{number}" for number, element in enumerate(early)}
        lines += [f"const auto {names[element]} = {value};" for element, value in early.items()]
        for number in range(count):
            row = Row(self._slow, number, names, sweep.scattered)
            printer = LanePrinter(sweep.body, sweep.source.parameters, self._use, row)
            cell = printer.statements(self._use.statements)
            lines += block("", cell) if count > 1 else cell
            for reduce in self._use.reductions.values():
                of, how = sweep.body.array(reduce.result).type, combiner(reduce.operation)
                own, total = printer.partial_total(reduce), total_name(reduce.result)
                start = f"_lanes.template as<{c_type(of)}>({neutral(reduce, of)})"
                before.append(f"auto {own} = {start};")
                after.append(f"{total} = _lanes.template reduced<{how}>({total}, {own});")
        loop = block(f"for (; {counter} < _end; {counter} += _lanes.count)", lines)
        opening = f"{self._along_row()}, [&](auto _lanes, int64_t {counter}, int64_t _end)"
        return block(opening, [*before, *loop, *after], ");")

    def _along_row(self) -> str:
        widest, start = self._use.widest, f"_start_{self._fast}"
        bounds = f"{start}, _stop_{self._fast}"
        if not (self._may_repeat and self._use.stored):
            return f"graphdh::along_row<{widest}>({bounds}"
        target, kind = next(iter(self._use.stored.items()))
        shortest = _WORTH_ALIGNING if self._light else _WORTH_ALIGNING // 2
        is_long = not self._sweep.padded and len(self._sweep.counters[self._fast]) >= shortest
        fills_vectors = (
            np.dtype(kind).itemsize == widest and target.field not in self._sweep.scattered
        )
        at_start = [start if axis == self._fast else c for axis, c in enumerate(self._counters)]
        first = target.address(at_start) if is_long and fills_vectors else "nullptr"
        return f"graphdh::along_row_overlapping<{widest}>({first}, {bounds}"

    def _uses(self, rows: int) -> Counter[Element]:
        return Counter(each.moved(self._slow, row) for row in range(rows) for each in self._early)

    def _shared(self, rows: int) -> list[Element]:
        return [element for element, uses in self._uses(rows).items() if uses > 1]

    def _lines(self, rows: int) -> list[list[Element]]:
        """Reads that differ only along the row, in order."""
        lines: dict[object, list[Element]] = {}
        for each in sorted(self._uses(rows)):
            across = (*each.at[: self._fast], *each.at[self._fast + 1 :])
            lines.setdefault((each.field, across), []).append(each)
        long = [line for line in lines.values() if len(line) > 2]
        return long if self._light and len(long) <= _MOST_LINES else []
