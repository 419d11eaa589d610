"""A kernel's body for given values of some of its integer scalars."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar, cast

from graphdh.ir.body.expressions import Binary, Constant, Operator, Scalar, Type
from graphdh.ir.body.statements import Part, parts
from graphdh.ir.body.tree import Body

P = TypeVar("P", bound=Part)

_FOLDED: dict[Operator, Callable[[int, int], int]] = {
    Operator.ADD: operator.add,
    Operator.SUBTRACT: operator.sub,
    Operator.MULTIPLY: operator.mul,
    Operator.BIT_AND: operator.and_,
}
_SMALL = 1 << 31


def with_scalars(body: Body, values: Mapping[str, int]) -> Body:
    """Constants stand for these scalars in its statements, and for integer sums of them.

    So `f[x, 3 + (t & 1) * 2]` becomes `f[x, 5]` for t = 1, which has a fixed component.
    """
    new: dict[int, Part] = {}

    def changed(part: P) -> P:
        return cast(P, new.get(id(part), part))

    # Children come before their parents, so that a long sum needs no deep stack.
    for part in reversed(list(parts(body.statements))):
        if isinstance(part, Scalar) and part.name in values:
            new[id(part)] = Constant(part.type, values[part.name])
        elif any(id(child) in new for child in part.children):
            members = {
                name: tuple(map(changed, value)) if isinstance(value, tuple) else changed(value)
                for name, value in vars(part).items()
            }
            new[id(part)] = _folded(replace(part, **members))  # type: ignore[arg-type]
    return replace(body, statements=tuple(map(changed, body.statements)))


def _folded(part: Part) -> Part:
    match part:
        case Binary(Type.INT32 | Type.INT64 as kind, sign, Constant(_, a), Constant(_, b)):
            if sign in _FOLDED and abs(value := _FOLDED[sign](int(a), int(b))) < _SMALL:
                return Constant(kind, value)
    return part
