"""A function's bytecode, with what lies on the stack at each instruction.

A proof starts in the middle of running functions, whose stacks Python does not show. What matters
there, the iterators of the loops and the function being called, is worked out from the instructions
that put it there.
"""

from __future__ import annotations

import dis
from bisect import bisect_right
from types import CodeType
from typing import NamedTuple

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
"""Those that are always taken."""


class Stack(NamedTuple):
    depth: int
    loops: tuple[tuple[int, int], ...]
    """For each running `for`: the depth up to its iterator, and the index of its FOR_ITER."""


class Listing:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.instructions = list(dis.get_instructions(code))
        self._offsets = [each.offset for each in self.instructions]
        self.stacks: dict[int, Stack] = {}
        """Before each instruction, by index. Exception handlers are left out."""
        pending = [(0, Stack(0, ()))]
        while pending:
            index, (depth, loops) = pending.pop()
            if index in self.stacks:
                continue
            instruction = self.instructions[index]
            loops = tuple(each for each in loops if each[0] <= depth)
            self.stacks[index] = Stack(depth, loops)
            if instruction.opname == "FOR_ITER":
                loops += ((depth, index),)
            if instruction.opcode in dis.hasjrel:
                after = Stack(depth + effect(instruction, jump=True), loops)
                pending.append((self.index_at(instruction.argval), after))
            if self.falls_through(index):
                pending.append((index + 1, Stack(depth + effect(instruction), loops)))

    def index_at(self, offset: int) -> int:
        """A frame's `f_lasti` may lie in the cache behind its instruction."""
        return bisect_right(self._offsets, offset) - 1

    def falls_through(self, index: int) -> bool:
        return self.instructions[index].opname not in (*JUMPS, *_ENDS)

    def start_of(self, last: int) -> int | None:
        """The first instruction of the expression that ends with this one."""
        below = self.stacks[last].depth + effect(self.instructions[last]) - 1
        for index in range(last, -1, -1):
            if index not in self.stacks:
                break
            if self.stacks[index].depth == below:
                return index
        return None

    def names_bound_in(self, loop: int) -> frozenset[str]:
        """The variables and attributes that the loop with this FOR_ITER assigns or deletes."""
        body = self.instructions[loop : self.index_at(self.instructions[loop].argval)]
        named = (each.argval for each in body if each.opname.startswith(("STORE_", "DELETE_")))
        return frozenset(name for each in named for name in names_in(each))


def names_in(argument: object) -> tuple[str, ...]:
    """From Python 3.13 on, one instruction may name two variables."""
    return argument if isinstance(argument, tuple) else (str(argument),)


def effect(instruction: dis.Instruction, jump: bool = False) -> int:
    if instruction.opname == "RETURN_GENERATOR":  # Python 3.12 leaves out what is sent to it.
        return 1
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


_LISTINGS: dict[int, Listing] = {}
"""By id, since code is slow to hash, and equal code objects have separate events."""
_MOST_LISTINGS = 256


def listing_of(code: CodeType) -> Listing:
    if id(code) not in _LISTINGS:
        if len(_LISTINGS) >= _MOST_LISTINGS:
            _LISTINGS.clear()
        _LISTINGS[id(code)] = Listing(code)
    return _LISTINGS[id(code)]
