"""The integer and boolean expressions that decide where, and whether, a kernel touches an array.

Equal terms are one object, and sums have one form, so `x + 1` is `1 + x`. Whatever depends on
the values in an array or on rounding is `UNKNOWN`, as is every term that needs it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

OPERATORS: dict[str, Callable[..., NDArray[np.int64 | np.bool_]]] = {
    "*": np.multiply,
    "/": lambda a, b: (a - np.fmod(a, b)) // b,  # C rounds towards zero.
    "%": np.fmod,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "?": np.where,
}
"""Each operator's meaning, on arrays of int64. A condition is 0 or 1."""


class Term:
    """`kind` applied to `operands`. Besides the `OPERATORS`, the kinds and their `detail` are:

    - "sum": the constant, then a factor for each operand;
    - "counter": the loop's axis; "scalar": its name; "extent": the field and the axis;
    - "entry": an index list's field and member, at the entry that the operand gives;
    - "table": its shape, with the items as operands; "pick": a table, then its indices.
    """

    __slots__ = ("__weakref__", "counters", "detail", "kind", "operands", "scalars")

    def __init__(self, kind: str, operands: tuple[Term, ...], detail: tuple[Any, ...]) -> None:
        self.kind, self.operands, self.detail = kind, operands, detail
        self.counters: frozenset[int] = frozenset(detail if kind == "counter" else ()).union(
            *(operand.counters for operand in operands)
        )
        self.scalars: frozenset[str] = frozenset(detail if kind == "scalar" else ()).union(
            *(operand.scalars for operand in operands)
        )

    @property
    def constant(self) -> int | None:
        return self.detail[0] if self.kind == "sum" and not self.operands else None

    def linear(self) -> tuple[int, dict[Term, int]]:
        """The term as a constant plus multiples of terms that are no sums."""
        if self.kind != "sum":
            return 0, {self: 1}
        return self.detail[0], dict(zip(self.operands, self.detail[1:], strict=True))

    def __sub__(self, other: Term) -> Term:
        return weighted([(self, 1), (other, -1)])


_INTERNED: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()
_INTERNING = threading.RLock()
UNKNOWN = Term("unknown", (), ())


def term(kind: str, *operands: Term, detail: tuple[Any, ...] = ()) -> Term:
    if UNKNOWN in operands:
        return UNKNOWN
    key = kind, operands, detail
    with _INTERNING:
        return _INTERNED.get(key) or _INTERNED.setdefault(key, Term(*key))


def number(value: int) -> Term:
    return term("sum", detail=(int(value),))


def counter(axis: int) -> Term:
    return term("counter", detail=(axis,))


FALSE, TRUE = number(0), number(1)


def weighted(summands: Iterable[tuple[Term, int]], constant: int = 0) -> Term:
    """`constant` plus each term times its factor."""
    factors: dict[Term, int] = {}
    for summand, factor in summands:
        if summand is UNKNOWN and factor:
            return UNKNOWN
        offset, parts = summand.linear()
        constant += factor * offset
        for part, inner in parts.items():
            factors[part] = factors.get(part, 0) + factor * inner
    kept = sorted((part for part in factors if factors[part]), key=id)
    if not constant and [factors[part] for part in kept] == [1]:
        return kept[0]
    return term("sum", *kept, detail=(constant, *(factors[part] for part in kept)))


def component(index: Sequence[Term], shape: Sequence[int | None]) -> Term:
    """Indices along the value axes, flattened in C order. The first length is not needed."""
    flat = index[0] if index else number(0)
    for at, length in zip(index[1:], shape[1:], strict=True):
        flat = weighted([(flat, length), (at, 1)]) if isinstance(length, int) else UNKNOWN
    return flat


def applied(operator: str, *operands: Term) -> Term:
    """The term for "+", "-" or one of the `OPERATORS`."""
    constants = [operand.constant for operand in operands]
    match operator, constants:
        case "+" | "-", _:
            return weighted(zip(operands, (1, 1 if operator == "+" else -1), strict=True))
        case "*", [int(factor), _]:
            return weighted([(operands[1], factor)])
        case "*", [_, int(factor)]:
            return weighted([(operands[0], factor)])
        case "/" | "%", [_, 0]:
            return UNKNOWN
    if None not in constants:
        return number(int(OPERATORS[operator](*constants)))
    return term(operator, *operands)


def select(condition: Term, then: Term, otherwise: Term) -> Term:
    if then is otherwise:
        return then
    if condition.constant is not None:
        return then if condition.constant else otherwise
    if (then, otherwise) == (TRUE, FALSE):
        return condition
    return term("?", condition, then, otherwise)


def all_of(*conditions: Term) -> Term:
    return reduce(lambda a, b: a if a is b else select(a, b, FALSE), conditions, TRUE)


def any_of(*conditions: Term) -> Term:
    return reduce(lambda a, b: a if a is b else select(a, TRUE, b), conditions, FALSE)
