"""pystencils' C printer, several times as fast."""

from __future__ import annotations

from typing import Any

from pystencils.backend.ast import expressions as ex
from pystencils.backend.emission import CAstPrinter
from pystencils.backend.emission.base_printer import LR, Ops

_ARITHMETIC = {
    ex.PsAdd: ("+", Ops.Add),
    ex.PsSub: ("-", Ops.Sub),
    ex.PsMul: ("*", Ops.Mul),
    ex.PsDiv: ("/", Ops.Div),
}


class Printer(CAstPrinter):  # type: ignore[misc]
    """Prints the same text. Stock tries twenty abstract classes on each of the commonest nodes."""

    def visit(self, node: Any, pc: Any) -> str:
        kind = type(node)
        if kind is ex.PsSymbolExpr:
            return str(node.symbol.name)
        if kind is ex.PsConstantExpr:
            return str(self._constant_literal(node.constant))
        if kind not in _ARITHMETIC:
            return str(super().visit(node, pc))
        sign, operator = _ARITHMETIC[kind]
        pc.push_op(operator, LR.Left)
        left = self.visit(node.operand1, pc)
        pc.switch_branch(LR.Right)
        right = self.visit(node.operand2, pc)
        pc.pop_op()
        return str(pc.parenthesize(f"{left} {sign} {right}", operator))
