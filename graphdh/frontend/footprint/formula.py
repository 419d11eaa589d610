"""A cell update as text, and the arithmetic that it takes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

from pystencils.backend.ast import expressions as ex
from pystencils.backend.ast import structural as st
from pystencils.types import PsIeeeFloatType, PsStructType

from graphdh.frontend.footprint.stencil import Stencil
from graphdh.frontend.footprint.touches import SIGNS

_SIGNS = {**SIGNS, ex.PsAnd: "and", ex.PsOr: "or"}
_LEVELS = ["if", "or", "and", "not", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %"]
_BINDING = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_ATOM = len(_LEVELS)


def formula(stencil: Stencil) -> tuple[str, ...]:
    """One assignment a line, in Python's notation. `f[1,0](2)` is component 2 of a neighbour."""
    return tuple(_Printer(stencil).lines(stencil.update.body))


def operations(stencil: Stencil) -> int:
    """The floating-point operations as written, but for those that no cell has to repeat."""
    update = stencil.update
    varying = {loop[0].name for loop in update.loops} | {s.name for s, _ in update.reductions}

    def count(node: Any) -> int | None:
        """None for an expression that is the same in every cell."""
        counts = [each for each in map(count, node.children) if each is not None]
        match node:
            case ex.PsSymbolExpr(symbol):
                return 0 if symbol.name in varying else None
            case st.PsAssignment(ex.PsSymbolExpr(symbol), _) if counts:
                varying.add(symbol.name)
        return sum(counts) + _is_arithmetic(node) if counts else None

    return count(st.PsBlock([*update.lookups, update.body])) or 0


def _is_arithmetic(node: Any) -> bool:
    match node:
        case ex.PsMul(ex.PsConstantExpr(factor), _) if abs(factor.value) == 1:
            return False
        case ex.PsBinOp() | ex.PsCall():
            return isinstance(node.dtype, PsIeeeFloatType)
    return False


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class _Printer:
    def __init__(self, stencil: Stencil) -> None:
        update = stencil.update
        self._stencil = stencil
        self._results = {symbol.name: name for symbol, name in update.reductions}
        self._counters = [loop[0].name for loop in update.loops]
        self._position = [each.declared_symbol.name for each in update.lookups] or self._counters

    def lines(self, node: Any, indent: str = "") -> Iterator[str]:
        match node:
            case st.PsAssignment(lhs, rhs) if not isinstance(rhs, ex.PsUndefined):
                yield f"{indent}{self.text(lhs).text} = {self.text(rhs).text}"
            case st.PsBlock(statements):
                for statement in statements:
                    yield from self.lines(statement, indent)
            case st.PsConditional(condition, then, otherwise):
                yield f"{indent}if {self.text(condition).text}:"
                yield from self.lines(then, indent + "  ")
                if otherwise:
                    yield f"{indent}else:"
                    yield from self.lines(otherwise, indent + "  ")

    def text(self, node: Any) -> _Text:
        match node:
            case ex.PsSymbolExpr(symbol):
                return _Text(self._results.get(symbol.name, symbol.name))
            case ex.PsConstantExpr(constant):
                text = str(constant.value).removesuffix(".0")
                return _Text(text, _BINDING["*"] if text.startswith("-") else _ATOM)
            case ex.PsLiteralExpr(literal):
                return _Text(literal.text)
            case ex.PsBufferAcc():
                return _Text(self._access(node))
            case ex.PsLookup(aggregate, member):
                return _Text(f"{self.text(aggregate).text}.{member}")
            case ex.PsCast(_, operand):
                return self.text(operand)
            case ex.PsNeg(operand):
                return _Text(f"-{self.text(operand).within(_BINDING['*'])}", _BINDING["*"])
            case ex.PsNot(operand):
                return _Text(f"not {self.text(operand).within(_ATOM)}", _BINDING["not"])
            case ex.PsTernary(condition, then, otherwise):
                first, test = (self.text(each).within(1) for each in (then, condition))
                return _Text(f"{first} if {test} else {self.text(otherwise).text}", 0)
            case ex.PsBinOp(left, right):
                return _infix(self.text(left), _SIGNS[type(node)], self.text(right))
        parts = [self.text(child).text for child in node.children]
        match node:
            case ex.PsArrayInitList():
                return _Text(f"[{', '.join(parts)}]")
            case ex.PsSubscript() | ex.PsMemAcc():
                return _Text(f"{parts[0]}[{','.join(parts[1:])}]")
            case ex.PsCall(function, _):
                return _Text(function.name + f"({', '.join(parts)})" * bool(parts))
        return _Text(f"address({', '.join(parts)})")

    def _access(self, node: Any) -> str:
        name = node.buffer.name
        rank = self._stencil.rank(name) if name in self._stencil.fields else len(node.index) - 1
        own = self._counters if self._stencil.is_list(name) else self._position
        text = f"{name}[{','.join(map(self._offset, node.index[:rank], chain(own, repeat(None))))}]"
        values = node.buffer.shape[rank:]
        scalar = [getattr(length, "value", None) for length in values] in ([], [1])
        if scalar or isinstance(node.buffer.element_type, PsStructType):
            return text
        return f"{text}({','.join(self.text(index).text for index in node.index[rank:])})"

    def _offset(self, index: Any, counter: str | None) -> str:
        """An index without the counter that it is relative to. An absolute one starts with @."""
        match index:
            case ex.PsSymbolExpr(symbol) if symbol.name == counter:
                return "0"
            case ex.PsAdd(ex.PsSymbolExpr(symbol), offset) if symbol.name == counter:
                return self.text(offset).text
            case ex.PsAdd(offset, ex.PsSymbolExpr(symbol)) if symbol.name == counter:
                return self.text(offset).text
            case ex.PsSub(ex.PsSymbolExpr(symbol), offset) if symbol.name == counter:
                return self.text(ex.PsNeg(offset)).text
        return "@" + self.text(index).within(_ATOM)


def _infix(left: _Text, sign: str, right: _Text) -> _Text:
    """SymPy knows only sums, products and powers: give the text its minus and its fractions."""
    binding, product = _BINDING[sign], _BINDING["*"]
    if sign == "+" and right.binding >= product and right.text.startswith("-"):
        sign, right = "-", _Text(right.text[1:], product)
    if sign == "*" and right.binding == product and right.text.startswith("1/"):
        return _Text(left.within(product) + right.text[1:], product)
    if sign == "*" and left.text == "-1":
        return _Text(f"-{right.within(product)}", product)
    # Python chains comparisons, so one inside another needs parentheses on the left too.
    first = left.within(binding + (binding == _BINDING["=="]))
    gap = "" if sign in "*/" else " "
    return _Text(f"{first}{gap}{sign}{gap}{right.within(binding + 1)}", binding)
