"""Reads the values in a running frame, without running any code of the script's."""

from __future__ import annotations

import ast
import inspect
import operator
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def variables_of(frame: FrameType) -> dict[str, object]:
    snapshot = frame.f_locals
    variables = dict(snapshot)
    code = frame.f_code
    # The frame keeps this copy of its variables, and so would keep alive what the script drops.
    # One more reference means that the script has it too, from `locals()`.
    if (
        sys.version_info < (3, 13)
        and code.co_flags & inspect.CO_OPTIMIZED
        and sys.getrefcount(snapshot) <= 3
    ):
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables


def length_of(iterable: ast.expr, frame: FrameType) -> int | None:
    """How many items an expression of the frame's would give now, if that is plain to see."""
    variables = ChainMap(variables_of(frame), frame.f_globals, frame.f_builtins)
    try:
        items = _value(iterable, variables)
        return len(items) if type(items) in (range, list, tuple, dict, str) else None
    except (LookupError, AttributeError, ArithmeticError, TypeError, ValueError):
        return None


def _value(node: ast.expr, variables: Mapping[str, object]) -> Any:
    """None for all but constants, variables, attributes, sums and products, and ranges."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return variables[name]
        case ast.Attribute(owner, name):
            return inspect.getattr_static(_value(owner, variables), name)
        case ast.Tuple(items) | ast.List(items):
            return None if any(isinstance(item, ast.Starred) for item in items) else items
        case ast.BinOp(left, sign, right):
            first, second = _value(left, variables), _value(right, variables)
            if type(first) is type(second) is int:
                return _OPERATORS[type(sign)](first, second)
        case ast.Call(function, arguments):
            called, values = _value(function, variables), [_value(a, variables) for a in arguments]
            if called is range and all(type(value) is int for value in values):
                return range(*values)
            if called is enumerate or called is reversed:
                return values[0]
    return None
