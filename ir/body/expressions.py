"""The values in a kernel's body. Each has a type, and none has an effect.

Operators mean what they mean in C: an integer division rounds towards zero, and `and`, `or` and
`Select` evaluate only the operands that they need. Every conversion is a `Cast`.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias


class Type(StrEnum):
    """Numbers go by NumPy's names."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    POINTER = "pointer"
    OTHER = "other"
    """A table, a struct, or a type that only the C++ compiler knows."""

    @property
    def is_float(self) -> bool:
        return self in _FLOATS

    @property
    def is_integer(self) -> bool:
        return self in _INTEGERS

    @property
    def is_number(self) -> bool:
        return self not in (Type.POINTER, Type.OTHER)


_FLOATS = frozenset((Type.FLOAT16, Type.FLOAT32, Type.FLOAT64))
_INTEGERS = frozenset(Type) - _FLOATS - {Type.BOOL, Type.POINTER, Type.OTHER}


class UnaryOperator(StrEnum):
    NEGATE = "-"
    NOT = "not"


class Operator(StrEnum):
    ADD = "+"
    SUBTRACT = "-"
    MULTIPLY = "*"
    DIVIDE = "/"
    REMAINDER = "%"
    SHIFT_LEFT = "<<"
    SHIFT_RIGHT = ">>"
    BIT_AND = "&"
    BIT_OR = "|"
    BIT_XOR = "^"
    EQUAL = "=="
    UNEQUAL = "!="
    LESS = "<"
    AT_MOST = "<="
    GREATER = ">"
    AT_LEAST = ">="
    AND = "and"
    OR = "or"

    @property
    def compares(self) -> bool:
        return self in ("==", "!=", "<", "<=", ">", ">=")


class Function(StrEnum):
    """Those of C's math library. `ABS`, `MIN` and `MAX` take integers too."""

    EXP = "exp"
    LOG = "log"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    SINH = "sinh"
    COSH = "cosh"
    TANH = "tanh"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    ATAN2 = "atan2"
    SQRT = "sqrt"
    POW = "pow"
    FLOOR = "floor"
    CEIL = "ceil"
    ABS = "abs"
    MIN = "min"
    MAX = "max"
    FAST_DIVIDE = "dividef"
    """With the next two, a GPU's approximation. The host computes the exact value."""
    FAST_SQRT = "sqrt_rn"
    FAST_INVERSE_SQRT = "rsqrt_rn"


@dataclass(frozen=True)
class Value:
    type: Type

    @property
    def children(self) -> tuple[Expression, ...]:
        return ()


@dataclass(frozen=True)
class Constant(Value):
    value: int | float
    """An integer for `BOOL` too."""
    name: str = ""
    """What a formula calls it, such as "pi"."""


@dataclass(frozen=True)
class Undefined(Value):
    """What a local variable holds until a branch assigns to it."""


@dataclass(frozen=True)
class Scalar(Value):
    """A number that the call passes by this keyword."""

    name: str


@dataclass(frozen=True)
class Local(Value):
    """A variable. No two in one body have the same name."""

    name: str


@dataclass(frozen=True)
class Counter(Value):
    """The visited cell's index along an axis, or the number of the visited index-list entry."""

    axis: int


@dataclass(frozen=True)
class Extent(Value):
    """The length of an array along an axis."""

    field: str
    axis: int


@dataclass(frozen=True)
class Stride(Value):
    """In elements."""

    field: str
    axis: int


@dataclass(frozen=True)
class Place(Value):
    """Names an element of an array."""

    field: str
    index: tuple[Expression, ...]
    """Spatial axes first. A field with one value in each cell has a last index, which is 0."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.index


@dataclass(frozen=True)
class Load(Place):
    """The element's value."""


@dataclass(frozen=True)
class Member(Place):
    """One member of an element that is a struct, as an index list's entry is."""

    member: str


@dataclass(frozen=True)
class Address(Place):
    """A pointer to the element or its member, or with no index to the array. It reads nothing."""

    member: str = ""


@dataclass(frozen=True)
class Table(Value):
    """A small array that never changes, such as a lattice's weights. `type` is that of an item."""

    shape: tuple[int, ...]
    items: tuple[Expression, ...]
    """In C order."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.items


@dataclass(frozen=True)
class Item(Value):
    """Of a table, or of the several numbers that `Random` or an opaque function gives."""

    table: Expression
    index: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.table, *self.index


@dataclass(frozen=True)
class Unary(Value):
    operator: UnaryOperator
    operand: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.operand,)


@dataclass(frozen=True)
class Binary(Value):
    operator: Operator
    left: Expression
    right: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.left, self.right


@dataclass(frozen=True)
class Math(Value):
    function: Function
    arguments: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.arguments


@dataclass(frozen=True)
class Select(Value):
    condition: Expression
    then: Expression
    otherwise: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.condition, self.then, self.otherwise


@dataclass(frozen=True)
class Cast(Value):
    operand: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.operand,)


@dataclass(frozen=True)
class Random(Value):
    """Two doubles or four floats between 0 and 1, by Philox 4x32-10. `type` is that of an item."""

    counter: tuple[Expression, ...]
    """Four integers, of which the lower 32 bits count."""
    key: tuple[Expression, ...]
    """Two more."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return *self.counter, *self.key


@dataclass(frozen=True)
class OpaqueValue(Value):
    """Whatever else depends on its operands alone, such as a read through a pointer."""

    code: tuple[str, ...]
    """The C++ before, between and after the operands."""
    operands: tuple[Expression, ...] = ()
    function: str = ""
    """What a formula calls it, if it is a call."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.operands


Expression: TypeAlias = (
    Constant
    | Undefined
    | Scalar
    | Local
    | Counter
    | Extent
    | Stride
    | Load
    | Member
    | Address
    | Table
    | Item
    | Unary
    | Binary
    | Math
    | Select
    | Cast
    | Random
    | OpaqueValue
)


def is_zero(expression: Expression) -> bool:
    return isinstance(expression, Constant) and expression.value == 0


def offset_from(base: Expression, index: Expression) -> Expression | None:
    """What `index` adds to `base`, if it is written as such a sum."""
    match index:
        case Binary(_, Operator.ADD, left, right) if base in (left, right):
            return right if left == base else left
        case Binary(_, Operator.SUBTRACT, left, Constant(_, value)) if left == base:
            return Constant(Type.INT64, -value)
        case Binary(kind, Operator.SUBTRACT, left, right) if left == base:
            return Unary(kind, UnaryOperator.NEGATE, right)
    return Constant(base.type, 0) if index == base else None
