"""Follows the script's bytecode onwards from a recorded call, and finds its stops and touches.

This is an abstract interpreter. A state is a stack and local variables that hold kinds. Both ways
of a branch are taken, and where paths meet their states are joined, until nothing changes. An
instruction that is not listed here is a stop, so a gap in the list costs speed and nothing else.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from types import CodeType, FrameType, FunctionType

from graphdh.recording.frame_values import variables_of
from graphdh.recording.watching import premises as steps
from graphdh.recording.watching.callables import Callables, Callee, suspends
from graphdh.recording.watching.kinds import (
    PLAIN,
    SIMPLE_TYPES,
    UNKNOWN,
    UNSET,
    Kind,
    Method,
    Objects,
    Steps,
    Unproven,
    is_plain,
    join,
    join_all,
    require,
)
from graphdh.recording.watching.listing import JUMPS, Listing, effect, listing_of
from graphdh.recording.watching.machine import Machine, Scope, State
from graphdh.recording.watching.operations import Operations
from graphdh.recording.watching.premises import FRAME, Premises

OWN_FOLDER = f"{Path(__file__).parents[2]}/"
_MOST_INSTRUCTIONS = 5000
"""For one pass. What lies beyond is a stop."""
_MOST_PASSES = 8
_DEEPEST = 12
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_UNREPORTED = ("END_FOR", "POP_TOP")
"""Python may jump over these, so a pass that has gone on too long stops after them."""


@dataclass
class Events:
    """The offsets in one code object before which the script must not go on unnoticed."""

    code: CodeType
    stops: set[int] = field(default_factory=set)
    touches: set[int] = field(default_factory=set)

    @cached_property
    def offsets(self) -> set[int]:
        return self.stops | self.touches


@dataclass(frozen=True)
class Proof:
    premises: Premises
    events: Mapping[int, Events] | None
    """By the id of each code object that proven paths run. None if nothing could be proven."""


def prove(frame: FrameType) -> Proof:
    """For a frame whose present instruction has called graphdh."""
    premises = Premises(frame)
    operations = Operations(premises)
    try:
        for _ in range(_MOST_PASSES):
            before, walk = dict(operations.assigned), _Pass(operations)
            walk.resume(FRAME, PLAIN, None)
            if operations.assigned == before:
                return Proof(premises, walk.events)
    except (Unproven, RecursionError):
        pass
    finally:
        premises.release()
    return Proof(premises, None)


class _Pass:
    """One walk over all that can be reached, with what is known so far of assignments."""

    def __init__(self, operations: Operations) -> None:
        self._operations, self._premises = operations, operations.premises
        self._callables = Callables(operations)
        self.events: dict[int, Events] = {}
        self._results: dict[Hashable, Kind] = {}
        self._running: dict[Hashable, bool] = {}
        """The calls that are being followed, and whether each has come to call itself."""
        self._left = _MOST_INSTRUCTIONS

    def resume(self, frame: int, result: Kind, inner: CodeType | None) -> None:
        """Go on in a running frame, whose call of `inner`, or else of graphdh, gives `result`."""
        premises = self._premises
        _, position = premises.fact(_position, frame)
        code: CodeType = premises.objects[frame].f_code
        listing = listing_of(code)
        index = listing.index_at(position)
        self.events.setdefault(id(code), Events(code))  # This keeps its id from being reused.
        require(index in listing.stacks and not code.co_filename.startswith(OWN_FOLDER))
        scope = self._scope_of_frame(frame, listing)
        callees = list(self._callables.callees(self._being_called(scope, index), (), {}))
        if inner:  # No C function lies between the two, such as `map`, that could do anything.
            codes = [getattr(each.function, "__code__", None) for each in callees]
            require(all(codes) and any(each is inner for each in codes))
        else:
            require(all(map(self._callables.is_recorded, callees)))

        depth, loops = listing.stacks[index]
        stack: list[Kind] = [UNKNOWN] * (depth + effect(listing.instructions[index]) - 1)
        for height, loop in loops:
            stack[height - 1] = self._iterator(scope, loop)
        result, returns = self._walk(scope, index + 1, State([*stack, result], {}))
        try:
            if returns:
                require(code.co_flags & inspect.CO_OPTIMIZED and not suspends(code))
                caller = premises.kind(steps.field, frame, "f_back")
                require(isinstance(caller, Objects) and not scope.with_finalisers)
                self.resume(premises.number(steps.field, frame, "f_back"), result, code)
        except Unproven:
            self.events[id(code)].stops.update(returns)

    def _scope_of_frame(self, frame: int, listing: Listing) -> Scope:
        premises, is_function = self._premises, listing.code.co_flags & inspect.CO_OPTIMIZED
        own = premises.number(_variables if is_function else steps.field, frame, "f_locals")
        shared = [premises.number(steps.field, frame, each) for each in ("f_globals", "f_builtins")]
        require(all(type(premises.objects[each]) is dict for each in (own, *shared)))
        ending = premises.fact(_with_finalisers, own) if is_function else ()
        return Scope(listing, shared, frame_variables=own, with_finalisers=ending)

    def _being_called(self, scope: Scope, index: int) -> Kind:
        require(scope.listing.instructions[index].opname in _CALLS)
        first, second, *_ = self._recall(scope, index, frozenset())
        require(UNSET in (first, second))
        return join(first, second)

    def _iterator(self, scope: Scope, loop: int) -> Kind:
        last = loop - 1
        while scope.listing.instructions[last].opname == "EXTENDED_ARG":
            last -= 1
        with suppress(Unproven):
            require(scope.listing.instructions[last].opname == "GET_ITER")
            (iterable,) = self._recall(scope, last, scope.listing.names_bound_in(loop))
            return Steps(self._operations.elements(iterable))
        return UNKNOWN

    def _recall(self, scope: Scope, last: int, rebound: frozenset[str]) -> list[Kind]:
        """The operands that an instruction had, from the expression that ends with it.

        Names are taken to mean what they did then, except those that are `rebound`.
        """
        listing = scope.listing
        if (start := listing.start_of(last)) is None:
            raise Unproven
        state, below = State([], {}), listing.stacks[start].depth
        machine = Machine(self._operations, scope, self._call_made_earlier, rebound)
        for index in range(start, last + 1):
            instruction, stack = listing.instructions[index], state.stack
            depth = listing.stacks[index].depth - below
            stack[:] = (stack + [UNKNOWN] * depth)[:depth]
            if stack and instruction.is_jump_target and listing.falls_through(index - 1):
                stack[-1] = UNKNOWN  # Two branches meet.
            if index < last:
                kept = stack[: max(0, depth + min(effect(instruction), 0) - 1)]
                try:
                    require(instruction.opcode not in dis.hasjrel)
                    require(not instruction.opname.startswith("STORE_"))
                    machine.step(index, state)
                except Unproven:
                    pushes_nothing = instruction.opname.startswith(("POP_", "JUMP_"))
                    stack[:] = stack if pushes_nothing else kept
        return state.stack

    def _walk(self, scope: Scope, start: int, first: State) -> tuple[Kind, set[int]]:
        """What the function returns, and the offsets at which it does."""
        listing, operations = scope.listing, self._operations
        events = self.events.setdefault(id(listing.code), Events(listing.code))
        machine = Machine(operations, scope, self._call)
        states, pending, results = {start: first}, {start}, dict[int, Kind]()
        while pending:
            pending.remove(index := min(pending))
            instruction, state = listing.instructions[index], states[index].copy()
            self._left -= 1
            operations.touches = False
            try:
                require(self._left > 0 or instruction.opname in _UNREPORTED)
                machine.step(index, state)
            except Unproven:
                events.stops.add(instruction.offset)
                continue
            if operations.touches:
                events.touches.add(instruction.offset)
            if instruction.opname in ("RETURN_VALUE", "RETURN_CONST"):
                results[instruction.offset] = state.stack[-1]
                continue
            following = [] if instruction.opname in JUMPS else [index + 1]
            if instruction.opcode in dis.hasjrel:
                following.append(listing.index_at(instruction.argval))
            for each in following:
                joined = _joined(states[each], state, machine) if each in states else state
                if joined != states.get(each):
                    states[each] = joined
                    pending.add(each)
        return join_all(results.values()), set(results)

    def _call_made_earlier(
        self, function: Kind, arguments: Sequence[Kind], keywords: Mapping[str, Kind]
    ) -> Kind:
        if is_plain(function):
            return self._call(function, arguments, keywords)
        callees = self._callables.callees(function, arguments, keywords)
        return join_all(self._callables.known(each, True) or UNKNOWN for each in callees)

    def _call(
        self, function: Kind, arguments: Sequence[Kind], keywords: Mapping[str, Kind]
    ) -> Kind:
        callables = self._callables
        if isinstance(function, Method):
            return callables.method(function, arguments, list(keywords.values()))
        if is_plain(function):
            require(all(map(is_plain, (*arguments, *keywords.values()))))
            return PLAIN
        callees = list(callables.callees(function, arguments, keywords))
        known = [callables.known(each, False) for each in callees]
        touches = self._operations.touches
        result = join_all(k or self._enter(c) for c, k in zip(callees, known, strict=True))
        self._operations.touches = touches
        return result

    def _enter(self, callee: Callee) -> Kind:
        """What a Python function returns. If all its paths stop, nothing after it is reached."""
        function, premises = callee.function, self._premises
        if type(function) is not FunctionType:
            raise Unproven
        code = function.__code__
        require(not suspends(code) and not code.co_filename.startswith(OWN_FOLDER))
        variables = self._callables.parameters(callee, code)
        key = callee.number, *variables.items()
        if key in self._running:
            self._running[key] = True
            return PLAIN  # which is checked below
        if key not in self._results:
            require(len(self._running) < _DEEPEST)
            names = ("__globals__", "__builtins__")
            shared = [premises.number(steps.field, callee.number, each) for each in names]
            require(all(type(premises.objects[each]) is dict for each in shared))
            self._running[key] = False
            scope = Scope(listing_of(code), shared, function=callee.number)
            result, returns = self._walk(scope, 0, State([], variables))
            if self._running.pop(key) and not is_plain(result):
                self.events[id(code)].stops.update(returns)
            self._results[key] = result
        return self._results[key]


def _joined(first: State, second: State, machine: Machine) -> State:
    stack = [join(*pair) for pair in zip_longest(first.stack, second.stack, fillvalue=UNKNOWN)]
    names = {**first.variables, **second.variables}
    return State(stack, {n: join(machine.local(n, first), machine.local(n, second)) for n in names})


def _position(frame: FrameType, _: None) -> tuple[int, int]:
    return id(frame.f_code), frame.f_lasti


def _variables(frame: FrameType, _: str) -> dict[str, object]:
    return variables_of(frame)


def _with_finalisers(variables: dict[str, object], _: None) -> tuple[str, ...]:
    others = [item for item in variables.items() if type(item[1]) not in SIMPLE_TYPES]
    return tuple([name for name, value in others if steps.has_finaliser(value)])
