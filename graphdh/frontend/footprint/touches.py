"""The reads and writes in a cell update, found by running it on terms instead of numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from pystencils.backend.ast import expressions as ex
from pystencils.backend.ast import structural as st
from pystencils.backend.functions import PsIrFunction
from pystencils.backend.memory import BufferBasePtr
from pystencils.codegen.properties import FieldShape
from pystencils.types import PsBoolType, PsIntegerType, PsPointerType

from graphdh.frontend.footprint.terms import (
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
from graphdh.frontend.footprint.update import CellUpdate, Unanalysable

SIGNS = {
    ex.PsAdd: "+",
    ex.PsSub: "-",
    ex.PsMul: "*",
    ex.PsDiv: "/",
    ex.PsIntDiv: "/",
    ex.PsRem: "%",
    ex.PsLeftShift: "<<",
    ex.PsRightShift: ">>",
    ex.PsBitwiseAnd: "&",
    ex.PsBitwiseOr: "|",
    ex.PsBitwiseXor: "^",
    ex.PsEq: "==",
    ex.PsNe: "!=",
    ex.PsLt: "<",
    ex.PsLe: "<=",
    ex.PsGt: ">",
    ex.PsGe: ">=",
}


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


def touches(update: CellUpdate) -> Touches:
    """Raises `Unanalysable` at any node whose meaning is not known."""
    run = _Run({loop[0].name: _Value(counter(axis)) for axis, loop in enumerate(update.loops)})
    loops = tuple(tuple(run.value(bound).term for bound in loop[1:]) for loop in update.loops)
    if any(UNKNOWN in loop for loop in loops):
        raise Unanalysable("its loop bounds are not plain integer expressions")
    run.symbols |= {accumulator.name: _Value() for accumulator, _ in update.reductions}
    run.execute([*update.lookups, update.body])
    for accumulator, _ in update.reductions:
        run.use(run.symbols[accumulator.name])
    symbols = [each.declared_symbol for each in update.lookups] or [c for c, *_ in update.loops]
    position = tuple(run.symbols[symbol.name].term for symbol in symbols)
    reads, writes = (
        {location: guard for location, guard in guards.items() if guard is not FALSE}
        for guards in (run.reads, run.writes)
    )
    return Touches(reads, writes, loops, position)


class _Value(NamedTuple):
    term: Term = UNKNOWN
    reads: Guards = MappingProxyType({})
    """What the value is computed from."""


@dataclass
class _Run:
    symbols: dict[str, _Value]
    reads: Guards = field(default_factory=dict)
    writes: Guards = field(default_factory=dict)

    def use(self, *values: _Value) -> None:
        self.reads = _joined([self.reads, *(value.reads for value in values)])

    def execute(self, statements: Iterable[Any]) -> None:
        for statement in statements:
            match statement:
                case st.PsAssignment(ex.PsSymbolExpr(symbol), rhs):
                    self.symbols[symbol.name] = self.value(rhs)
                case st.PsAssignment(lhs, rhs):
                    location, indices = self._locate(lhs)
                    self.use(self.value(rhs), *indices)
                    self.writes = {**self.writes, location: TRUE}
                case st.PsBlock(inner):
                    self.execute(inner)
                case st.PsConditional(condition, then, otherwise):
                    self._branch(self.value(condition), then, otherwise)
                case st.PsComment() | st.PsPragma():
                    pass
                case _:
                    raise Unanalysable(f"it holds a {type(statement).__name__}")

    def _branch(self, condition: _Value, *blocks: Any) -> None:
        self.use(condition)
        then, otherwise = (_Run(dict(self.symbols), self.reads, self.writes) for _ in blocks)
        for run, block in zip((then, otherwise), blocks, strict=True):
            run.execute([block] if block else [])
        self.reads = _chosen(condition.term, then.reads, otherwise.reads)
        self.writes = _chosen(condition.term, then.writes, otherwise.writes)
        for name in self.symbols:
            if then.symbols[name] is not otherwise.symbols[name]:
                self.symbols[name] = _either(condition, then.symbols[name], otherwise.symbols[name])

    def value(self, node: Any) -> _Value:
        match node:
            case ex.PsSymbolExpr(symbol):
                return self.symbols.get(symbol.name) or _parameter(symbol)
            case ex.PsConstantExpr(constant):
                return _Value(number(constant.value) if _discrete(node.dtype) else UNKNOWN)
            case ex.PsUndefined() | ex.PsLiteralExpr():
                return _Value()
            case ex.PsBufferAcc() | ex.PsLookup(ex.PsBufferAcc()):
                return self._load(node)
            case ex.PsAddressOf(operand):
                location, indices = self._locate(operand)
                return _derived(UNKNOWN, [*indices, _anywhere(location.field)])
        operands = [self.value(child) for child in node.children]
        match node:
            case ex.PsTernary():
                return _either(*operands)
            case ex.PsAnd():
                return _either(operands[0], operands[1], _Value(FALSE))
            case ex.PsOr():
                return _either(operands[0], _Value(TRUE), operands[1])
            case ex.PsNot():
                return _either(operands[0], _Value(FALSE), _Value(TRUE))
            case ex.PsArrayInitList():  # Which of its items matter is decided later.
                table = term("table", *(item.term for item in operands), detail=node.shape)
                return _Value(table, {at: UNKNOWN for item in operands for at in item.reads})
        return _derived(_computed(node, [operand.term for operand in operands]), operands)

    def _locate(self, node: Any) -> tuple[Location, list[_Value]]:
        member = node.member_name if isinstance(node, ex.PsLookup) else None
        access = node.aggregate if member else node
        if not isinstance(access, ex.PsBufferAcc):
            raise Unanalysable("it writes through a pointer, or takes the address of a variable")
        indices = [self.value(index) for index in access.index]
        return Location(access.buffer.name, tuple(i.term for i in indices), member), indices

    def _load(self, node: Any) -> _Value:
        location, indices = self._locate(node)
        written = self.writes.get(location, FALSE) if location.known else FALSE
        loaded = UNKNOWN
        if location.member and len(indices) == 2 and _discrete(node.dtype):
            loaded = term("entry", indices[0].term, detail=(location.field, location.member))
        return _derived(loaded, [*indices, _Value(reads={location: select(written, FALSE, TRUE)})])


def _parameter(symbol: Any) -> _Value:
    if isinstance(symbol.dtype, PsPointerType):
        owners = symbol.get_properties(BufferBasePtr)
        return _anywhere(owners.pop().buffer.name if owners else symbol.name)
    if shapes := symbol.get_properties(FieldShape):
        return _Value(term("extent", detail=min((s.field.name, s.coordinate) for s in shapes)))
    is_scalar = _discrete(symbol.dtype) and not symbol.properties
    return _Value(term("scalar", detail=(symbol.name,)) if is_scalar else UNKNOWN)


def _anywhere(field: str) -> _Value:
    """A pointer into a field."""
    return _Value(reads={Location(field, None): UNKNOWN})


def _computed(node: Any, operands: list[Term]) -> Term:
    """The term for an operation that evaluates all its operands."""
    match node:
        case ex.PsSubscript():
            return term("pick", *operands) if operands[0].kind == "table" else UNKNOWN
        case ex.PsCall(PsIrFunction(name)) if name in OPERATORS and _plain(node.dtype):
            return applied(name, *operands)
        case ex.PsCall(_, args) if not any(isinstance(arg.dtype, PsPointerType) for arg in args):
            return UNKNOWN
        case ex.PsMemAcc() | ex.PsLookup():
            return UNKNOWN
        case ex.PsCast():
            return operands[0] if _plain(node.dtype) else UNKNOWN
        case ex.PsNeg():
            return number(0) - operands[0] if _plain(node.dtype) else UNKNOWN
        case ex.PsBinOp() if type(node) in SIGNS:
            exact = _plain(node.dtype) or isinstance(node, ex.PsRel)
            return applied(SIGNS[type(node)], *operands) if exact else UNKNOWN
        case ex.PsCall(function, _):
            raise Unanalysable(f"it passes a pointer to {function.name}")
    raise Unanalysable(f"it holds a {type(node).__name__}")


def _discrete(dtype: Any) -> bool:
    return isinstance(dtype, PsIntegerType | PsBoolType)


def _plain(dtype: Any) -> bool:
    """Whether arithmetic in this type is that of the integers: narrow and unsigned types wrap."""
    return isinstance(dtype, PsIntegerType) and dtype.signed and dtype.width >= 32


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
