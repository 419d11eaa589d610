"""A kernel's body as text for a reader, and the arithmetic that it takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, repeat, zip_longest
from typing import NamedTuple, assert_never

import numpy as np

from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.tree import ArrayKind, Body

_LEVELS = ["if", "or", "and", "not", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %"]
_BINDING = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_ATOM = len(_LEVELS)


def formula(body: Body) -> tuple[str, ...]:
    """One assignment a line, in Python's notation. `f[1,0](2)` is component 2 of a neighbour."""
    return tuple(_Printer(body).lines(body.statements))


def expression_text(body: Body, node: ex.Expression) -> str:
    """One of its expressions, as `formula` would show it."""
    return _Printer(body).text(node).text


def operations(body: Body) -> int:
    """The floating-point operations as written, but for those that no cell has to repeat."""
    varying: set[str] = set()

    def count(part: st.Part) -> int | None:
        """None for an expression that is the same in every cell."""
        counts = [each for each in map(count, part.children) if each is not None]
        match part:
            case ex.Counter():
                return 0
            case ex.Local(_, name):
                return 0 if name in varying else None
            case st.Declare(local) | st.Assign(local) if counts:
                varying.add(local.name)
            case st.Reduce(_, _, value):
                return sum(counts) + value.type.is_float
        return sum(counts) + _is_arithmetic(part) if counts else None

    return sum(count(statement) or 0 for statement in (*body.coordinates, *body.statements))


def _is_arithmetic(part: st.Part) -> bool:
    match part:
        case ex.Binary(_, ex.Operator.MULTIPLY, ex.Constant(_, factor)) if abs(factor) == 1:
            return False
        case ex.Binary() | ex.Math():
            return part.type.is_float
    return False


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class _Printer:
    def __init__(self, body: Body) -> None:
        self._body = body

    def lines(self, statements: Iterable[st.Statement], indent: str = "") -> Iterator[str]:
        for statement in statements:
            match statement:
                case st.Declare(target, value) | st.Assign(target, value) | st.Store(target, value):
                    if not isinstance(value, ex.Undefined):
                        yield f"{indent}{self.text(target).text} = {self.text(value).text}"
                case st.Reduce(result, st.Reduction.MIN | st.Reduction.MAX as extreme, value):
                    yield f"{indent}{result} = {extreme}({result}, {self.text(value).text})"
                case st.Reduce(result, sign, value):
                    yield f"{indent}{result} = {_infix(_Text(result), sign, self.text(value)).text}"
                case st.Branch(condition, then, otherwise):
                    yield f"{indent}if {self.text(condition).text}:"
                    yield from self.lines(then, indent + "  ")
                    if otherwise:
                        yield f"{indent}else:"
                        yield from self.lines(otherwise, indent + "  ")
                case st.OpaqueStatement(reason):
                    yield f"{indent}...  # {reason}"
                case _:
                    assert_never(statement)

    def text(self, node: ex.Expression) -> _Text:
        match node:
            case ex.Binary(_, operator, left, right):
                return _infix(self.text(left), operator, self.text(right))
            case ex.Local(_, name) | ex.Scalar(_, name):
                return _Text(name)
            case ex.Constant(kind, value, name):
                text = name or str(np.dtype(kind).type(value)).removesuffix(".0")
                return _Text(text, _BINDING["*"] if text.startswith("-") else _ATOM)
            case ex.Load():
                return _Text(self._place(node))
            case ex.Member():
                return _Text(f"{self._place(node)}.{node.member}")
            case ex.Address(_, field, index, member):
                place = self._place(node) if index else field
                return _Text(f"address({place}{'.' * bool(member)}{member})")
            case ex.Counter(_, axis):
                return _Text("sparse_idx" if self._body.index_list else f"ctr_{axis}")
            case ex.Extent(_, field, axis):
                return _Text(f"{field}.shape[{axis}]")
            case ex.Stride(_, field, axis):
                return _Text(f"{field}.strides[{axis}]")
            case ex.Undefined():
                return _Text("undefined")
            case ex.Cast(_, operand):
                return self.text(operand)
            case ex.Unary(_, ex.UnaryOperator.NOT, operand):
                return _Text(f"not {self.text(operand).within(_ATOM)}", _BINDING["not"])
            case ex.Unary(_, _, operand):
                return _Text(f"-{self.text(operand).within(_BINDING['*'])}", _BINDING["*"])
            case ex.Select(_, condition, then, otherwise):
                first, test = (self.text(each).within(1) for each in (then, condition))
                return _Text(f"{first} if {test} else {self.text(otherwise).text}", 0)
            case ex.Table(_, _, items):
                return _Text(f"[{self._listed(items)}]")
            case ex.Item(_, table, index):
                return _Text(f"{self.text(table).text}[{self._listed(index, ',')}]")
            case ex.Math(_, function, arguments):
                return _Text(f"{function}({self._listed(arguments)})")
            case ex.Random(kind):
                return _Text(f"philox_{kind}({self._listed(node.children)})")
            case ex.OpaqueValue(_, _, operands, name) if name:
                return _Text(f"{name}({self._listed(operands)})")
            case ex.OpaqueValue(_, code, operands):
                texts = (self.text(each).within(_ATOM) for each in operands)
                return _Text("".join(chain(*zip_longest(code, texts, fillvalue=""))))
            case _:
                assert_never(node)

    def _listed(self, nodes: Iterable[ex.Expression], separator: str = ", ") -> str:
        return separator.join(self.text(node).text for node in nodes)

    def _place(self, place: ex.Place) -> str:
        body, array = self._body, self._body.array(place.field)
        visited = [body.sweeps[0].counter] if array.kind is ArrayKind.INDEX_LIST else body.position
        offsets = map(self._offset, place.index[: array.dimensions], chain(visited, repeat(None)))
        text = f"{array.name}[{','.join(offsets)}]"
        if array.members or array.value_shape in ((), (1,)):
            return text
        return f"{text}({self._listed(place.index[array.dimensions :], ',')})"

    def _offset(self, index: ex.Expression, visited: ex.Expression | None) -> str:
        """An index without the position that it is relative to. An absolute one starts with @."""
        offset = visited and ex.offset_from(visited, index)
        return self.text(offset).text if offset else "@" + self.text(index).within(_ATOM)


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
