"""Which values of a body differ along a row, and whether vectors can hold them.

A vector computes both sides of a condition, and keeps in each lane the one that applies there. So
nothing under a condition may fail where it does not hold: see `has_conditions`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphdh.codegen.cpp.elements import Element, element_at
from graphdh.codegen.cpp.shared_values import is_costly
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Operator, Type
from graphdh.ir.body.tree import Body

_NARROWEST = 4
"""In bytes. C computes smaller integers as ints."""
_JOINING = (Operator.AND, Operator.OR)


class LaneUse:
    """For `statements` of `body`, in rows along the axis `fast`."""

    def __init__(self, body: Body, statements: Sequence[st.Statement], fast: int) -> None:
        self.statements, self.fast = statements, fast
        self.loaded: dict[Element, Type] = {}
        self.stored: dict[Element, Type] = {}
        self.other_reads: set[str] = set()
        """The fields that are read at one place for a whole row."""
        self._body, self._counter = body, body.position[fast]
        self._elements: dict[int, Element] = {}
        self._varying: set[int] = set()
        self._rare: list[ex.Expression] = []
        """All nodes but loads and plain arithmetic."""
        self._types: set[Type] = set()
        """Of the values that take a vector."""
        every = list(st.nested(statements))
        self._locals = {each.local.name for each in every if isinstance(each, st.Assign)}
        self.reductions = {each.result: each for each in every if isinstance(each, st.Reduce)}
        self._fits = True
        for statement in every:
            self._statement(statement)
        self.calls_functions = any(map(is_costly, self._rare))
        self.has_conditions = any(map(_is_condition, (*every, *self._rare)))
        """If so, the caller must see to it that all elements lie within their arrays."""
        may_fail = bool(self.other_reads) or any(map(_may_trap, self._rare))
        self.is_possible = (
            self._fits
            and all(map(self._is_supported, filter(self.varies, self._rare)))
            and not self._types & {Type.FLOAT16, Type.POINTER}
            and not (self.has_conditions and may_fail)
        )
        self.widest = max([_NARROWEST, *(np.dtype(t).itemsize for t in self._types if t.is_number)])
        """The bytes of the widest value, which sets the number of lanes."""

    def varies(self, node: ex.Expression) -> bool:
        return id(node) in self._varying

    def element(self, place: ex.Place) -> Element:
        """Of a place that varies."""
        return self._elements[id(place)]

    def ramp_offset(self, node: ex.Expression) -> ex.Expression | None:
        """What it adds to the counter along the row, if that is the same in all lanes."""
        offset = ex.offset_from(self._counter, node)
        return None if offset is None or self._value(offset) else offset

    def _statement(self, statement: st.Statement) -> None:
        match statement:
            case st.Declare(local, value) | st.Assign(local, value):
                if self._value(value):
                    self._locals.add(local.name)
                self._value(local)
                is_number = local.type.is_float or local.type.is_integer
                self._fits &= is_number or isinstance(statement, st.Declare)
            case st.Store(ex.Load(kind) as target, value) if kind is not Type.BOOL:
                self._value(value)
                self._fits &= self._note_element(target, self.stored)
            case st.Reduce(_, _, value) | st.Branch(value):
                self._value(value)
                self._types.add(value.type)
            case _:
                self._fits = False

    def _value(self, node: ex.Expression) -> bool:
        """Notes what the node and those below it need, and tells whether it varies."""
        if isinstance(node, ex.Binary):
            varies = self._value(node.left) | self._value(node.right)
            if not node.type.is_float:
                self._rare.append(node)
        elif isinstance(node, ex.Local):
            varies = node.name in self._locals
        elif isinstance(node, ex.Constant):
            return False
        elif isinstance(node, ex.Load) and self._note_element(node, self.loaded):
            return True
        else:
            self._rare.append(node)
            if isinstance(node, ex.Place):
                self.other_reads.add(node.field)
            # The counter itself then needs no vector, which would be one of 64 bits.
            is_number = node.type is not Type.BOOL
            is_ramp = (
                isinstance(node, ex.Cast) and is_number and bool(self.ramp_offset(node.operand))
            )
            varies = is_ramp or any([*map(self._value, node.children), node == self._counter])
        if varies:
            self._varying.add(id(node))
            self._types.add(Type.UINT64 if isinstance(node, ex.Random) else node.type)
        return varies

    def _note_element(self, place: ex.Load, among: dict[Element, Type]) -> bool:
        if element := element_at(self._body, place):
            among[element], self._elements[id(place)] = place.type, element
            self._varying.add(id(place))
            self._types.add(place.type)
        return bool(element)

    def _is_supported(self, node: ex.Expression) -> bool:
        match node:
            case ex.Item(_, _, operands) | ex.Random(_, _, operands):
                return not any(map(self.varies, operands))
            case ex.Binary(_, operator, left) if left.type is Type.BOOL:
                return operator in _JOINING
            case ex.Select(Type.BOOL):
                return False
        return isinstance(node, ex.Binary | ex.Unary | ex.Math | ex.Select | ex.Cast | ex.Counter)


def _is_condition(part: st.Part) -> bool:
    joins = isinstance(part, ex.Binary) and part.operator in _JOINING
    return joins or isinstance(part, ex.Select | st.Branch)


def _may_trap(node: ex.Expression) -> bool:
    match node:
        case ex.Binary(kind, Operator.DIVIDE | Operator.REMAINDER, _, divisor) if kind.is_integer:
            return not (isinstance(divisor, ex.Constant) and divisor.value > 0)
        case ex.Item(_, _, index):
            return not all(isinstance(each, ex.Constant) for each in index)
    return isinstance(node, ex.OpaqueValue)
