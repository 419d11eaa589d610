"""A kernel's body as the C++ that updates a vector of cells, in the terms of lanes.hpp.

What is the same in all lanes is printed as it is for one cell. A branch whose condition varies runs
if any lane takes it, under a mask that its assignments, stores and reductions obey.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from graphdh.codegen.cpp.cells import (
    CellPrinter,
    Code,
    c_type,
    combiner,
    counter_name,
    infix,
    neutral,
    parameter_name,
    total_name,
)
from graphdh.codegen.cpp.elements import Element
from graphdh.codegen.cpp.lane_use import LaneUse
from graphdh.codegen.cpp.text import block
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Function, Operator, Type
from graphdh.ir.body.tree import Body
from graphdh.ir.kernel import Parameter, Role

_MASK_OPERATORS = {Operator.AND: Operator.BIT_AND, Operator.OR: Operator.BIT_OR}
_EXTREMES = {Function.MIN: st.Reduction.MIN, Function.MAX: st.Reduction.MAX}


class Row(NamedTuple):
    """One of the rows that are visited side by side."""

    slow: int
    number: int
    """How much further along the axis `slow` it lies than the first."""
    loaded: Mapping[Element, str]
    """The variables that already hold some elements."""
    scattered: frozenset[str]
    """The fields whose rows are not contiguous."""


class LanePrinter(CellPrinter):
    def __init__(self, body: Body, parameters: Iterable[Parameter], use: LaneUse, row: Row) -> None:
        super().__init__(body, parameters)
        self._use, self._row = use, row
        self._counters = [counter_name(axis) for axis in range(len(body.position))]
        self._masks: list[str] = []
        self._mask_numbers = count()

    def counter(self, axis: int) -> str:
        is_moved = axis == self._row.slow and self._row.number
        return f"({counter_name(axis)} + {self._row.number})" if is_moved else counter_name(axis)

    def partial_total(self, reduce: st.Reduce) -> str:
        """The name of the vector in which this row gathers its values."""
        return f"_row{self._row.number}{total_name(reduce.result)}"

    # Statements

    def declaration(self, declare: st.Declare) -> str:
        local, value = declare.local, declare.value
        if not self._use.varies(local):
            return super().declaration(declare)
        name, const = self.code(local).text, "const " * (local not in self._assigned)
        if const and _promoted(local.type) is local.type:
            return f"const auto {name} = {self.code(value).text};"
        if isinstance(value, ex.Undefined):
            value = ex.Constant(local.type, 0)
        return f"{const}auto {name} = {_as(local.type, self.code(value)).text};"

    def assignment(self, assign: st.Assign) -> str:
        name, kind = self.code(assign.local), assign.local.type
        return f"{name.text} = {self._where_taken(kind, self.code(assign.value), name).text};"

    def store(self, target: ex.Load | ex.Member, value: str) -> str:
        element = self._in_row(target)
        stride = self._stride(element.field)
        more = [stride or "1", *self._masks[-1:]] if stride or self._masks else []
        return f"_lanes.store({', '.join([element.address(self._counters), value, *more])});"

    def reduction(self, reduce: st.Reduce) -> str:
        kind, total = self.body.array(reduce.result).type, self.partial_total(reduce)
        value = self._where_taken(kind, self.code(reduce.value), Code(neutral(reduce, kind)))
        return f"{total} = {combiner(reduce.operation)}::of({total}, {value.text});"

    def branch(self, branch: st.Branch) -> Iterator[str]:
        if not self._use.varies(branch.condition):
            yield from super().branch(branch)
            return
        holds = f"_holds{next(self._mask_numbers)}"
        yield f"const auto {holds} = {self._mask(branch.condition).text};"
        for test, statements in ((holds, branch.then), (f"({holds} == 0)", branch.otherwise)):
            if statements:
                mask = f"_taken{next(self._mask_numbers)}"
                yield f"const auto {mask} = {' & '.join([*self._masks[-1:], test])};"
                self._masks.append(mask)
                yield from block(f"if (_lanes.any({mask}))", self.statements(statements))
                self._masks.pop()

    def _where_taken(self, kind: Type, value: Code, otherwise: Code) -> Code:
        if self._masks:
            return _select(kind, Code(self._masks[-1]), value, otherwise)
        return _as(kind, value)

    # Expressions

    def code(self, node: ex.Expression) -> Code:
        if not self._use.varies(node):
            return super().code(node)
        match node:
            case ex.Binary(_, operator, left, right) if operator in _MASK_OPERATORS:
                return infix(self._mask(left), _MASK_OPERATORS[operator], self._mask(right))
            case ex.Binary(kind, operator, left, right):
                computed = infix(self._operand(left), operator, self._operand(right))
                return Code(f"_lanes.mask({computed.text})") if kind is Type.BOOL else computed
            case ex.Load():
                return self._load(node)
            case ex.Counter(kind):
                return self._ramp(kind, node)
            case ex.Unary(_, ex.UnaryOperator.NOT, operand):
                return Code(f"({self._mask(operand).text} == 0)")
            case ex.Math(kind, function, arguments):
                return self._math(_promoted(kind), function, arguments)
            case ex.Select(kind, condition, then, otherwise):
                sides = self.code(then), self.code(otherwise)
                return _select(_promoted(kind), self._mask(condition), *sides)
            case ex.Cast(kind, operand):
                return self._cast(kind, operand)
            case ex.Random(kind):
                operands = ", ".join(self.code(each).text for each in node.children)
                return Code(f"graphdh::philox<{c_type(kind)}, decltype(_lanes)>({operands})")
        return super().code(node)

    def _operand(self, node: ex.Expression) -> Code:
        """Compilers spread a float over a vector themselves, but are choosy about integers."""
        if self._use.varies(node) or node.type.is_float:
            return self.code(node)
        return _as(_promoted(node.type), self.code(node))

    def _mask(self, condition: ex.Expression) -> Code:
        code = self.code(condition)
        return code if self._use.varies(condition) else Code(f"_lanes.mask({code.text})")

    def _load(self, load: ex.Load) -> Code:
        element = self._in_row(load)
        stride = self._stride(element.field)
        arguments = element.address(self._counters) + (f", {stride}" if stride else "")
        return Code(self._row.loaded.get(element) or f"_lanes.load({arguments})")

    def _ramp(self, kind: Type, index: ex.Expression) -> Code:
        offset = self._use.ramp_offset(index)
        assert offset
        first = self.counter(self._use.fast) + f" + ({self.code(offset).text})" * (
            not ex.is_zero(offset)
        )
        return Code(f"_lanes.template ramp<{c_type(kind)}>({first})")

    def _cast(self, kind: Type, operand: ex.Expression) -> Code:
        if kind is Type.BOOL:
            return Code(f"_lanes.mask(({self.code(operand).text}) != 0)")
        if operand.type is Type.BOOL:
            return _select(kind, self.code(operand), Code("1"), Code("0"))
        if self._use.ramp_offset(operand):
            return _as(kind, self._ramp(kind, operand))
        return _as(kind, self.code(operand))

    def _math(self, kind: Type, function: Function, arguments: tuple[ex.Expression, ...]) -> Code:
        # Only a later argument may stay a scalar, such as an exponent that the compiler can use.
        values = [_as(kind, self.code(arguments[0])), *map(self.code, arguments[1:])]
        if function in _EXTREMES:
            pair = f"{values[0].text}, {_as(kind, values[1]).text}"
            return Code(f"{combiner(_EXTREMES[function])}::of({pair})")
        names = ["_first", "_second"][: len(values)]
        one = self.call(kind, function, [*map(Code, names)])
        taken = ", ".join(f"auto {name}" for name in names)
        listed = ", ".join(value.text for value in values)
        return Code(f"_lanes.each([]({taken}) {{ return {one.text}; }}, {listed})")

    def _stride(self, field: str) -> str | None:
        is_scattered = field in self._row.scattered
        return parameter_name(Role.STRIDE, field, self._use.fast) if is_scattered else None

    def _in_row(self, place: ex.Place) -> Element:
        return self._use.element(place).moved(self._row.slow, self._row.number)


def _promoted(kind: Type) -> Type:
    """The type in which C computes with it."""
    return Type.INT32 if kind.is_integer and np.dtype(kind).itemsize < 4 else kind


def _as(kind: Type, value: Code) -> Code:
    return Code(f"_lanes.template as<{c_type(kind)}>({value.text})")


def _select(kind: Type, mask: Code, then: Code, otherwise: Code) -> Code:
    arguments = f"{mask.text}, {then.text}, {otherwise.text}"
    return Code(f"_lanes.template select<{c_type(kind)}>({arguments})")
