"""pystencils' C printer, several times as fast, and noting what the text relies on."""

from __future__ import annotations

from pystencils.backend.ast import PsAstNode
from pystencils.backend.ast import expressions as ex
from pystencils.backend.ast.structural import PsComment, PsPragma
from pystencils.backend.emission import CAstPrinter
from pystencils.backend.emission.base_printer import LR, Ops, PrinterCtx
from pystencils.types import PsShortArrayType

from graphdh.adapters.kernels.signature import without_hashes

_ARITHMETIC = {
    ex.PsAdd: ("+", Ops.Add),
    ex.PsSub: ("-", Ops.Sub),
    ex.PsMul: ("*", Ops.Mul),
    ex.PsDiv: ("/", Ops.Div),
}


class Printer(CAstPrinter):  # type: ignore[misc]
    """Prints the same text, but for the hashes in `ps.flow`'s comments.

    Stock tries twenty abstract classes on each of the commonest nodes.
    """

    threaded = False
    """Whether it has printed an OpenMP directive that starts threads."""
    uses_runtime = False
    """Whether it has printed a type or a function from pystencils' own headers."""

    def visit(self, node: PsAstNode, pc: PrinterCtx) -> str:
        kind = type(node)
        if kind is ex.PsSymbolExpr:
            return str(node.symbol.name)
        if kind is ex.PsConstantExpr:
            return str(self._constant_literal(node.constant))
        if kind is PsComment:
            return without_hashes(super().visit(node, pc))
        if kind not in _ARITHMETIC:
            self._note(node)
            return str(super().visit(node, pc))
        sign, operator = _ARITHMETIC[kind]
        pc.push_op(operator, LR.Left)
        left = self.visit(node.operand1, pc)
        pc.switch_branch(LR.Right)
        right = self.visit(node.operand2, pc)
        pc.pop_op()
        return str(pc.parenthesize(f"{left} {sign} {right}", operator))

    def _note(self, node: PsAstNode) -> None:
        if type(node) is PsPragma:
            self.threaded |= node.text.split()[:2] == ["omp", "parallel"]
        elif type(node) is ex.PsCall:
            self.uses_runtime |= node.function.name.startswith("pystencils::")
        self.uses_runtime |= type(getattr(node, "dtype", None)) is PsShortArrayType
