"""From pystencils' syntax tree of a kernel's body to the IR's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from pystencils import Field, FieldType
from pystencils.backend import functions as fn
from pystencils.backend.ast import PsAstNode
from pystencils.backend.ast import expressions as ps_ex
from pystencils.backend.ast import structural as ps_st
from pystencils.backend.constants import PsConstant
from pystencils.backend.functions import PsIrFunction
from pystencils.backend.kernelcreation import KernelCreationContext, SparseIterationSpace
from pystencils.backend.memory import BufferBasePtr, PsBuffer, PsSymbol
from pystencils.codegen.properties import FieldShape, FieldStride
from pystencils.types import PsArrayType, PsPointerType, PsType, deconstify

from graphdh.adapters.kernels.signature import type_of
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Expression, Function, Operator, Type
from graphdh.ir.body.tree import Array, ArrayKind, Body, Sweep
from graphdh.ir.errors import Unanalysable

_OPERATORS = {
    ps_ex.PsAdd: Operator.ADD,
    ps_ex.PsSub: Operator.SUBTRACT,
    ps_ex.PsMul: Operator.MULTIPLY,
    ps_ex.PsDiv: Operator.DIVIDE,
    ps_ex.PsIntDiv: Operator.DIVIDE,
    ps_ex.PsRem: Operator.REMAINDER,
    ps_ex.PsLeftShift: Operator.SHIFT_LEFT,
    ps_ex.PsRightShift: Operator.SHIFT_RIGHT,
    ps_ex.PsBitwiseAnd: Operator.BIT_AND,
    ps_ex.PsBitwiseOr: Operator.BIT_OR,
    ps_ex.PsBitwiseXor: Operator.BIT_XOR,
    ps_ex.PsEq: Operator.EQUAL,
    ps_ex.PsNe: Operator.UNEQUAL,
    ps_ex.PsLt: Operator.LESS,
    ps_ex.PsLe: Operator.AT_MOST,
    ps_ex.PsGt: Operator.GREATER,
    ps_ex.PsGe: Operator.AT_LEAST,
    ps_ex.PsAnd: Operator.AND,
    ps_ex.PsOr: Operator.OR,
}
_FUNCTIONS = {function.value: function for function in Function}
_FUNCTIONS |= {"fabs": Function.ABS, "fmin": Function.MIN, "fmax": Function.MAX}  # once lowered
_CONSTANTS = {"pi": math.pi, "e": math.e, "pos_infinity": math.inf, "neg_infinity": -math.inf}


class Loop(NamedTuple):
    """One of a kernel's loops, in pystencils' terms."""

    axis: int
    counter: PsSymbol
    start: ps_ex.PsExpression
    stop: ps_ex.PsExpression
    step: ps_ex.PsExpression


def parse_in_driver(context: KernelCreationContext, body: ps_st.PsBlock) -> Body:
    """`body` is as the code generator has it before it makes the loops. Nothing is changed."""
    space, index_list, lookups = context.get_iteration_space(), None, []
    if isinstance(space, SparseIterationSpace):
        zero, one = (PsConstant(n, context.index_dtype) for n in (0, 1))
        bounds = map(ps_ex.PsExpression.make, (zero, space.index_list.shape[0], one))
        loops = [Loop(0, space.sparse_counter, *bounds)]
        index_list, lookups = space.index_list.name, space.get_spatial_counter_declarations(context)
    else:
        ordered = ((axis, space.dimensions[axis]) for axis in space.loop_order)
        loops = [Loop(axis, d.counter, d.start, d.stop, d.step) for axis, d in ordered]
    parser = _Parser(context.find_field, loops)
    for name, info in context.reduction_data.items():
        parser.add_reduction(name, info.local_symbol, st.Reduction(info.op.value))
    coordinates = tuple(parser.declaration(each) for each in lookups)
    statements = parser.block(body.statements)
    return Body(parser.arrays, parser.sweeps, statements, index_list, coordinates)


def parse_loop_nest(fields: Iterable[Field], loops: Sequence[Loop], body: ps_st.PsBlock) -> Body:
    """For loops over a box, outermost first."""
    parser = _Parser({field.name: field for field in fields}.__getitem__, loops)
    statements = parser.block(body.statements)
    return Body(parser.arrays, parser.sweeps, statements)


_type = cache(type_of)


class _Parser:
    """Blocks are dissolved, so a variable that is declared a second time gets another name."""

    def __init__(self, find_field: Callable[[str], Field], loops: Sequence[Loop]) -> None:
        self._find_field = find_field
        self._arrays: dict[str, Array] = {}
        self._reductions: dict[str, tuple[str, st.Reduction]] = {}
        self._declared: set[str] = set()
        counters = [ex.Counter(_type(loop.counter.dtype), loop.axis) for loop in loops]
        pairs = list(zip(loops, counters, strict=True))
        self._scope: dict[str, Expression] = {loop.counter.name: counter for loop, counter in pairs}
        self.sweeps = tuple(
            Sweep(counter, *map(self._value, (loop.start, loop.stop, loop.step)))
            for loop, counter in pairs
        )

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(self._arrays[name] for name in sorted(self._arrays))

    def add_reduction(self, result: str, accumulator: PsSymbol, operation: st.Reduction) -> None:
        self._reductions[accumulator.name] = result, operation
        self._add_pointer(result, deconstify(accumulator.dtype))

    # Statements

    def block(self, nodes: Iterable[PsAstNode]) -> tuple[st.Statement, ...]:
        outer, self._scope = self._scope, dict(self._scope)
        statements: list[st.Statement] = []
        for node in nodes:
            try:
                statements += self._statements(node)
            except Unanalysable as error:
                statements.append(st.OpaqueStatement(str(error)))
        self._scope = outer
        return tuple(statements)

    def _statements(self, node: PsAstNode) -> Iterator[st.Statement]:
        match node:
            case ps_st.PsDeclaration():
                yield self.declaration(node)
            case ps_st.PsAssignment(ps_ex.PsSymbolExpr(to), value) if to.name in self._reductions:
                _accumulator, operand = value.children
                yield st.Reduce(*self._reductions[to.name], self._value(operand))
            case ps_st.PsAssignment(target, value):
                yield self._assignment(self._value(target), self._value(value))
            case ps_st.PsBlock(inner):
                yield from self.block(inner)
            case ps_st.PsConditional(condition, then, otherwise):
                branches = (
                    self.block(each.statements if each else ()) for each in (then, otherwise)
                )
                yield st.Branch(self._value(condition), *branches)
            case ps_st.PsComment() | ps_st.PsPragma():
                pass
            case _:
                raise Unanalysable(f"it holds a {type(node).__name__}")

    def declaration(self, node: ps_st.PsDeclaration) -> st.Declare:
        symbol, value = node.declared_symbol, self._value(node.rhs)
        name, repeats = symbol.name, 1
        while name in self._declared:
            repeats += 1
            name = f"{symbol.name}_{repeats}"
        self._declared.add(name)
        local = self._scope[symbol.name] = ex.Local(_type(symbol.dtype), name)
        is_table = type(symbol.dtype) is PsArrayType and type(value) is ex.Table
        if local.type.is_number or is_table or type(value) is ex.Random:
            return st.Declare(local, value)
        return st.Declare(local, value, deconstify(symbol.dtype).c_string())

    def _assignment(self, target: Expression, value: Expression) -> st.Statement:
        if isinstance(target, ex.Local):
            return st.Assign(target, value)
        if isinstance(target, ex.Load | ex.Member):
            return st.Store(target, value)
        raise Unanalysable("it writes through a pointer, or into a table or a parameter")

    # Expressions

    def _value(self, node: ps_ex.PsExpression) -> Expression:
        # pystencils' nodes are abstract classes, on which `match` is slow. These are most of them.
        kind = type(node)
        if kind in _OPERATORS:
            left, right = self._value(node.operand1), self._value(node.operand2)
            return ex.Binary(_type(node.dtype), _OPERATORS[kind], left, right)
        if kind is ps_ex.PsSymbolExpr:
            return self._scope.get(node.symbol.name) or self._parameter(node.symbol)
        if kind is ps_ex.PsConstantExpr:
            return _constant(_type(node.constant.dtype), node.constant.value)
        if kind is ps_ex.PsBufferAcc:
            return ex.Load(_number_type(node), *self._place(node))
        return self._rarer_value(node, _type(node.dtype))

    def _rarer_value(self, node: ps_ex.PsExpression, kind: Type) -> Expression:
        match node:
            case ps_ex.PsLookup(ps_ex.PsBufferAcc() as entry, member):
                return ex.Member(_number_type(node), *self._place(entry), member)
            case ps_ex.PsAddressOf(ps_ex.PsBufferAcc() as element):
                return ex.Address(Type.POINTER, *self._place(element))
            case ps_ex.PsAddressOf(ps_ex.PsLookup(ps_ex.PsBufferAcc() as entry, member)):
                return ex.Address(Type.POINTER, *self._place(entry), member)
            case ps_ex.PsAddressOf():
                raise Unanalysable("it takes the address of a variable")
        operands = tuple(map(self._value, node.children))
        match node:
            case ps_ex.PsNeg():
                return ex.Unary(kind, ex.UnaryOperator.NEGATE, *operands)
            case ps_ex.PsNot():
                return ex.Unary(kind, ex.UnaryOperator.NOT, *operands)
            case ps_ex.PsCall(function, _):
                return _call(kind, function, operands)
            case ps_ex.PsTernary():
                return ex.Select(kind, *operands)
            case ps_ex.PsCast() if kind.is_number:
                return ex.Cast(kind, *operands)
            case ps_ex.PsCast(target, _):
                return ex.OpaqueValue(kind, (f"(({target.c_string()}) ", ")"), operands)
            case ps_ex.PsArrayInitList() if operands[0].type.is_number:
                return ex.Table(operands[0].type, tuple(node.shape), operands)
            case ps_ex.PsSubscript():
                return ex.Item(kind, operands[0], operands[1:])
            case ps_ex.PsUndefined():
                return ex.Undefined(kind)
            case ps_ex.PsMemAcc():
                return ex.OpaqueValue(kind, ("", "[", "]"), operands)
            case ps_ex.PsLookup(_, member):
                return ex.OpaqueValue(kind, ("", f".{member}"), operands)
            case ps_ex.PsLiteralExpr(literal):
                return ex.OpaqueValue(kind, (literal.text,))
        raise Unanalysable(f"it holds a {type(node).__name__}")

    def _parameter(self, symbol: PsSymbol) -> Expression:
        kind = _type(symbol.dtype)
        if isinstance(symbol.dtype, PsPointerType):
            if owners := symbol.get_properties(BufferBasePtr):
                return ex.Address(kind, self._add_array(owners.pop().buffer), ())
            self._add_pointer(symbol.name, symbol.dtype.base_type)
            return ex.Address(kind, symbol.name, ())
        for stands_for, node in ((FieldShape, ex.Extent), (FieldStride, ex.Stride)):
            if found := symbol.get_properties(stands_for):
                return node(kind, *min((each.field.name, each.coordinate) for each in found))
        if not kind.is_number:
            raise Unanalysable(f"its parameter {symbol.name!r} is no number")
        return ex.Scalar(kind, symbol.name)

    # Arrays

    def _place(self, access: ps_ex.PsBufferAcc) -> tuple[str, tuple[Expression, ...]]:
        return self._add_array(access.buffer), tuple(map(self._value, access.index))

    def _add_array(self, buffer: PsBuffer) -> str:
        if (name := str(buffer.name)) not in self._arrays:
            field, element = self._find_field(name), buffer.element_type
            legacy = isinstance(field, Field)
            dimensions = field.spatial_dimensions if legacy else field.get_iteration_limits().rank
            is_list = legacy and field.field_type == FieldType.INDEXED
            offsets, members = element.numpy_dtype.fields, getattr(element, "members", ())
            self._arrays[name] = Array(
                name,
                _type(element),
                element.itemsize,
                dimensions,
                tuple(
                    int(n.value) if type(n) is PsConstant else None
                    for n in buffer.shape[dimensions:]
                ),
                writable=not buffer.base_pointer.dtype.base_type.const,
                kind=ArrayKind.INDEX_LIST if is_list else ArrayKind.FIELD,
                members=tuple((m.name, _type(m.dtype), offsets[m.name][1]) for m in members),
            )
        return name

    def _add_pointer(self, name: str, element: PsType) -> None:
        if not _type(element).is_number:
            raise Unanalysable(f"its parameter {name!r} points to no numbers")
        self._arrays[name] = Array(
            name, _type(element), element.itemsize, 1, (), not element.const, ArrayKind.POINTER
        )


def _number_type(access: ps_ex.PsExpression) -> Type:
    if not (kind := _type(access.dtype)).is_number:
        raise Unanalysable("it reads or writes an element that is no number")
    return kind


def _constant(kind: Type, value: float, name: str = "") -> ex.Constant:
    return ex.Constant(kind, float(value) if kind.is_float else int(value), name)


def _call(kind: Type, function: fn.PsFunction, operands: tuple[Expression, ...]) -> Expression:
    name = c_name = function.name
    if isinstance(function, fn.PsConstantFunction):
        return _constant(kind, np.dtype(kind).type(_CONSTANTS[name]), name)
    if known := _FUNCTIONS.get(name):
        return ex.Math(kind, known, operands)
    if isinstance(function, fn.PsRngEngineFunction):
        spec = function.rng_spec
        item, counter = spec.short_array_type.base_type, spec.int_arg_type.c_string()
        if spec == fn.RngSpec.philox(item, spec.int_arg_type):
            return ex.Random(_type(item), operands[: spec.num_ctrs], operands[spec.num_ctrs :])
        c_name = f"pystencils::runtime::random::{name}< {counter} >"
    elif isinstance(function, PsIrFunction):
        raise Unanalysable(f"it calls {name}")
    elif any(operand.type is Type.POINTER for operand in operands):
        raise Unanalysable(f"it passes a pointer to {name}")
    code = (f"{c_name}(", *[", "] * (len(operands) - 1), ")") if operands else (f"{c_name}()",)
    return ex.OpaqueValue(kind, code, operands, name)
