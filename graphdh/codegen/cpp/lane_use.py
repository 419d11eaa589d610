"""Which values of a body differ along a row, and whether vectors can hold them.

A vector computes both sides of a condition, and keeps in each lane the one that applies there. So
nothing under a condition may fail where it does not hold: see `has_conditions`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphdh.codegen.cpp.elements import element_at
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Operator, Type
from graphdh.ir.body.tree import Body

_NARROWEST = 4
"""In bytes. C computes smaller integers as ints."""


class LaneUse:
    """For `statements` of `body`, in rows along the axis `fast`."""

    def __init__(self, body: Body, statements: Sequence[st.Statement], fast: int) -> None:
        self._body, self.fast, self._counter = body, fast, body.position[fast]
        self._statements = statements  # Keeps alive the nodes that are known by identity.
        self._varying: set[int] = set()
        every = list(st.nested(statements))
        self._locals = {each.local.name for each in every if isinstance(each, st.Assign)}
        for statement in every:
            self._classify(statement)
        parts = list(st.parts(statements))
        self.has_conditions = any(map(_is_condition, parts))
        """If so, the caller must see to it that every load is within its array."""
        on_vectors = self._on_vectors()
        self.is_possible = all(map(self._is_supported, on_vectors)) and not (
            self.has_conditions and any(map(_may_trap, parts))
        )
        types = [each.type for each in on_vectors if isinstance(each, ex.Value)]
        types += [each.value.type for each in every if isinstance(each, st.Reduce)]
        self.widest = max([_NARROWEST, *(np.dtype(t).itemsize for t in types if t.is_number)])
        """The bytes of the widest value, which sets the number of lanes."""

    def varies(self, node: st.Part | ex.Place) -> bool:
        return id(node) in self._varying

    def ramp_offset(self, node: ex.Expression) -> ex.Expression | None:
        """What it adds to the counter along the row, if that is the same in all lanes."""
        offset = ex.offset_from(self._counter, node)
        return None if offset is None or any(map(self.varies, st.parts([offset]))) else offset

    def _classify(self, statement: st.Statement) -> None:
        roots = [statement.condition] if isinstance(statement, st.Branch) else statement.children
        for part in reversed(list(st.parts(roots))):  # Children first, and a value before its name.
            if isinstance(part, ex.Local):
                if isinstance(statement, st.Declare) and part is statement.local:
                    self._locals.update([part.name] * self.varies(statement.value))
                varies = part.name in self._locals
            elif isinstance(part, ex.Counter):
                varies = part == self._counter
            else:
                varies = any(id(child) in self._varying for child in part.children)
            if varies:
                self._varying.add(id(part))

    def _on_vectors(self) -> list[st.Part]:
        """The statements, and the values that vary but for indices and ramps."""
        found, left = [], list[st.Part](self._statements)
        while left:
            part = left.pop()
            if isinstance(part, ex.Value) and not self.varies(part):
                continue
            found.append(part)
            is_ramp = isinstance(part, ex.Cast) and self.ramp_offset(part.operand)
            if not (is_ramp or isinstance(part, ex.Place)):
                left += part.children
        return found

    def _is_supported(self, part: st.Part) -> bool:
        match part:
            case (
                ex.Value(Type.FLOAT16 | Type.POINTER) | ex.Member() | ex.Table() | ex.OpaqueValue()
            ):
                return False
            case ex.Load():
                return element_at(self._body, part) is not None
            case ex.Item(_, _, index):
                return not any(map(self.varies, index))
            case ex.Random(_, _, key):
                return not any(map(self.varies, key))
            case ex.Binary(_, operator, left) if left.type is Type.BOOL:
                return operator in (Operator.AND, Operator.OR)
            case ex.Select(Type.BOOL) | st.Assign(ex.Local(Type.BOOL | Type.OTHER)):
                return False
            case st.Store(target):
                return self.varies(target) and target.type is not Type.BOOL
        return not isinstance(part, st.OpaqueStatement)


def _is_condition(part: st.Part) -> bool:
    joins = isinstance(part, ex.Binary) and part.operator in (Operator.AND, Operator.OR)
    return joins or isinstance(part, ex.Select | st.Branch)


def _may_trap(part: st.Part) -> bool:
    match part:
        case ex.Binary(kind, Operator.DIVIDE | Operator.REMAINDER, _, divisor) if kind.is_integer:
            return not (isinstance(divisor, ex.Constant) and divisor.value > 0)
        case ex.Item(_, _, index):
            return not all(isinstance(each, ex.Constant) for each in index)
    return isinstance(part, ex.OpaqueValue | ex.Member)
