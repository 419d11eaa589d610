"""Runs a call at once, by having the stock back end bind its op to the arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

from graphdh.arrays import Array, is_ordinary
from graphdh.ir.buffer import Name
from graphdh.ir.ops import Launch
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, Scalars
from graphdh.recording.memory import BufferMemory
from graphdh.runtime.backends.stock import Action, Resources, prepare

if TYPE_CHECKING:
    from graphdh.recording.non_finite.journal import Journal

T = TypeVar("T")


class Execution:
    """Binding slices an array many times over, so each call is bound once to each set of arrays."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.bound: dict[Hashable, Action] = {}
        """By a call and the identities of its arrays. Gates look them up too."""
        self.natively: Callable[[Call, Action], Action] | None = None
        """Under `fast`: gives what runs a call that `may_run_alone`, in place of stock's action."""
        self.seconds = 0.0
        """That the stock kernels have taken."""
        self.journal: Journal | None = None

    def run(self, call: Call, scalars: Scalars, passed: Mapping[str, Array]) -> None:
        """`passed` has, by field, the arrays of a launch that are not found by name."""
        if call.swaps:
            names, first, second = call.swaps
            names[first], names[second] = names[second], names[first]
            return
        if self.journal:
            self.journal.before(call, scalars)
        action, start = self.bind(call), perf_counter()
        if passed:
            action(**scalars, **passed)
        elif scalars:
            action(**scalars)
        else:
            action()
        self.seconds += perf_counter() - start

    def on_stock(self, action: Callable[[], T]) -> T:
        """Run a call in a way that the caller brings, and count its time."""
        before, start = self.seconds, perf_counter()
        result = action()
        self.seconds = before + perf_counter() - start
        return result

    def bind(self, call: Call) -> Action:
        """To the arrays that its names denote now."""
        key: Hashable = call
        for names, name in call.named:
            key = key, names[name].identity
        action = self.bound.get(key)
        if action is None:
            action = self._bind(call)
            is_exposed = any(names[name].exposed for names, name in call.named)
            if self.natively and call.may_run_alone and not is_exposed:
                action = self.natively(call, action)
            self.bound[key] = action
        return action

    def forget(self) -> None:
        """Let go of all arrays, because one has left its container."""
        self.bound.clear()

    def _bind(self, call: Call) -> Action:
        launches = isinstance(call.op, Launch)
        operands = [each for each in call.operands if isinstance(each, Name) or not launches]
        memories = list(filter(None, map(self._buffers.memory, operands)))
        if call.stock.bind:
            return call.stock.bind(memories)
        exposed = [] if launches else [each.array for each in memories if each.exposed]
        action = _prepared(call, memories)
        if not exposed:
            return action
        # The script may change the flags or the mask of its own array, which bound slices miss.
        usable = all(map(is_ordinary, exposed))

        def checked(**scalars: int | float) -> None:
            fits = usable and all(map(is_ordinary, exposed))
            (action if fits else _prepared(call, memories))(**scalars)

        return checked


def _prepared(call: Call, memories: Sequence[BufferMemory]) -> Action:
    names = (each for each in call.operands if isinstance(each, Name))
    buffers = dict(zip(names, (each.buffer for each in memories), strict=False))
    op = call.op.rebound(lambda each: buffers[each] if isinstance(each, Name) else each)
    kernels = {op.kernel: call.stock.kernel} if isinstance(op, Launch) and call.stock.kernel else {}
    arrays = {each.buffer: each.array for each in memories}
    return prepare(op, Resources(arrays, kernels, call.stock.array_handler))
