"""What one bytecode instruction does to a stack of kinds, in Python 3.12 and 3.13."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphdh.recording.watching import premises as steps
from graphdh.recording.watching.kinds import (
    INTEGER,
    PLAIN,
    SLICE,
    UNKNOWN,
    UNSET,
    Constant,
    Items,
    Keywords,
    Kind,
    Steps,
    Unproven,
    is_integer,
    is_plain,
    join_all,
    of_constant,
    require,
)
from graphdh.recording.watching.listing import JUMPS, Listing, effect, names_in
from graphdh.recording.watching.operations import Operations

Call: TypeAlias = Callable[[Kind, Sequence[Kind], Mapping[str, Kind]], Kind]

_IDLE = ("NOP", "RESUME", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "KW_NAMES", *JUMPS)
_COMPUTING = (
    *("COMPARE_OP", "CONTAINS_OP", "UNARY_INVERT"),
    *("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE", "BUILD_STRING"),
)
"""These make one plain value of their operands."""


@dataclass(frozen=True)
class Scope:
    """Where one run of a function finds its names. Objects go by their numbers."""

    listing: Listing
    shared: Sequence[int]
    """The globals and the builtins."""
    frame_variables: int | None = None
    """If it is running already."""
    with_finalisers: Sequence[str] = ()
    """Those of its variables whose end may run code."""
    function: int | None = None
    """If it is yet to be called."""


@dataclass
class State:
    stack: list[Kind]
    """UNSET stands for the null that Python puts beside a function."""
    variables: dict[str, Kind]
    """The local ones that were assigned since the proof began."""

    def copy(self) -> State:
        return State(list(self.stack), dict(self.variables))

    def pop(self, count: int) -> list[Kind]:
        """The deepest first."""
        require(count <= len(self.stack))
        return [self.stack.pop() for _ in range(count)][::-1]


class Machine:
    def __init__(
        self,
        operations: Operations,
        scope: Scope,
        call: Call,
        unknown: frozenset[str] = frozenset(),
    ) -> None:
        """Of the `unknown` names, nothing is known."""
        self._operations, self._premises = operations, operations.premises
        self._scope, self._call, self._unknown = scope, call, unknown

    def step(self, index: int, state: State) -> None:
        """Change the state, or raise `Unproven`. A return leaves its value on the stack."""
        instruction, operations = self._scope.listing.instructions[index], self._operations
        name, count, argument = instruction.opname, instruction.arg or 0, instruction.argval
        pop, push = state.pop, state.stack.append
        match name:
            case _ if name in (*_IDLE, "RETURN_VALUE"):
                pass
            case "LOAD_CONST" | "RETURN_CONST":
                push(of_constant(argument))
            case "PUSH_NULL":
                push(UNSET)
            case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_FAST_LOAD_FAST" | "LOAD_DEREF":
                state.stack += (self._load(each, state) for each in names_in(argument))
            case "STORE_FAST" | "STORE_FAST_STORE_FAST" | "STORE_DEREF":
                for each in names_in(argument):
                    self._store(each, state)
            case "STORE_FAST_LOAD_FAST":
                self._store(argument[0], state)
                push(self._load(argument[1], state))
            case "LOAD_GLOBAL" | "LOAD_NAME":
                now = self._global(argument, name == "LOAD_NAME")
                state.stack += [UNSET] * (effect(instruction) - 1)
                push(self._loaded(argument, operations.read(argument, now)))
            case "STORE_GLOBAL" | "STORE_NAME":
                operations.assign(argument, self._global(argument, name == "STORE_NAME"), *pop(1))
            case "LOAD_ATTR":
                stored, getters = operations.attribute(pop(1)[0], argument)
                computed = (self._call(each, (), {}) for each in getters)
                push(self._loaded(argument, join_all((stored, *computed))))
                state.stack += [UNSET] * effect(instruction)
            case "LOAD_SUPER_ATTR":
                function, kind, owner = pop(3)
                require(all(each is super for _, each in operations.each(function)))
                push(self._loaded("", operations.inherited(kind, owner, argument)))
                state.stack += [UNSET] * (2 + effect(instruction))
            case "STORE_ATTR":
                value, owner = pop(2)
                operations.set_attribute(owner, argument, value)
            case "BINARY_SUBSCR" | "BINARY_SLICE":
                owner, *parts = pop(1 - effect(instruction))
                push(self._loaded("", operations.item(owner, _index(parts))))
            case "STORE_SUBSCR" | "STORE_SLICE":
                value, owner, *parts = pop(-effect(instruction))
                operations.set_item(owner, _index(parts), value)
            case "BUILD_SLICE":
                push(_index(pop(count)))
            case "BUILD_TUPLE":
                push(Items(tuple(pop(count))))
            case "BUILD_LIST":
                require(all(map(is_plain, pop(count))))
                push(PLAIN)
            case "BUILD_MAP":
                parts = pop(2 * count)
                push(Keywords(tuple(zip(_texts(parts[::2]), parts[1::2], strict=True))))
            case "BUILD_CONST_KEY_MAP":
                *parts, keys = pop(count + 1)
                push(Keywords(tuple(zip(_texts(_items(keys)), parts, strict=True))))
            case "DICT_MERGE" | "DICT_UPDATE" if count == 1:
                first, second = map(operations.keywords, pop(2))
                push(Keywords(tuple((first | second).items())))
            case "BINARY_OP":
                push(operations.operator(instruction.argrepr, *pop(2)))
            case "UNARY_NEGATIVE":
                operations.use(*(parts := pop(1)))
                push(INTEGER if is_integer(parts[0]) else PLAIN)
            case _ if name in _COMPUTING:
                operations.use(*pop(1 - effect(instruction)))
                push(PLAIN)
            case "END_FOR":  # Python jumps over it, so a stop here would never be reported.
                pop(-effect(instruction))
            case "IS_OP" | "POP_TOP" | "POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE":
                # What was on the stack before the proof began may have a finaliser.
                require(UNKNOWN not in pop((name == "IS_OP") - effect(instruction)))
                state.stack += [PLAIN] * (name == "IS_OP")
            case "UNARY_NOT" | "TO_BOOL" | "POP_JUMP_IF_TRUE" | "POP_JUMP_IF_FALSE":
                operations.test(*pop(1))
                state.stack += [PLAIN] * (1 + effect(instruction))
            case "COPY":
                state.stack += (parts := pop(count)) + parts[:1]
            case "SWAP":
                deepest, *parts, top = pop(count)
                state.stack += (top, *parts, deepest)
            case "GET_ITER":
                push(Steps(operations.elements(*pop(1))))
            case "FOR_ITER":  # Its exit leads to an END_FOR, which drops a value too.
                require(isinstance(state.stack[-1], Steps))
                push(self._loaded("", operations.elements(state.stack[-1])))
            case "UNPACK_SEQUENCE":
                (whole,) = pop(1)
                fits = isinstance(whole, Items) and len(whole.kinds) == count
                state.stack += _items(whole)[::-1] if fits else [operations.elements(whole)] * count
            case "CALL" | "CALL_KW":
                names = _texts(_items(*pop(1))) if name == "CALL_KW" else self._keyword_names(index)
                first_slot, second_slot, *parts = pop(count + 2)
                split = count - len(names)
                named = dict(zip(names, parts[split:], strict=True))
                push(self._result(first_slot, second_slot, parts[:split], named))
            case "CALL_FUNCTION_EX":
                named = operations.keywords(*pop(1)) if count & 1 else {}
                first_slot, second_slot, whole = pop(3)
                push(self._result(first_slot, second_slot, _items(whole), named))
            case _:
                raise Unproven

    def local(self, name: str, state: State) -> Kind:
        own = self._scope.frame_variables
        if name in state.variables or own is None:
            return state.variables.get(name, UNSET)
        return self._premises.kind(steps.entry, own, name)

    def _load(self, name: str, state: State) -> Kind:
        if (now := self._in_closure(name)) is None:
            return self._loaded(name, self.local(name, state))
        return self._loaded(name, self._operations.read(name, now))

    def _store(self, name: str, state: State) -> None:
        require(name not in self._scope.with_finalisers)
        if (now := self._in_closure(name)) is None:
            (state.variables[name],) = state.pop(1)
        else:
            self._operations.assign(name, now, *state.pop(1))

    def _in_closure(self, name: str) -> Kind | None:
        """None unless other functions can see the variable. Making one is a stop, so none can see
        those of a function that is yet to be called."""
        scope, code = self._scope, self._scope.listing.code
        if scope.frame_variables is not None and name in code.co_freevars + code.co_cellvars:
            return self._premises.kind(steps.entry, scope.frame_variables, name)
        if scope.function is not None and name in code.co_freevars:
            return self._premises.kind(steps.cell, scope.function, code.co_freevars.index(name))
        return None

    def _global(self, name: str, own_first: bool) -> Kind:
        own = self._scope.frame_variables
        for each in [own] * own_first + list(self._scope.shared):
            if each is not None and (now := self._premises.kind(steps.entry, each, name)) != UNSET:
                return now
        return UNSET

    def _loaded(self, name: str, kind: Kind) -> Kind:
        require(kind is not UNSET)
        return UNKNOWN if name in self._unknown else kind

    def _keyword_names(self, index: int) -> list[str]:
        listing = self._scope.listing
        before = next(
            e for e in listing.instructions[index - 1 :: -1] if e.opname != "EXTENDED_ARG"
        )
        return list(listing.code.co_consts[before.arg or 0]) if before.opname == "KW_NAMES" else []

    def _result(
        self, first: Kind, second: Kind, arguments: Sequence[Kind], keywords: Mapping[str, Kind]
    ) -> Kind:
        require(UNSET in (first, second))
        function = second if first is UNSET else first
        return self._loaded("", self._call(function, arguments, keywords))


def _index(parts: Sequence[Kind]) -> Kind:
    """One operand is the index, and more are the ends of a slice."""
    if len(parts) == 1:
        return parts[0]
    require(all(map(is_plain, parts)))
    return SLICE


def _items(kind: Kind) -> list[Kind]:
    if not isinstance(kind, Items):
        raise Unproven
    return list(kind.kinds)


def _texts(kinds: Sequence[Kind]) -> list[str]:
    texts = [each.value for each in kinds if isinstance(each, Constant)]
    require(len(texts) == len(kinds) and all(isinstance(each, str) for each in texts))
    return list(map(str, texts))
