"""What one visit of a kernel read, and which part of its formula failed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.evaluation import Evaluation
from graphdh.ir.body.formula import expression_text
from graphdh.ir.body.tree import Body
from graphdh.ir.observations import FailedPart, Fault, NonFinite
from graphdh.recording.non_finite.kernel_view import KernelView

_DIVISIONS = (ex.Operator.DIVIDE, ex.Function.FAST_DIVIDE)
_PRODUCTS = (*_DIVISIONS, ex.Operator.MULTIPLY, ex.Function.POW, ex.Function.EXP)
_GROWING = (ex.Function.EXP, ex.Function.SINH, ex.Function.COSH, ex.Function.TAN)


def explained(origin: NonFinite, view: KernelView, visit: int, label: int) -> NonFinite:
    """The origin with what one of the view's visits read, and the node whose label this is."""
    body, evaluation = view.launch.kernel.body, view.evaluate(slice(visit, visit + 1), True)
    assert body
    node = evaluation.failed_node(label)
    inputs = list(_inputs(body, node))
    reads = {
        expression_text(body, each): evaluation.value_of(each)
        for each in inputs
        if isinstance(each, ex.Load | ex.Member | ex.Scalar) and each.type.is_float
    }
    origin = replace(origin, reads=tuple(reads.items()))
    if node is None or any(isinstance(each, ex.Random | ex.OpaqueValue) for each in inputs):
        return origin  # The values of its parts are not known.
    vanished = (each for each in inputs[::-1] if _underflows(each, evaluation))
    part = FailedPart(
        _fault(node, evaluation),
        expression_text(body, node),
        _with_values(body, node, evaluation),
        str(node.type),
        next((_with_values(body, each, evaluation) for each in vanished), ""),
    )
    return replace(origin, part=part)


def _inputs(body: Body, node: ex.Expression | None) -> Iterator[ex.Expression]:
    """The nodes that its value rests on, through variables too; for None, all that is stored."""
    definitions: dict[str, list[ex.Expression]] = {}
    stored = []
    for statement in st.nested(body.essential):
        if isinstance(statement, st.Declare | st.Assign):
            definitions.setdefault(statement.local.name, []).append(statement.value)
        elif isinstance(statement, st.Store):
            stored.append(statement.value)
    roots: list[ex.Expression] = [node] if node else stored
    for root in roots:  # The list grows.
        for part in st.parts([root]):
            assert isinstance(part, ex.Value)
            yield part
            if isinstance(part, ex.Local):
                roots += definitions.pop(part.name, ())


def _operation(node: ex.Expression) -> ex.Operator | ex.Function | None:
    if isinstance(node, ex.Binary):
        return node.operator
    return node.function if isinstance(node, ex.Math) else None


def _fault(node: ex.Expression, evaluation: Evaluation) -> Fault:
    operands, operation = _values(node.children, evaluation), _operation(node)
    if operation in _DIVISIONS and operands[1] == 0:
        return Fault.DIVISION_BY_ZERO
    if operation is ex.Function.POW and np.isinf(evaluation.value_of(node)):
        return Fault.OVERFLOW if operands[0] else Fault.DIVISION_BY_ZERO
    grows = operation in (*_GROWING, *_DIVISIONS)
    return Fault.DOMAIN if isinstance(node, ex.Math) and not grows else Fault.OVERFLOW


def _underflows(node: ex.Expression, evaluation: Evaluation) -> bool:
    if not (node.type.is_float and (_operation(node) in _PRODUCTS or isinstance(node, ex.Cast))):
        return False
    operands = _values(node.children, evaluation)
    return bool(evaluation.value_of(node) == 0 and all(operands) and np.isfinite(operands).all())


def _values(nodes: Iterable[ex.Expression], evaluation: Evaluation) -> list[float]:
    return [evaluation.value_of(each) for each in nodes]


def _with_values(body: Body, node: ex.Expression, evaluation: Evaluation) -> str:
    """Such as "1/0 = inf"."""
    values = _values(node.children, evaluation)
    numbers = [ex.Constant(ex.Type.FLOAT64, value, _number(value)) for value in values]
    match node:
        case ex.Binary():
            shown: ex.Expression = replace(node, left=numbers[0], right=numbers[1])
        case ex.Math():
            shown = replace(node, arguments=tuple(numbers))
        case _:
            return f"{node.type}({_number(values[0])}) = {_number(evaluation.value_of(node))}"
    return f"{expression_text(body, shown)} = {_number(evaluation.value_of(node))}"


def _number(value: float) -> str:
    return f"{value:.6g}"
