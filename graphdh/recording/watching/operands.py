"""The operands of a store that proven code is about to make.

Python does not show a frame's stack. But a statement like `a[0], a[-1] = a[-2], a[1]` only looks
things up and takes views, so doing its instructions a second time gives the same operands.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from graphdh.recording.frame_values import variables_of
from graphdh.recording.watching.kinds import SIMPLE_TYPES, UNSET, Unproven, require
from graphdh.recording.watching.listing import Listing, effect, listing_of, names_in
from graphdh.recording.watching.premises import attribute

_STORES = ("STORE_SUBSCR", "STORE_SLICE")
_LOCAL = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_LOAD_FAST", "LOAD_DEREF", "LOAD_NAME")
_OPERATORS: dict[str, Callable[[Any, Any], object]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}


class Assignment(NamedTuple):
    """`target[...] = value`."""

    target: np.ndarray[Any, Any]
    value: object


def assignment_at(frame: FrameType) -> Assignment | None:
    """None unless the frame's instruction stores a view or a number into a view, plainly."""
    listing = listing_of(frame.f_code)
    instructions = _leading_to(listing, listing.index_at(frame.f_lasti))
    if not instructions:
        return None
    own = variables_of(frame) if frame.f_code.co_flags & CO_OPTIMIZED else frame.f_locals
    stack: list[Any] = []
    found = None
    try:
        for instruction in instructions:
            found = _redo(instruction, stack, own, frame.f_globals)
    except (Unproven, LookupError, ArithmeticError, TypeError, ValueError):
        return None
    return found


@lru_cache(maxsize=256)
def _leading_to(listing: Listing, store: int) -> Sequence[dis.Instruction]:
    """All that makes the store's operands, and the store. None of it may be jumped into."""
    if listing.instructions[store].opname not in _STORES or store not in listing.stacks:
        return ()
    below = listing.stacks[store].depth + effect(listing.instructions[store])
    for index in range(store, -1, -1):
        instruction, stack = listing.instructions[index], listing.stacks.get(index)
        if stack and instruction.opname == "SWAP":
            below = min(below, stack.depth - (instruction.arg or 0))
        if stack and stack.depth <= below:
            return listing.instructions[index : store + 1]
        if instruction.is_jump_target:
            break
    return ()


def _redo(
    instruction: dis.Instruction, stack: list[Any], own: Any, shared: dict[str, object]
) -> Assignment | None:
    """A store is left out, and given instead."""
    name, count, argument = instruction.opname, instruction.arg or 0, instruction.argval

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    if name == "LOAD_CONST":
        stack.append(argument)
    elif name in _LOCAL:
        stack += (own[each] if each in own else shared[each] for each in names_in(argument))
    elif name == "LOAD_GLOBAL" and effect(instruction) == 1:
        stack.append(shared[argument])
    elif name == "LOAD_ATTR" and not effect(instruction):
        owner = stack.pop()
        is_layout = type(owner) is np.ndarray and argument in ("T", "shape")
        stack.append(getattr(owner, argument) if is_layout else attribute(owner, argument))
    elif name in ("BUILD_SLICE", "BUILD_TUPLE"):
        stack.append(slice(*pop(count)) if name == "BUILD_SLICE" else tuple(pop(count)))
    elif name == "SWAP":
        stack[-1], stack[-count] = stack[-count], stack[-1]
    elif name == "UNARY_NEGATIVE":
        stack.append(-_number(stack.pop()))
    elif name == "BINARY_OP":
        stack.append(_OPERATORS[instruction.argrepr](*map(_number, pop(2))))
    elif name in ("BINARY_SUBSCR", "BINARY_SLICE", *_STORES):
        index = slice(*pop(2)) if name.endswith("SLICE") else stack.pop()
        owner = stack.pop()
        if name in _STORES:
            return Assignment(_view(owner, index), stack.pop())
        is_plain = type(owner) in (tuple, list, dict) and type(index) in (int, str)
        stack.append(owner[index] if is_plain else _view(owner, index))
    else:
        require(name in ("NOP", "EXTENDED_ARG"))
    return None


def _number(value: Any) -> Any:
    require(SIMPLE_TYPES.get(type(value), UNSET) is not UNSET and np.isscalar(value))
    return value


def _view(array: Any, index: object) -> np.ndarray[Any, Any]:
    """Anything else would read cells, which may be out of date."""
    parts = index if type(index) is tuple else (index,)
    require(type(array) is np.ndarray)
    require(all(type(each) in (int, slice, type(...)) for each in parts))
    view: np.ndarray[Any, Any] = array[index]
    require(type(view) is np.ndarray and view.ndim)
    return view
