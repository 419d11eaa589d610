"""Exact arithmetic in place of a GPU's fast division and roots, which no CPU target has."""

from __future__ import annotations

from pystencils.backend.ast import PsAstNode
from pystencils.backend.ast.expressions import PsCall, PsExpression
from pystencils.backend.constants import PsConstant
from pystencils.backend.functions import MathFunctions, PsGpuIntrinsicFunction, PsMathFunction
from pystencils.backend.kernelcreation import Typifier

from graphdh.adapters.kernels.capture import Driver


def without_intrinsics(driver: type[Driver]) -> type[Driver]:
    """A code generator that replaces them in each body that it parses."""

    class Exact(driver):  # type: ignore[misc]
        def parse_kernel_body(self, *arguments: object) -> PsAstNode:
            return _exact(super().parse_kernel_body(*arguments), Typifier(self._ctx))

    return Exact


def _exact(node: PsAstNode, typify: Typifier) -> PsAstNode:
    node.children = [_exact(child, typify) for child in node.children]
    if not (isinstance(node, PsCall) and isinstance(node.function, PsGpuIntrinsicFunction)):
        return node
    sqrt = PsMathFunction(MathFunctions.Sqrt)
    exact = {
        "dividef": lambda a, b: a / b,
        "sqrt_rn": sqrt,
        "rsqrt_rn": lambda a: PsExpression.make(PsConstant(1)) / sqrt(a),
    }
    return typify.typify_expression(exact[node.function.name](*node.args), node.dtype)[0]
