"""A kernel's loops written out on vectors, with the loads that neighbouring cells share made once.

Compilers vectorise such loops themselves, but load every point of a stencil for every cell. A light
kernel is bound by those loads, so they are saved in two ways. Two rows are visited side by side,
and load once what both need. And where a row is read at three or more offsets, a `Line` of
lanes.hpp loads one vector at each step, and shuffles the others out of the last two:

               u[0,2]                  The star of two rows, for one vector of cells:
    u[-1,1]    u[0,1]    u[1,1]   ◄─ one line
    u[-1,0]    u[0,0]    u[1,0]   ◄─ one line      4 loads in place of 10
               u[0,-1]
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from graphdh.codegen.cpp.cells import CellPrinter, Code, c_type, counter_name, parameter_name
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
_OPERATORS = (ex.Operator.ADD, ex.Operator.SUBTRACT, ex.Operator.MULTIPLY, ex.Operator.DIVIDE)


class _Element(NamedTuple):
    """One value of a field. Its spatial indices count from the visited cell."""

    field: str
    at: tuple[int, ...]

    def moved(self, axis: int, by: int) -> _Element:
        return self._replace(at=(*self.at[:axis], self.at[axis] + by, *self.at[axis + 1 :]))


def vector_code(stage: Stage, source: Source, strides: Strides) -> str | None:
    """A function that can stand in for the kernel's loops in this stage, if there is one."""
    op = stage.op
    if source.code is not None or not (stage.grid and isinstance(op, Launch) and op.space):
        return None
    body, axes = op.kernel.body, stage.grid.axes
    if not body or len(axes) > MAX_AXES or any(span.step != 1 for span in op.space):
        return None
    kind = _arithmetic_type(body)
    if kind is None:
        return None
    buffers = {argument.field: argument.effect.buffer for argument in op.arguments}
    for buffer in (buffers[each.argument] for each in source.parameters if each.role is Role.DATA):
        if len(buffer.shape) != len(axes):
            return None
        if strides.get(buffer, buffer.strides)[axes[-1]] != buffer.itemsize:
            return None
    return _Nest(stage, source, kind, buffers, padded=bool(strides)).function()


def _arithmetic_type(body: Body) -> ex.Type | None:
    """The one floating-point type of a body that means the same for vectors as for one cell.

    Such a body only adds, subtracts, multiplies and divides values at fixed offsets.
    """
    types, left = set(), list[st.Part](body.essential)
    while left:
        match part := left.pop():
            case ex.Binary(kind, operator) if operator in _OPERATORS:
                types.add(kind)
            case ex.Load(kind) if _element(body, part):
                types.add(kind)
                continue  # Its index is no value of a lane.
            case ex.Local(kind) | ex.Scalar(kind) | ex.Unary(kind, ex.UnaryOperator.NEGATE):
                types.add(kind)
            case ex.Constant(kind, value) if math.isfinite(value):
                types.add(kind)
            case st.Declare() | st.Store():
                pass
            case _:
                return None
        left += part.children
    return types.pop() if types in ({ex.Type.FLOAT32}, {ex.Type.FLOAT64}) else None


def _element(body: Body, place: ex.Place) -> _Element | None:
    """None unless the place is at a fixed offset from the visited cell."""
    dimensions = len(body.position)
    offsets = [*map(ex.offset_from, body.position, place.index), *place.index[dimensions:]]
    fixed = tuple(int(each.value) for each in offsets if isinstance(each, ex.Constant))
    return _Element(place.field, fixed) if dimensions <= len(fixed) == len(offsets) else None


def _elements(body: Body, expressions: Iterable[ex.Expression]) -> list[_Element]:
    """Those that the expressions mention, each once, in order."""
    loads = (part for part in st.parts(expressions) if isinstance(part, ex.Load))
    return list(dict.fromkeys(element for load in loads if (element := _element(body, load))))


def _address(element: _Element, counters: list[str]) -> str:
    cell = (
        counter + (f" {'-' if by < 0 else '+'} {abs(by)}" if by else "")
        for counter, by in zip(counters, element.at, strict=False)
    )
    indices = ", ".join([*cell, *map(str, element.at[len(counters) :])])
    return f"_at{parameter_name(Role.DATA, element.field)}({indices})"


class _RowPrinter(CellPrinter):
    """Prints the body for a vector of cells, `row` rows further along the axis `slow`."""

    def __init__(
        self, body: Body, source: Source, slow: int, row: int, loaded: Mapping[_Element, str]
    ) -> None:
        super().__init__(body, source.parameters)
        self._slow, self._row, self._loaded = slow, row, loaded
        self._counters = [counter_name(axis) for axis in range(len(body.position))]

    def declaration(self, declare: st.Declare) -> str:
        return f"const auto {self.code(declare.local).text} = {self.code(declare.value).text};"

    def store(self, target: ex.Load | ex.Member, value: str) -> str:
        return f"_lanes.store({_address(self._in_row(target), self._counters)}, {value});"

    def load(self, load: ex.Load) -> Code:
        element = self._in_row(load)
        return Code(
            self._loaded.get(element) or f"_lanes.load({_address(element, self._counters)})"
        )

    def _in_row(self, place: ex.Place) -> _Element:
        element = _element(self.body, place)
        assert element
        return element.moved(self._slow, self._row)


class _Nest:
    def __init__(
        self, stage: Stage, source: Source, kind: ex.Type, buffers: dict[str, Buffer], padded: bool
    ) -> None:
        op = stage.op
        assert stage.grid and isinstance(op, Launch) and op.space and op.kernel.body
        self._body = body = op.kernel.body
        self._source, self._type, self._axes = source, kind, stage.grid.axes
        self._slow, self._fast = self._axes[0], self._axes[-1]
        self._counters = [counter_name(axis) for axis in range(len(self._axes))]
        self._light = (op.kernel.operations or 0) <= _MOST_OPERATIONS
        unread = {field for field, buffer in buffers.items() if buffer in stage.unread}
        if unread:
            unread -= {element.field for element in self._read_by(body.essential)}
        self._statements = (unread and st.needed(body.essential, unread)) or body.essential
        stores = (each.target for each in self._statements if isinstance(each, st.Store))
        self._stored, self._read = _elements(body, stores), self._read_by(self._statements)
        written = {buffers[element.field] for element in self._stored}
        self._constant = [each for each in self._read if buffers[each.field] not in written]
        """The reads that no store can change, so that they may be made early."""
        shortest = _WORTH_ALIGNING if self._light else _WORTH_ALIGNING // 2
        self._aligns = not padded and len(op.space[self._fast]) >= shortest

    def function(self) -> str:
        printer = CellPrinter(self._body, self._source.parameters)
        return printer.function(self._source.function, [*self._accessors(), *self._outer_loops()])

    def _read_by(self, statements: Iterable[st.Statement]) -> list[_Element]:
        values = (each.value for each in statements if isinstance(each, st.Declare | st.Store))
        return _elements(self._body, values)

    def _accessors(self) -> Iterator[str]:
        """For each field, a function from an index to an address."""
        for field, dimensions in {
            each.field: len(each.at) for each in self._read + self._stored
        }.items():
            own = (
                p for p in self._source.parameters if p.role is Role.STRIDE and p.argument == field
            )
            data = parameter_name(Role.DATA, field)
            terms = [data, *(f"_{p.axis} * {parameter_name(p.role, field, p.axis)}" for p in own)]
            indices = ", ".join(f"int64_t _{axis}" for axis in range(dimensions))
            opening = f"const auto _at{data} = [=]({indices})"
            yield from block(opening, [f"return {' + '.join(terms)};"], ";")

    def _outer_loops(self) -> Iterator[str]:
        if len(self._axes) == 1:
            yield from self._rows(1)
            return
        counter, stop = self._counters[self._slow], f"_stop_{self._slow}"
        yield f"int64_t {counter} = _start_{self._slow};"
        if self._light and 0 < len(self._shared(2)) <= _MOST_SHARED:
            yield from block(f"for (; {counter} + 1 < {stop}; {counter} += 2)", self._slabs(2))
        yield from block(f"for (; {counter} < {stop}; ++{counter})", self._slabs(1))

    def _slabs(self, count: int) -> Iterable[str]:
        if len(self._axes) == 2:
            return self._rows(count)
        axis, counter = self._axes[1], self._counters[self._axes[1]]
        loop = f"for (int64_t {counter} = _start_{axis}; {counter} < _stop_{axis}; ++{counter})"
        return block(loop, self._rows(count))

    def _rows(self, count: int) -> Iterator[str]:
        """Visits `count` rows side by side, which are neighbours along the slowest axis."""
        counter, before, lines = self._counters[self._fast], [], []
        early = {e: f"_lanes.load({_address(e, self._counters)})" for e in self._shared(count)}
        for number, line in enumerate(self._lines(count)):
            low, name = line[0].at[self._fast], f"_line{number}"
            kind = f"graphdh::Line<decltype(_lanes), {line[-1].at[self._fast] - low}>"
            before.append(f"{kind} {name}({_address(line[0], self._counters)});")
            lines.append(f"{name}.advance();")
            early |= {e: f"{name}.template at<{e.at[self._fast] - low}>()" for e in line}
        names = {element: f"_read{number}" for number, element in enumerate(early)}
        lines += [f"const auto {names[element]} = {value};" for element, value in early.items()]
        for row in range(count):
            printer = _RowPrinter(self._body, self._source, self._slow, row, names)
            cell = printer.statements(self._statements)
            lines += block("", cell) if count > 1 else cell
        return block(
            f"{self._along_row()}, [&](auto _lanes, int64_t {counter}, int64_t _end)",
            [*before, *block(f"for (; {counter} < _end; {counter} += _lanes.count)", lines)],
            ");",
        )

    def _along_row(self) -> str:
        element, start = c_type(self._type), f"_start_{self._fast}"
        bounds = f"{start}, _stop_{self._fast}"
        if self._constant != self._read:  # Visiting a cell twice would then change the result.
            return f"graphdh::along_row<{element}>({bounds}"
        at_start = [start if axis == self._fast else c for axis, c in enumerate(self._counters)]
        first = _address(self._stored[0], at_start) if self._aligns else "nullptr"
        return f"graphdh::along_row_overlapping<{element}>({first}, {bounds}"

    def _uses(self, rows: int) -> Counter[_Element]:
        return Counter(
            each.moved(self._slow, row) for row in range(rows) for each in self._constant
        )

    def _shared(self, rows: int) -> list[_Element]:
        return [element for element, uses in self._uses(rows).items() if uses > 1]

    def _lines(self, rows: int) -> list[list[_Element]]:
        """Reads that differ only along the row, in order."""
        lines: dict[object, list[_Element]] = {}
        for each in sorted(self._uses(rows)):
            across = (*each.at[: self._fast], *each.at[self._fast + 1 :])
            lines.setdefault((each.field, across), []).append(each)
        long = [line for line in lines.values() if len(line) > 2]
        return long if self._light and len(long) <= _MOST_LINES else []
