"""A kernel's body as the C++ that updates one cell.

Every name that is made up here begins with an underscore, and none of the user's is left with one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import NamedTuple, assert_never

import numpy as np

from graphdh.codegen.cpp.text import block
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Function, Operator, Type
from graphdh.ir.body.tree import Body
from graphdh.ir.kernel import Parameter, Role

_C_TYPES = {Type.BOOL: "bool", Type.FLOAT16: "half", Type.FLOAT32: "float", Type.FLOAT64: "double"}
_C_TYPES |= {kind: f"{kind}_t" for kind in Type if kind.is_integer}
_C_OPERATORS = {Operator.AND: "&&", Operator.OR: "||"}
_C_FUNCTIONS = {
    Function.ABS: "fabs",
    Function.MIN: "fmin",
    Function.MAX: "fmax",
    Function.FAST_SQRT: "sqrt",
}
COMBINERS = {
    st.Reduction.ADD: "Sum",
    st.Reduction.MULTIPLY: "Product",
    st.Reduction.MIN: "Least",
    st.Reduction.MAX: "Greatest",
}

# How tightly an expression binds. Compilers warn where the looser operators meet without
# parentheses, so those get them even where C needs none.
_LOOSE, _SUM, _PRODUCT, _PREFIX, _ATOM = range(5)
_BINDING = dict.fromkeys("+-", _SUM) | dict.fromkeys("*/%", _PRODUCT)


class Code(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def c_type(kind: Type) -> str:
    return _C_TYPES[kind]


def counter_name(axis: int) -> str:
    return f"_{'xyz'[axis]}" if axis < 3 else f"_axis{axis}"


def parameter_name(role: Role, argument: str = "", axis: int = 0) -> str:
    match role:
        case Role.SCALAR:
            return argument if _is_plain(argument) else f"_scalar_{_escaped(argument)}"
        case Role.DATA:
            return f"_data_{_escaped(argument)}"
        case Role.SHAPE | Role.STRIDE:
            return f"_{role}_{_escaped(argument)}_{axis}"
        case Role.START | Role.STOP | Role.STEP:
            return f"_{role}_{axis}"
        case Role.ORDER:
            return "_order"
        case _:
            assert_never(role)


def combiner(operation: st.Reduction) -> str:
    """The class of reductions.hpp that does it."""
    return f"graphdh::{COMBINERS[operation]}"


def neutral(reduce: st.Reduce, kind: Type) -> str:
    return f"{combiner(reduce.operation)}::neutral<{c_type(kind)}>"


def total_name(result: str) -> str:
    return f"_total_{_escaped(result)}"


class CellPrinter:
    """Prints statements of `body` for a function on the host that takes `parameters`."""

    table_storage = "static "
    """Or a table of constants would be filled anew for each cell."""

    def __init__(self, body: Body, parameters: Iterable[Parameter]) -> None:
        self.body, self._parameters = body, tuple(parameters)
        self._scalars = {each.argument for each in self._parameters if each.role is Role.SCALAR}
        assignments = (each for each in st.nested(body.statements) if isinstance(each, st.Assign))
        self._assigned = {each.local for each in assignments}

    def function(
        self, name: str, lines: Iterable[str], first: Iterable[str] = (), prefix: str = ""
    ) -> str:
        """Its definition. It takes the parameters that are declared in `first` before the rest."""
        declared = ",\n".join(
            f"   {each}" for each in (*first, *map(self._declared, self._parameters))
        )
        return "\n".join([f"{prefix}void {name}(\n{declared})", *block("", lines)])

    def counter(self, axis: int) -> str:
        return "_entry" if self.body.index_list else counter_name(axis)

    def _declared(self, parameter: Parameter) -> str:
        name = parameter_name(parameter.role, parameter.argument, parameter.axis)
        if parameter.role is Role.DATA:
            array = self.body.array(parameter.argument)
            element = c_type(Type.UINT8 if array.members else array.type)
            return f"{'const ' * (not array.writable)}{element} *RESTRICT const {name}"
        if parameter.role is Role.ORDER:
            return f"const int32_t *{name}"
        kind = parameter.type if parameter.role is Role.SCALAR else Type.INT64
        return f"const {c_type(kind)} {name}"

    # Statements

    def statements(self, statements: Iterable[st.Statement]) -> Iterator[str]:
        for statement in statements:
            match statement:
                case st.Declare():
                    yield self.declaration(statement)
                case st.Assign():
                    yield self.assignment(statement)
                case st.Store(target, value):
                    yield self.store(target, self.code(value).text)
                case st.Reduce():
                    yield self.reduction(statement)
                case st.Branch():
                    yield from self.branch(statement)
                case st.OpaqueStatement(reason):
                    raise ValueError(f"no code can be printed for a kernel if {reason}")
                case _:
                    assert_never(statement)

    def declaration(self, declare: st.Declare) -> str:
        local, value = declare.local, declare.value
        name, const = self.code(local).text, "const " * (local not in self._assigned)
        if declare.c_type:
            return f"{declare.c_type} {const}{name} = {self.code(value).text};"
        if isinstance(value, ex.Random):
            return f"const auto {name} = {self.code(value).text};"
        if isinstance(value, ex.Table):
            leaves = (part for part in st.parts(value.items) if not part.children)
            storage = self.table_storage * all(isinstance(each, ex.Constant) for each in leaves)
            shape = "".join(f"[{length}]" for length in value.shape)
            return f"{storage}const {c_type(value.type)} {name}{shape} = {self.code(value).text};"
        return f"{const}{c_type(local.type)} {name} = {self.code(value).text};"

    def assignment(self, assign: st.Assign) -> str:
        return f"{self.code(assign.local).text} = {self.code(assign.value).text};"

    def store(self, target: ex.Load | ex.Member, value: str) -> str:
        return f"{self.code(target).text} = {value};"

    def reduction(self, reduce: st.Reduce) -> str:
        total, kind = total_name(reduce.result), c_type(self.body.array(reduce.result).type)
        value = self.code(reduce.value).text
        return f"{total} = {combiner(reduce.operation)}::of<{kind}>({total}, {value});"

    def branch(self, branch: st.Branch) -> Iterator[str]:
        yield from block(f"if ({self.code(branch.condition).text})", self.statements(branch.then))
        if branch.otherwise:
            yield from block("else", self.statements(branch.otherwise))

    def with_totals(self, loops: Iterable[str]) -> Iterator[str]:
        """The loops, between the start and the end of each reduction."""
        results = {each.result: each for each in self.body.reductions}
        for result, reduce in results.items():
            kind = self.body.array(result).type
            yield f"{c_type(kind)} {total_name(result)} = {neutral(reduce, kind)};"
        yield from loops
        for result, reduce in results.items():
            so_far = "*" + parameter_name(Role.DATA, result)
            yield f"{so_far} = {combiner(reduce.operation)}::of({so_far}, {total_name(result)});"

    # Expressions

    def code(self, node: ex.Expression) -> Code:
        match node:
            case ex.Binary(kind, Operator.ADD, left, right) if kind.is_integer and ex.is_zero(
                right
            ):
                return self.code(left)  # pystencils gives every index an offset
            case ex.Binary(_, operator, left, right):
                return infix(self.code(left), operator, self.code(right))
            case ex.Local(_, name):
                is_free = _is_plain(name) and name not in self._scalars
                return Code(name if is_free else f"_local_{_escaped(name)}")
            case ex.Constant(kind, value):
                return _literal(kind, value)
            case ex.Load():
                return self.load(node)
            case ex.Scalar(_, name):
                return Code(parameter_name(Role.SCALAR, name))
            case ex.Counter(_, axis):
                return Code(self.counter(axis))
            case ex.Extent(kind, field, axis):
                return _as_index(kind, parameter_name(Role.SHAPE, field, axis))
            case ex.Stride(kind, field, axis):
                return _as_index(kind, parameter_name(Role.STRIDE, field, axis))
            case ex.Member():
                return Code(f"*{self._address(node).within(_PREFIX)}", _PREFIX)
            case ex.Address():
                return self._address(node)
            case ex.Unary(_, operator, operand):
                sign = "-" if operator is ex.UnaryOperator.NEGATE else "!"
                return Code(sign + self.code(operand).within(_ATOM), _PREFIX)
            case ex.Math(kind, function, arguments):
                return self.call(kind, function, [*map(self.code, arguments)])
            case ex.Select(_, condition, then, otherwise):
                return _select(self.code(condition), self.code(then), self.code(otherwise))
            case ex.Cast(kind, operand):
                return _cast(kind, self.code(operand))
            case ex.Table(_, shape, items):
                return Code(_initializer([self.code(item).text for item in items], shape))
            case ex.Item(_, table, index):
                subscripts = "".join(f"[{self.code(each).text}]" for each in index)
                return Code(self.code(table).within(_ATOM) + subscripts)
            case ex.Random(kind):
                operands = ", ".join(self.code(each).text for each in node.children)
                return Code(f"graphdh::philox<{c_type(kind)}>({operands})")
            case ex.Undefined():
                return Code("{}")
            case ex.OpaqueValue(_, pieces, operands):
                texts = (self.code(each).within(_ATOM) for each in operands)
                return Code("".join(chain(*zip_longest(pieces, texts, fillvalue=""))))
            case _:
                assert_never(node)

    def load(self, load: ex.Load) -> Code:
        return Code(f"{parameter_name(Role.DATA, load.field)}[{self._offset(load)}]")

    def call(self, kind: Type, function: Function, arguments: list[Code]) -> Code:
        first, last = arguments[0], arguments[-1]
        match function:
            case Function.ABS if kind.is_integer:
                negated = Code(f"-{first.within(_ATOM)}", _PREFIX)
                return _select(infix(first, Operator.AT_LEAST, _literal(kind, 0)), first, negated)
            case Function.MIN | Function.MAX if kind.is_integer:
                wins = Operator.AT_MOST if function is Function.MIN else Operator.AT_LEAST
                return _select(infix(first, wins, last), first, last)
            case Function.FAST_DIVIDE:
                return infix(first, Operator.DIVIDE, last)
            case Function.FAST_INVERSE_SQRT:
                root = self.call(kind, Function.SQRT, arguments)
                return infix(_literal(kind, 1), Operator.DIVIDE, root)
        listed = ", ".join(argument.text for argument in arguments)
        return Code(f"std::{_C_FUNCTIONS.get(function, function)}({listed})")

    def _offset(self, place: ex.Place) -> str:
        """In elements."""
        terms = (
            self.code(at).within(_PRODUCT) + " * " + parameter_name(Role.STRIDE, place.field, axis)
            for axis, at in enumerate(place.index)
            if not ex.is_zero(at)
        )
        return " + ".join(terms) or "0"

    def _address(self, place: ex.Member | ex.Address) -> Code:
        """An array of structs is passed as bytes."""
        array = self.body.array(place.field)
        address = f"{parameter_name(Role.DATA, array.name)} + ({self._offset(place)})"
        if not place.member:
            return Code(address + f" * {array.itemsize}" * bool(array.members), _SUM)
        kind, offset = {name: (kind, at) for name, kind, at in array.members}[place.member]
        pointer = f"{'const ' * (not array.writable)}{c_type(kind)} *"
        return Code(f"({pointer}) ({address} * {array.itemsize} + {offset})", _PREFIX)


def infix(left: Code, operator: Operator, right: Code) -> Code:
    binding, sign = _BINDING.get(operator, _LOOSE), _C_OPERATORS.get(operator, operator)
    if binding == _LOOSE:
        least = _SUM if operator.compares else _PREFIX
        return Code(f"{left.within(least)} {sign} {right.within(least)}", _LOOSE)
    return Code(f"{left.within(binding)} {sign} {right.within(binding + 1)}", binding)


def _select(condition: Code, then: Code, otherwise: Code) -> Code:
    return Code(f"{condition.within(_SUM)} ? {then.within(_SUM)} : {otherwise.text}", _LOOSE)


def _cast(kind: Type, operand: Code) -> Code:
    return Code(f"({c_type(kind)}) {operand.within(_PREFIX)}", _PREFIX)


def _as_index(kind: Type, parameter: str) -> Code:
    return Code(parameter) if kind is Type.INT64 else _cast(kind, Code(parameter))


def _literal(kind: Type, value: float) -> Code:
    if kind is Type.BOOL:
        return Code("true" if value else "false")
    if not math.isfinite(value):
        return _cast(kind, Code("NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"))
    dtype = np.dtype(kind)
    unsigned = "u" * (dtype.kind == "u")
    suffix = {Type.FLOAT32: "f", Type.INT64: "LL", Type.UINT64: "uLL"}.get(kind, unsigned)
    text = str(dtype.type(value)) + suffix
    number = Code(text, _PREFIX if text.startswith("-") else _ATOM)
    return _cast(kind, number) if dtype.itemsize < 4 else number


def _initializer(items: list[str], shape: tuple[int, ...]) -> str:
    for length in reversed(shape):
        rows = (items[at : at + length] for at in range(0, len(items), length))
        items = ["{" + ", ".join(row) + "}" for row in rows]
    (whole,) = items
    return whole


def _is_plain(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_")


def _escaped(name: str) -> str:
    return re.sub(r"\W", lambda character: f"_{ord(character[0]):x}_", name)
