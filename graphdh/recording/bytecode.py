"""Finds the statements of a function that store into an array, by reading its bytecode.

The bytecode is the same however a statement is laid out, and is there when the source is not. It is
cut into *blocks*, stretches that run from start to end without a jump. Each block is run once on a
stack of expressions in place of values, and each store is noted with the expression of its target:

    a = dh.cpu_arrays["u"]        a  is  Item(Attribute(dh, cpu_arrays), "u")
    a[1:n, :] = 0                 Store(Item(a, (slice(1, n), slice(None))))
    np.copyto(a, other)           Store(a)

Nothing is known across blocks. An instruction that is not listed here ends its block, so a new
version of Python makes this find less, and never something wrong.
"""

from __future__ import annotations

import dis
import sys
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import CodeType


@dataclass(eq=False, slots=True)
class Expression:
    """A value on the stack."""

    kind: str
    """"constant", "variable", "attribute", "item", "slice", "tuple", "call", an operator, "?"."""
    detail: object = None
    """A constant's value, or the name of a variable or an attribute."""
    parts: tuple[Expression, ...] = ()
    """The operands. For a variable: what the block assigned to it, if it did."""
    offset: int = -1
    """Of the instruction that made it; for a variable, of the one that assigned it."""
    until: int = sys.maxsize
    """For a variable: the offset at which the block assigns it again."""

    @property
    def name(self) -> object:
        return self.detail if self.kind in ("variable", "attribute") else None

    def bases(self) -> Iterator[tuple[Expression, tuple[Expression, ...]]]:
        """Each expression of which this one is a part, with the indices that lead from it here."""
        base, indices = self, tuple[Expression, ...]()
        for _ in range(_DEEPEST):
            yield base, indices
            if base.kind == "item":
                indices = base.parts[1], *indices
            elif not (base.kind == "variable" and base.parts):
                return
            base = base.parts[0]


@dataclass(eq=False, slots=True)
class Store:
    target: Expression
    value: Expression
    offset: int
    line: tuple[str, int]
    """With its file."""
    complete: bool = True
    """False if it may leave cells of its target as they are, as `+=` and `where=` do."""


@dataclass(slots=True)
class Block:
    start: int
    stores: list[Store] = field(default_factory=list)


class Reading:
    """The stores of one code object."""

    def __init__(self, code: CodeType) -> None:
        self._constants, self._line = code.co_consts, (code.co_filename, 0)
        self.stores: dict[int, Store] = {}
        """By offset."""
        self.through: dict[int, list[tuple[Store, Expression, tuple[Expression, ...]]]] = {}
        """By an instruction's offset: the stores into its result that come before the next call
        statement, each with that result and with the indices applied to it."""
        self._offsets: list[int] = []
        self._blocks = [Block(0)]
        self._stack: list[Expression] = []
        self._variables: dict[str, Expression] = {}
        self._keywords: tuple[str, ...] = ()
        self._last_call = -1
        for instruction in dis.get_instructions(code):
            self._offsets.append(instruction.offset)
            if instruction.positions and instruction.positions.lineno:
                self._line = code.co_filename, instruction.positions.lineno
            if instruction.is_jump_target:
                self._start_block(instruction.offset)
            if not self._follow(instruction):
                self._start_block(instruction.offset + 1)

    def instruction_at(self, position: int) -> int:
        """The offset of the instruction at a frame's `f_lasti`, which may lie in its cache."""
        return self._offsets[bisect_right(self._offsets, position) - 1]

    def block_at(self, position: int) -> Block:
        return self._blocks[bisect_right(self._blocks, position, key=lambda each: each.start) - 1]

    def _start_block(self, start: int) -> None:
        self._blocks.append(Block(start))
        self._stack, self._variables = [], {}

    def _pop(self, count: int) -> tuple[Expression, ...]:
        """The deepest first. What an earlier block left on the stack is unknown."""
        return tuple([self._stack.pop() if self._stack else _UNKNOWN for _ in range(count)][::-1])

    def _follow(self, instruction: dis.Instruction) -> bool:
        """Do to the stack of expressions what the instruction does. False if that is not known."""
        name, count, offset = instruction.opname, instruction.arg or 0, instruction.offset
        stack, argument = self._stack, instruction.argval

        def push(kind: str, operands: int, detail: object = None) -> None:
            stack.append(Expression(kind, detail, self._pop(operands), offset))

        match name:
            case "NOP" | "RESUME" | "PRECALL" | "EXTENDED_ARG":
                pass
            case "PUSH_NULL":
                stack.append(_NULL)
            case "LOAD_CONST":
                push("constant", 0, argument)
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_NAME" | "LOAD_DEREF" | "LOAD_GLOBAL":
                stack += [_NULL] * (name == "LOAD_GLOBAL" and count & 1)
                stack.append(self._variables.setdefault(argument, Expression("variable", argument)))
            case "LOAD_FAST_LOAD_FAST":
                stack += (
                    self._variables.setdefault(n, Expression("variable", n)) for n in argument
                )
            case "STORE_FAST" | "STORE_NAME" | "STORE_DEREF" | "STORE_GLOBAL":
                self._assign(argument, offset)
            case "LOAD_ATTR" | "LOAD_METHOD":
                push("attribute", 1, argument)
                stack += [_NULL] * dis.stack_effect(instruction.opcode, count)
            case "BUILD_TUPLE" | "BUILD_SLICE":
                push(name.removeprefix("BUILD_").lower(), count)
            case "BINARY_SUBSCR" | "BINARY_SLICE" | "STORE_SUBSCR" | "STORE_SLICE":
                if name.endswith("SLICE"):
                    push("slice", 2)
                push("item", 2)
                if name.startswith("STORE"):
                    value, target = self._pop(2)
                    self._note(Store(target, value, offset, self._line))
            case "BINARY_OP":
                push(instruction.argrepr.removesuffix("="), 2)
                if instruction.argrepr.endswith("="):
                    target, value = stack[-1].parts
                    self._note(Store(target, value, offset, self._line, complete=False))
            case "UNARY_NEGATIVE":
                push("negative", 1)
            case "COPY":
                values = self._pop(count)
                stack += (*values, values[0])
            case "SWAP":
                first, *middle, last = self._pop(count)
                stack += (last, *middle, first)
            case "KW_NAMES":
                self._keywords = self._constants[count]
            case "CALL":
                self._call(count, offset)
            case "POP_TOP":
                (dropped,) = self._pop(1)
                if dropped.kind == "call" and dropped.detail != _STORES:
                    self._last_call = offset
            case _ if name.startswith(_PLAIN):
                push("?", 1 - dis.stack_effect(instruction.opcode, instruction.arg))
            case _:
                return False
        return True

    def _assign(self, name: str, offset: int) -> None:
        (value,), old = self._pop(1), self._variables.get(name)
        new = self._variables[name] = Expression("variable", name, (value,), offset)
        if old:
            old.until = offset
        if (store := self.stores.get(value.offset)) and store.target is old and not store.complete:
            # After `a += 1`, the array is to be found under the variable's new value.
            self._blocks[-1].stores.append(replace(store, target=new))

    def _call(self, count: int, offset: int) -> None:
        first, second, *arguments = self._pop(count + 2)
        function = second if first is _NULL else first
        keywords = dict(zip(self._keywords[::-1], arguments[::-1], strict=False))
        self._keywords = ()
        target = keywords.get("out")
        if function.kind == "attribute" and function.name in ("fill", "set"):
            # A handling's `fill` has more arguments than an array's.
            target = function.parts[0] if count == 1 else None
        elif function.name == "copyto" and arguments:
            target = keywords.get("dst", arguments[0])
        if target:
            sources = list(arguments)
            if target in sources:
                sources.remove(target)
            value = Expression("?", None, tuple(sources))
            target = target.parts[0] if target.kind == "tuple" and target.parts else target
            self._note(Store(target, value, offset, self._line, complete="where" not in keywords))
        self._stack.append(Expression("call", target and _STORES, (function, *arguments), offset))

    def _note(self, store: Store) -> None:
        self._blocks[-1].stores.append(store)
        self.stores[store.offset] = store
        for base, indices in store.target.bases():
            if base.offset > self._last_call and base.kind != "variable":
                self.through.setdefault(base.offset, []).append((store, base, indices))


def reads(value: Expression, array: Expression) -> bool:
    """Whether the value is computed from the array's cells, as far as the block shows."""
    pending = [value]
    for _ in range(_MOST_VISITED):
        if not pending:
            return False
        each = pending.pop()
        if _same(each, array):
            return True
        function = each.parts[0].name if each.kind == "call" else None
        if not (each.name in _LAYOUT or function == "len" or str(function).endswith("_like")):
            pending += each.parts
    return True


def _same(first: Expression, second: Expression, depth: int = 0) -> bool:
    if first is second or {first.kind, second.kind} - {"constant", "attribute", "item"}:
        return first is second
    return (
        (first.kind, first.detail) == (second.kind, second.detail)
        and depth < _DEEPEST
        and all(_same(*pair, depth + 1) for pair in zip(first.parts, second.parts, strict=True))
    )


_UNKNOWN, _NULL = Expression("?"), Expression("?")
_STORES = "stores"
"""The detail of a call that is itself a store."""
_PLAIN = ("BUILD_", "UNARY_", "COMPARE_OP", "LIST_EXTEND", "FORMAT_VALUE", "CALL_FUNCTION_EX")
"""Instructions that replace their operands by one result."""
_LAYOUT = ("shape", "dtype", "size", "ndim")
# These keep the work linear in a block's length, however its variables depend on each other.
_DEEPEST = 16
_MOST_VISITED = 500
