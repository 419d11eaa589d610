"""The loops round a body on vectors, which make once the loads that neighbouring cells share.

Compilers vectorise simple loops themselves, but load every point of a stencil for every cell. A
light kernel is bound by those loads, so they are saved in two ways. Two rows are visited side by
side, and load once what both need. And where a row is read at three or more offsets, a `Line` of
lanes.hpp loads one vector at each step, and shuffles the others out of the last two:

               u[0,2]                  The star of two rows, for one vector of cells:
    u[-1,1]    u[0,1]    u[1,1]   ◄─ one line
    u[-1,0]    u[0,0]    u[1,0]   ◄─ one line      4 loads in place of 10
               u[0,-1]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphdh.codegen.cpp.cells import c_type, combiner, counter_name, neutral, total_name
from graphdh.codegen.cpp.elements import Element
from graphdh.codegen.cpp.lane_use import LaneUse
from graphdh.codegen.cpp.lanes import LanePrinter, Row
from graphdh.codegen.cpp.text import block
from graphdh.ir.body.tree import Body
from graphdh.ir.kernel import Source

# With more than these, the values no longer fit in 16 registers.
_MOST_SHARED = 8
_MOST_LINES = 6
_MOST_OPERATIONS = 64
_WORTH_ALIGNING = 256
"""The cells in a row of a light kernel. Aligning its stores takes another vector or two."""


class Sweep(NamedTuple):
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
    """Whether rows start on a cache line anyway."""


class Nest:
    """Runs statements for the cells from `_start_0`, ... to `_stop_0`, ..."""

    def __init__(self, sweep: Sweep, use: LaneUse) -> None:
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
        # Two rows also gather a reduction in two chains, which hides the latency of one.
        gains = (shared or self._use.reductions) and shared <= _MOST_SHARED
        if self._light and are_neighbours and gains:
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
