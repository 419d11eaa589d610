"""Works a kernel's body out with NumPy, to learn where each NaN or infinity in it comes from.

Every value carries a *label*, which is 0 where the value is finite. A label is inherited from the
operands, the highest one winning. Where finite operands give a result that is not, the node has
*failed*, and the label is its own. A value that a select discards passes no label on, and neither
does the infinity in `1/inf`.

All the given visits are worked out at once, each as if it were the first: no array is changed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, assert_never

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.tree import Body

Numbers: TypeAlias = NDArray[Any]
Labels: TypeAlias = NDArray[np.int64]

INHERITED = 1 << 24
"""The labels that the caller gives to an array's elements lie above this, and nodes' below."""
GIVEN = 1 << 62
"""The label of a constant or a scalar that is not finite. It wins over all others."""

_NONE: Labels = np.zeros((), np.int64)


class Labelled(NamedTuple):
    values: Numbers
    labels: Labels = _NONE


class Stored(NamedTuple):
    """What one `Store` does, with an entry for each visit."""

    field: str
    at: tuple[Numbers, ...]
    active: NDArray[np.bool_]
    """False where a branch leaves it out."""
    result: Labelled


class Evaluation:
    """Some visits of one kernel call."""

    def __init__(
        self,
        body: Body,
        counters: Mapping[int, Numbers],
        arrays: Mapping[str, Labelled],
        scalars: Mapping[str, int | float],
        keeps_values: bool = False,
    ) -> None:
        """`counters` has an entry for each visit, by axis. `arrays` are as the kernel indexes them.
        A random number, or any other opaque value, is taken to be 0.5."""
        self._counters, self._arrays, self._scalars = counters, arrays, scalars
        self._locals: dict[str, Labelled] = {}
        self._nodes = list(st.parts(body.essential))
        self._own_labels = {id(node): INHERITED - 1 - n for n, node in enumerate(self._nodes)}
        self._values: dict[int, Numbers] | None = {} if keeps_values else None
        self.stores: list[Stored] = []
        with np.errstate(all="ignore"):
            self._run(body.essential, np.ones(len(next(iter(counters.values()))), np.bool_))

    def failed_node(self, label: int) -> ex.Expression | None:
        """The node whose own label this is, if any has it."""
        position = INHERITED - 1 - label
        node = self._nodes[position] if position < len(self._nodes) else None
        return node if isinstance(node, ex.Value) else None

    def value_of(self, node: ex.Expression) -> float:
        """In the first visit, if it `keeps_values`."""
        assert self._values is not None
        return float(self._values[id(node)].flat[0])

    def _run(self, statements: Iterable[st.Statement], active: NDArray[np.bool_]) -> None:
        for statement in statements:
            match statement:
                case st.Declare(local, value):
                    self._locals[local.name] = self.expression(value)
                case st.Assign(local, value):
                    old = self._locals[local.name]
                    self._locals[local.name] = _chosen(active, self.expression(value), old)
                case st.Store(ex.Load() as target, value):
                    index = self._index(target, [self.expression(each) for each in target.index])
                    spread = (np.broadcast_to(each, active.shape) for each in index)
                    result = (np.broadcast_to(v, active.shape) for v in self.expression(value))
                    self.stores.append(
                        Stored(target.field, tuple(spread), active, Labelled(*result))
                    )
                case st.Branch(condition, then, otherwise):
                    holds = self.expression(condition).values.astype(np.bool_)
                    self._run(then, active & holds)
                    self._run(otherwise, active & ~holds)
                case st.Store() | st.Reduce() | st.OpaqueStatement():
                    pass
                case _:
                    assert_never(statement)

    def expression(self, root: ex.Expression) -> Labelled:
        # Backwards, each node comes after its children, and finds the first on top of the stack.
        stack: list[Labelled] = []
        for node in reversed(list(st.parts([root]))):
            assert isinstance(node, ex.Value)
            stack.append(self._node(node, [stack.pop() for _ in node.children]))
            if self._values is not None:
                self._values[id(node)] = stack[-1].values
        return stack[0]

    def _node(self, node: ex.Expression, operands: Sequence[Labelled]) -> Labelled:
        values = [each.values for each in operands]
        match node:
            case ex.Constant(kind, value):
                return _given(value, kind)
            case ex.Scalar(kind, name):
                return _given(self._scalars[name], kind)
            case ex.Local(_, name):
                return self._locals[name]
            case ex.Counter(_, axis):
                return Labelled(self._counters[axis])
            case ex.Extent(_, field, axis):
                return Labelled(np.asarray((*self._arrays[field].values.shape, 1)[axis]))
            case ex.Stride(_, field, axis):
                array = self._arrays[field].values
                return Labelled(np.asarray((*array.strides, 0)[axis] // array.itemsize))
            case ex.Load():
                return self._load(node, operands)
            case ex.Member(kind, field, _, member):
                return _given(self._arrays[field].values[member][self._index(node, operands)], kind)
            case ex.Table(_, shape):
                return Labelled(np.reshape(values, shape))
            case ex.Item(kind):
                return _given(values[0][_clipped(values[1:], values[0].shape)], kind)
            case ex.Select():
                return _chosen(values[0], operands[1], operands[2])
            case ex.Undefined(kind) | ex.Address(kind) | ex.Random(kind) | ex.OpaqueValue(kind):
                return _given(0.5, kind)
            case ex.Cast():
                return self._computed(node, values[0], operands)
            case ex.Unary(_, operator):
                negates = operator is ex.UnaryOperator.NEGATE
                result = -values[0] if negates else np.logical_not(values[0])
                return self._computed(node, result, operands)
            case ex.Binary(kind, ex.Operator.DIVIDE) if not kind.is_float:  # rounds towards zero
                return self._computed(node, (values[0] - np.fmod(*values)) // values[1], operands)
            case ex.Binary(_, operator):
                return self._computed(node, _OPERATORS[operator](*values), operands)
            case ex.Math(_, function):
                return self._computed(node, _FUNCTIONS[function](*values), operands)
            case _:
                assert_never(node)

    def _computed(
        self, node: ex.Expression, result: Numbers, operands: Iterable[Labelled]
    ) -> Labelled:
        result = _typed(result, node.type)
        if not node.type.is_float or (finite := np.isfinite(result)).all():
            return Labelled(result)
        inherited = reduce(np.maximum, (each.labels for each in operands))
        labels = np.where(inherited, inherited, self._own_labels[id(node)])
        return Labelled(result, np.where(finite, 0, labels))

    def _index(self, place: ex.Place, operands: Sequence[Labelled]) -> tuple[Numbers, ...]:
        return _clipped([each.values for each in operands], self._arrays[place.field].values.shape)

    def _load(self, load: ex.Load, operands: Sequence[Labelled]) -> Labelled:
        index, (values, labels) = self._index(load, operands), self._arrays[load.field]
        found = Labelled(np.asarray(values[index]), labels[index] if labels.ndim else labels)
        for store in self.stores:  # A visit sees what it has stored itself.
            if store.field == load.field:
                same = reduce(np.logical_and, map(np.equal, index, store.at), store.active)
                found = _chosen(same, store.result, found)
        return found


def counter_ranges(
    body: Body, shapes: Mapping[str, tuple[int, ...]], scalars: Mapping[str, int | float]
) -> tuple[range, ...]:
    """By axis, for a body that visits a box. `shapes` are those that the kernel's code gets."""
    bounds = [bound for sweep in body.sweeps_by_axis for bound in sweep.bounds]
    arrays = {name: Labelled(np.broadcast_to(0, shape)) for name, shape in shapes.items()}
    empty = replace(body, statements=(), coordinates=())
    evaluation = Evaluation(empty, {0: np.zeros(1)}, arrays, scalars)
    values = [int(evaluation.expression(bound).values) for bound in bounds]
    return tuple(range(*values[first : first + 3]) for first in range(0, len(values), 3))


def _typed(values: Numbers | float, kind: ex.Type) -> Numbers:
    return np.asarray(values).astype(kind, copy=False) if kind.is_number else np.asarray(values)


def _given(value: Numbers | float, kind: ex.Type) -> Labelled:
    values = _typed(value, kind)
    return Labelled(values, np.where(np.isfinite(values), 0, GIVEN))


def _chosen(condition: Numbers, then: Labelled, otherwise: Labelled) -> Labelled:
    return Labelled(*(np.where(condition, *pair) for pair in zip(then, otherwise, strict=True)))


def _clipped(index: Sequence[Numbers], shape: tuple[int, ...]) -> tuple[Numbers, ...]:
    """An access that its branch leaves out may lie anywhere. A last 0 may have no axis."""
    return tuple(np.clip(at, 0, length - 1) for at, length in zip(index, shape, strict=False))


_OPERATORS: dict[str, Callable[..., Numbers]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.fmod,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "and": np.logical_and,
    "or": np.logical_or,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_FUNCTIONS: dict[str, Callable[..., Numbers]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "pow": np.power,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "floor": np.floor,
    "ceil": np.ceil,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    "dividef": np.divide,
    "sqrt_rn": np.sqrt,
    "rsqrt_rn": lambda x: 1 / np.sqrt(x),
}
