"""Exact arithmetic in place of a GPU's fast division and roots, which no CPU target has."""

from __future__ import annotations

from typing import Any

from pystencils.backend.ast.expressions import PsCall, PsExpression
from pystencils.backend.constants import PsConstant
from pystencils.backend.functions import MathFunctions, PsGpuIntrinsicFunction, PsMathFunction
from pystencils.backend.kernelcreation import Typifier


def without_intrinsics(driver: Any) -> Any:
    """The code generator, changed to replace them in each body that it parses."""
    parse, typify = driver.parse_kernel_body, Typifier(driver._ctx)
    driver.parse_kernel_body = lambda *args: _exact(parse(*args), typify)
    return driver


def _exact(node: Any, typify: Any) -> Any:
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
