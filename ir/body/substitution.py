"""A kernel's body with some nodes replaced, such as integer scalars by their values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from graphdh.ir.body.expressions import Binary, Constant, Operator, Scalar, Type
from graphdh.ir.body.statements import Part, Statement, parts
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

    def constant(part: Part) -> Part | None:
        if isinstance(part, Scalar) and part.name in values:
            return Constant(part.type, values[part.name])
        return None

    return replace(body, statements=with_replacements(body.statements, constant))


def with_replacements(
    statements: Sequence[Statement], replacement: Callable[[Part], Part | None]
) -> tuple[Statement, ...]:
    """`replacement` is asked of each node, and gives None to keep it."""
    new: dict[int, Part] = {}
    # Children come before their parents, so that a long sum needs no deep stack.
    for part in reversed(list(parts(statements))):
        if found := replacement(part):
            new[id(part)] = found
        elif any(id(child) in new for child in part.children):
            new[id(part)] = _folded(with_children(part, new))
    return tuple(cast(Statement, new.get(id(each), each)) for each in statements)


def with_children(part: P, new: Mapping[int, Part]) -> P:
    """A copy with other children. `new` has them by the identity of those that they replace."""
    members = {
        name: tuple(new.get(id(each), each) for each in value)
        if isinstance(value, tuple)
        else new.get(id(value), value)
        for name, value in vars(part).items()
    }
    return replace(part, **members)  # type: ignore[arg-type]


def _folded(part: Part) -> Part:
    match part:
        case Binary(Type.INT32 | Type.INT64 as kind, sign, Constant(_, a), Constant(_, b)):
            if sign in _FOLDED and abs(value := _FOLDED[sign](int(a), int(b))) < _SMALL:
                return Constant(kind, value)
    return part
