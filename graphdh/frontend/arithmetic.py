"""A kernel's body, if it means the same for vectors of cells as for one cell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from pystencils.backend.ast import expressions as ex
from pystencils.backend.ast.structural import PsAssignment, PsComment, PsDeclaration
from pystencils.backend.emission.base_printer import PrinterCtx
from pystencils.types import PsIeeeFloatType

from graphdh.frontend.printer import Printer

PlainArithmetic: TypeAlias = tuple[str, list[tuple[str, tuple[int, ...]]], list[tuple[str, str]]]
"""The fields of an `Arithmetic`, in built-in types."""

_OPERATORS = (ex.PsAdd, ex.PsSub, ex.PsMul, ex.PsDiv, ex.PsNeg)
_CTYPES = {32: "float", 64: "double"}


class _NotArithmetic(Exception):
    pass


def print_arithmetic(statements: Sequence[Any], counters: Sequence[Any]) -> PlainArithmetic | None:
    """`counters` are the symbols of the loops, by axis."""
    printer, place = _Printer(counters), PrinterCtx()
    assignments = []
    try:
        for each in (each for each in statements if type(each) is not PsComment):
            stores = type(each) is PsAssignment and type(each.lhs) is ex.PsBufferAcc
            if not (stores or type(each) is PsDeclaration):
                return None
            assignments.append((printer.visit(each.lhs, place), printer.visit(each.rhs, place)))
    except _NotArithmetic:
        return None
    ctypes = {_CTYPES.get(width) for width in printer.widths}
    ctype = ctypes.pop() if len(ctypes) == 1 else None
    stored = any(target.startswith("@") for target, _ in assignments)
    return (ctype, list(printer.elements), assignments) if ctype and stored else None


class _Printer(Printer):
    def __init__(self, counters: Sequence[Any]) -> None:
        super().__init__()
        self.elements: dict[tuple[str, tuple[int, ...]], int] = {}
        self.widths: set[int] = set()
        self._counters = counters

    def visit(self, node: Any, pc: Any) -> str:
        kind = type(node)
        known = kind in (ex.PsBufferAcc, ex.PsSymbolExpr, ex.PsConstantExpr, *_OPERATORS)
        if not known or type(node.dtype) is not PsIeeeFloatType:
            raise _NotArithmetic
        if kind is ex.PsSymbolExpr and node.symbol.name.startswith("_"):  # as the loops' own do
            raise _NotArithmetic
        if kind is ex.PsConstantExpr and not math.isfinite(node.constant.value):
            raise _NotArithmetic
        self.widths.add(node.dtype.width)
        if kind is not ex.PsBufferAcc:
            return super().visit(node, pc)
        if len(node.index) < len(self._counters):
            raise _NotArithmetic
        element = node.buffer.name, tuple(self._offset(*each) for each in enumerate(node.index))
        return f"@{self.elements.setdefault(element, len(self.elements))}"

    def _offset(self, axis: int, index: Any) -> int:
        if axis < len(self._counters):
            counter = index.operand1 if type(index) is ex.PsAdd else index
            if counter is index or getattr(counter, "symbol", None) != self._counters[axis]:
                raise _NotArithmetic
            index = index.operand2
        if type(index) is not ex.PsConstantExpr:
            raise _NotArithmetic
        return int(index.constant.value)
