"""The reads and writes of one cell's update, found by running it on terms instead of numbers.

Each value carries the locations that it was computed from, and for each the condition under which
that is so. They count as read only once the value reaches a store, a reduction or a branch:

    t = u[1,0]                          t          from {u[1,0]: always}
    s = u[0,1]                          s          from {u[0,1]: always}, and never used
    v[0,0] = t if x < 4 else u[0,0]     reads  {u[1,0]: x < 4,  u[0,0]: not x < 4}
                                        writes {v[0,0]: always}

A condition on floating-point values is `UNKNOWN`. What both of its branches touch is still certain.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import NamedTuple, TypeAlias, assert_never

from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.tree import Body
from graphdh.ir.errors import Unanalysable
from graphdh.ir.indexing.terms import (
    FALSE,
    OPERATORS,
    TRUE,
    UNKNOWN,
    Term,
    any_of,
    applied,
    counter,
    number,
    select,
    term,
)

_UNBOUNDED = (ex.Type.INT32, ex.Type.INT64)
"""Arithmetic in these types is that of the integers. Narrow and unsigned ones wrap round."""


class Location(NamedTuple):
    field: str
    indices: tuple[Term, ...] | None
    """One for each axis of the array, and perhaps a last one that is 0. None for anywhere."""
    member: str | None = None

    @property
    def known(self) -> bool:
        """Whether an equal location is the same place."""
        return self.indices is not None and UNKNOWN not in self.indices


Guards: TypeAlias = Mapping[Location, Term]
"""The condition under which each location is touched."""


@dataclass(frozen=True)
class Touches:
    reads: Guards
    """Only of values that reach a result, and that the cell's update has not itself written."""
    writes: Guards
    loops: tuple[tuple[Term, ...], ...]
    """The start, stop and step of each counter."""
    position: tuple[Term, ...]
    """The coordinates of the visited cell."""
    copied: Mapping[Location, Location | None]
    """For each write, the one location whose value it stores unchanged, if there is one."""
    sources: Mapping[Location, Guards]
    """For each write, the reads that decide its value. A reduction's is its whole result."""
    choices: tuple[tuple[frozenset[Location], frozenset[Location]], ...]
    """For each condition on values, the reads of its one branch and those of its other."""


def touches(body: Body) -> Touches:
    """Raises `Unanalysable` if they cannot be known."""
    run = _Run({})
    loops = tuple(tuple(run.value(b).term for b in sweep.bounds) for sweep in body.sweeps_by_axis)
    if any(UNKNOWN in loop for loop in loops):
        raise Unanalysable("its loop bounds are not plain integer expressions")
    run.execute([*body.coordinates, *body.statements])
    position = tuple(run.value(each).term for each in body.position)
    reads, writes = (
        {location: guard for location, guard in guards.items() if guard is not FALSE}
        for guards in (run.reads, run.writes)
    )
    copied = {to: run.copied[to] for to in writes}
    return Touches(reads, writes, loops, position, copied, run.sources, tuple(run.choices))


class _Value(NamedTuple):
    term: Term = UNKNOWN
    reads: Guards = MappingProxyType({})
    """What the value is computed from."""
    loaded_from: Location | None = None
    """Set if it is an element of an array, as it stands there."""


@dataclass
class _Run:
    variables: dict[str, _Value]
    reads: Guards = field(default_factory=dict)
    writes: Guards = field(default_factory=dict)
    sources: dict[Location, Guards] = field(default_factory=dict)
    copied: dict[Location, Location | None] = field(default_factory=dict)
    """The runs of all branches share it, and `choices`."""
    choices: list[tuple[frozenset[Location], frozenset[Location]]] = field(default_factory=list)

    def use(self, *values: _Value) -> None:
        self.reads = _joined([self.reads, *(value.reads for value in values)])

    def execute(self, statements: Iterable[st.Statement]) -> None:
        for statement in statements:
            match statement:
                case st.Declare(local, value) | st.Assign(local, value):
                    self.variables[local.name] = self.value(value)
                case st.Store(target, value):
                    location, indices = self._locate(target)
                    stored = self.value(value)
                    self.use(stored, *indices)
                    self.sources[location] = _derived(UNKNOWN, [stored, *indices]).reads
                    if self.copied.setdefault(location, stored.loaded_from) != stored.loaded_from:
                        self.copied[location] = None
                    self.writes = {**self.writes, location: TRUE}
                case st.Reduce(result, _, value):
                    self.use(part := self.value(value))
                    location = Location(result, None)
                    self.sources[location] = _joined([self.sources.get(location, {}), part.reads])
                case st.Branch():
                    self._branch(statement)
                case st.OpaqueStatement(reason):
                    raise Unanalysable(reason)
                case _:
                    assert_never(statement)

    def _branch(self, branch: st.Branch) -> None:
        condition = self.value(branch.condition)
        self.use(condition)
        then, otherwise = (
            replace(self, variables=dict(self.variables), sources=dict(self.sources))
            for _ in range(2)
        )
        then.execute(branch.then)
        otherwise.execute(branch.otherwise)
        self.reads = _chosen(condition.term, then.reads, otherwise.reads)
        self.writes = _chosen(condition.term, then.writes, otherwise.writes)
        for name in self.variables:
            first, second = then.variables[name], otherwise.variables[name]
            if first is not second:
                self.variables[name] = self._choose(condition, first, second)
        for location in {**then.sources, **otherwise.sources}:
            first, second = (_Value(reads=r.sources.get(location, {})) for r in (then, otherwise))
            if first.reads is not second.reads:
                self.sources[location] = self._choose(condition, first, second).reads

    def _choose(self, condition: _Value, then: _Value, otherwise: _Value) -> _Value:
        if condition.term is UNKNOWN:
            self.choices.append((frozenset(then.reads), frozenset(otherwise.reads)))
        return _either(condition, then, otherwise)

    def value(self, node: ex.Expression) -> _Value:
        match node:
            case ex.Binary(kind, operator, left, right):
                return _binary(kind, operator, self.value(left), self.value(right))
            case ex.Local(_, name):
                return self.variables[name]
            case ex.Constant(kind, value):
                return _Value(UNKNOWN if kind.is_float else number(int(value)))
            case ex.Counter(_, axis):
                return _Value(counter(axis))
            case ex.Load() | ex.Member():
                return self._load(node)
            case ex.Scalar(kind, name):
                return _Value(UNKNOWN if kind.is_float else term("scalar", detail=(name,)))
            case ex.Extent(_, name, axis):
                return _Value(term("extent", detail=(name, axis)))
            case ex.Stride() | ex.Undefined():
                return _Value()
            case ex.Address(_, name, index):
                anywhere = _Value(reads={Location(name, None): UNKNOWN})
                return _derived(UNKNOWN, [*map(self.value, index), anywhere])
            case ex.Select():
                return self._choose(*map(self.value, node.children))
            case ex.Unary(_, ex.UnaryOperator.NOT, operand):
                return _either(self.value(operand), _Value(FALSE), _Value(TRUE))
            case ex.Unary(kind, _, operand):
                return _binary(kind, ex.Operator.SUBTRACT, _Value(number(0)), self.value(operand))
            case ex.Table(_, shape, items):  # Which of its items matter is decided later.
                values = [self.value(item) for item in items]
                table = term("table", *(value.term for value in values), detail=shape)
                return _Value(table, {at: UNKNOWN for value in values for at in value.reads})
            case ex.Item() | ex.Math() | ex.Cast() | ex.Random() | ex.OpaqueValue():
                operands = [self.value(child) for child in node.children]
                return _derived(_computed(node, [each.term for each in operands]), operands)
            case _:
                assert_never(node)

    def _locate(self, node: ex.Load | ex.Member) -> tuple[Location, list[_Value]]:
        member = node.member if isinstance(node, ex.Member) else None
        indices = [self.value(index) for index in node.index]
        return Location(node.field, tuple(i.term for i in indices), member), indices

    def _load(self, node: ex.Load | ex.Member) -> _Value:
        location, indices = self._locate(node)
        written = self.writes.get(location, FALSE) if location.known else FALSE
        loaded = UNKNOWN
        if location.member and len(indices) == 2 and not node.type.is_float:
            loaded = term("entry", indices[0].term, detail=(location.field, location.member))
        own = self.sources[location] if written is TRUE else {}
        reads = {**own, location: own.get(location, select(written, FALSE, TRUE))}
        value = _derived(loaded, [*indices, _Value(reads=reads)])
        return value._replace(loaded_from=None if location.member else location)


def _binary(kind: ex.Type, operator: ex.Operator, left: _Value, right: _Value) -> _Value:
    if operator is ex.Operator.AND:
        return _either(left, right, _Value(FALSE))
    if operator is ex.Operator.OR:
        return _either(left, _Value(TRUE), right)
    exact = kind in _UNBOUNDED or operator.compares
    return _derived(applied(operator, left.term, right.term) if exact else UNKNOWN, [left, right])


def _computed(node: ex.Expression, operands: list[Term]) -> Term:
    """The term for an operation that evaluates all its operands."""
    match node:
        case ex.Item() if operands[0].kind == "table":
            return term("pick", *operands)
        case ex.Math(kind, function) if function in OPERATORS and kind in _UNBOUNDED:
            return applied(function, *operands)
        case ex.Cast(kind) if kind in _UNBOUNDED:
            return operands[0]
    return UNKNOWN


def _derived(result: Term, operands: Iterable[_Value]) -> _Value:
    return _Value(result, _joined([operand.reads for operand in operands]))


def _either(condition: _Value, then: _Value, otherwise: _Value) -> _Value:
    reads = _chosen(condition.term, then.reads, otherwise.reads)
    result = select(condition.term, then.term, otherwise.term)
    return _Value(result, _joined([condition.reads, reads]))


def _joined(parts: list[Guards]) -> Guards:
    joined: dict[Location, Term] = {}
    for guards in parts:
        for location, guard in guards.items():
            before = joined.setdefault(location, guard)
            if before is not guard:
                joined[location] = any_of(before, guard)
    return joined


def _chosen(condition: Term, then: Guards, otherwise: Guards) -> Guards:
    return {
        location: select(condition, then.get(location, FALSE), otherwise.get(location, FALSE))
        for location in {**then, **otherwise}
    }
