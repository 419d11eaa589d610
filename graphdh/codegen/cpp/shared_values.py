"""Costly functions that a kernel takes of one value in the visits of several cells.

A pseudopotential force sums `exp(-rho)` over nine neighbours, so each cell's exponential is taken
nine times. Those nine expressions are one expression, shifted. So it can be computed once for each
cell of a block, into a table that stays in the first cache, and the kernel reads that as a field:

    f = exp(-rho[1,0]) - exp(-rho[-1,0]) + ...     ==>     table = exp(-rho[0,0])
                                                           f = table[1,0] - table[-1,0] + ...

Nothing is regrouped, so this needs no fast math.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import NamedTuple, TypeGuard

from graphdh.codegen.cpp.elements import Element, element_at, load_of
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.expressions import Function, Operator
from graphdh.ir.body.substitution import with_children, with_replacements
from graphdh.ir.body.tree import Body

_CHEAP = (Function.ABS, Function.MIN, Function.MAX, Function.FLOOR, Function.CEIL)
_LEAST_USES = 3
_MOST_TABLES = 4
_MOST_NODES = 200
_WIDEST_REACH = 4
_PURE = ex.Constant | ex.Scalar | ex.Unary | ex.Binary | ex.Math | ex.Select | ex.Cast

Offset = tuple[int, ...]


class SharedValue(NamedTuple):
    store: st.Store
    """Computes the visited cell's entry of the table."""
    reach: tuple[range, ...]
    """Along each axis, the offsets at which the kernel reads the table."""


def is_costly(part: st.Part) -> TypeGuard[ex.Math]:
    return isinstance(part, ex.Math) and part.function not in _CHEAP


def share_values(
    body: Body, statements: Sequence[st.Statement], constant: Collection[str]
) -> tuple[list[SharedValue], tuple[st.Statement, ...]]:
    """The tables, and the statements that read them. `constant` has the fields that none writes."""
    found: dict[ex.Expression, dict[Offset, list[ex.Math]]] = {}
    every = list(st.nested(statements))
    values = {each.local: each.value for each in every if isinstance(each, st.Declare)}
    for assign in (each for each in every if isinstance(each, st.Assign)):
        values.pop(assign.local, None)
    for part in st.parts(statements):
        if is_costly(part) and (centred := _centred(body, part, values, constant)):
            found.setdefault(centred[0], {}).setdefault(centred[1], []).append(part)
    tables: list[SharedValue] = []
    new: dict[int, st.Part] = {}
    replaced: set[int] = set()
    for value, uses in found.items():  # An outer function comes before those in its argument.
        uses = {at: calls for at, calls in uses.items() if not replaced >= set(map(id, calls))}
        reach = tuple(range(min(axis), max(axis) + 1) for axis in zip(*uses, strict=True))
        name = f"_table{len(tables)}"
        is_free = len(tables) < _MOST_TABLES and all(array.name != name for array in body.arrays)
        if is_free and len(uses) >= _LEAST_USES and max(map(len, reach)) <= _WIDEST_REACH + 1:
            here = load_of(body, value.type, Element(name, (0,) * len(reach)))
            tables.append(SharedValue(st.Store(here, value), reach))
            for at, calls in uses.items():
                new |= dict.fromkeys(map(id, calls), load_of(body, value.type, Element(name, at)))
                replaced.update(map(id, st.parts(calls)))
    if not tables:
        return [], tuple(statements)
    kept = st.needed(with_replacements(statements, lambda part: new.get(id(part))))
    read = {part.field for part in st.parts(kept) if isinstance(part, ex.Load)}
    return [table for table in tables if table.store.target.field in read], kept


def with_calls_named(
    statements: Sequence[st.Statement], constant: Collection[str]
) -> tuple[st.Statement, ...]:
    """A variable holds each costly call that one visit makes several times, outside branches.

    Compilers would find that too, but only after they have vectorised a loop for each call.
    """
    assigned = {each.local for each in st.nested(statements) if isinstance(each, st.Assign)}
    taken = {part.name for part in st.parts(statements) if isinstance(part, ex.Local)}
    names = (name for number in count() if (name := f"call{number}") not in taken)

    def is_settled(part: st.Part) -> bool:
        if isinstance(part, ex.Place):
            return part.field in constant
        return not (isinstance(part, ex.Local) and part in assigned)

    def calls(statement: st.Statement) -> list[ex.Math]:
        found = filter(is_costly, st.parts([] if isinstance(statement, st.Branch) else [statement]))
        return [call for call in found if all(map(is_settled, st.parts([call])))]

    uses = Counter(call for statement in statements for call in calls(statement))
    named: dict[st.Part, st.Part] = {}
    result: list[st.Statement] = []

    def add(statement: st.Statement) -> None:
        result.extend(
            with_replacements([statement], lambda p: named.get(p) if is_costly(p) else None)
        )

    for statement in statements:
        for call in reversed(calls(statement)):  # Inner ones first.
            if uses[call] > 1 and call not in named:
                add(st.Declare(local := ex.Local(call.type, next(names)), call))
                named[call] = local
        add(statement)
    return tuple(result)


def _centred(
    body: Body,
    node: ex.Expression,
    values: Mapping[ex.Local, ex.Expression],
    constant: Collection[str],
) -> tuple[ex.Expression, Offset] | None:
    """The expression without variables, moved so that its lowest load is at 0; and by how much.

    None unless constant fields and scalars alone decide its value.
    """
    offsets, left = [], [node]
    for _ in range(_MOST_NODES):
        if not left:
            break
        part = left.pop()
        element = element_at(body, part) if isinstance(part, ex.Load) else None
        if element and element.field in constant:
            offsets.append(element.at[: len(body.position)])
        elif isinstance(part, ex.Local) and part in values:
            left.append(values[part])
        elif isinstance(part, _PURE):
            left += part.children
        else:
            return None
    if left or not offsets:
        return None

    def moved(part: ex.Expression) -> ex.Expression:
        if isinstance(part, ex.Local):
            return moved(values[part])
        if isinstance(part, ex.Load) and (element := element_at(body, part)):
            for axis, by in enumerate(min(offsets)):
                element = element.moved(axis, -by)
            return load_of(body, part.type, element)
        # SymPy orders operands by their names, which differ from one offset to the next.
        if isinstance(part, ex.Binary) and part.operator in (Operator.ADD, Operator.MULTIPLY):
            return ex.Binary(part.type, part.operator, *sorted(map(moved, part.children), key=repr))
        return with_children(part, {id(child): moved(child) for child in part.children})

    return moved(node), min(offsets)
