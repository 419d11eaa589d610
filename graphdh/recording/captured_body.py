"""The calls of one iteration, taken without running, so that they can be run many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import NamedTuple

from graphdh.arrays import Array, is_ordinary, may_share_memory
from graphdh.ir.buffer import Buffer, Name, Origin
from graphdh.ir.ops import Launch, Swap
from graphdh.ir.program import Fallback
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, KnownCalls, Scalars
from graphdh.recording.foreign import IndexList, whole_of
from graphdh.recording.fragment import names_used
from graphdh.recording.memory import BufferMemory, geometry, is_borrowed


class CapturedCall(NamedTuple):
    call: Call
    scalars: Scalars
    passed: Mapping[str, Array]
    """A launch's arrays that are not found by name."""


class CapturedBody:
    """Unlike the trace, it keeps the arrays of its calls alive."""

    def __init__(self, buffers: Buffers, known: KnownCalls) -> None:
        self._buffers, self._known = buffers, known
        self.entries: list[CapturedCall] = []
        self.foreign: dict[Buffer, Array] = {}
        """The arrays that belong to no container."""
        self.views: dict[Call, None] = {}
        """To record before each run, for the arrays that are the script's own."""
        self._conditions: list[Callable[[], bool]] = []
        self._kept: set[BufferMemory | None] = set()
        self._names: dict[Name, None] = {}
        self.containers: set[int] = set()

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(entry.call for entry in self.entries)

    def add(self, call: Call, passed: Mapping[str, Array], views: Iterable[Call]) -> None:
        scalars = call.scalars
        if any(entry.call is call and entry.scalars != scalars for entry in self.entries):
            # One line with two values in a step becomes two calls, each with a constant.
            call = self._known.variant(call, len(self.entries))
        self.entries.append(CapturedCall(call, scalars, passed))
        self.views.update(dict.fromkeys(views))
        bound = (each for each in call.operands if isinstance(each, Buffer))
        self._names.update(dict.fromkeys(names_used([call])))
        self.containers |= call.containers
        self._kept.update(map(self._buffers.memory, bound))
        for buffer, array in foreign_arrays(call, passed, self._buffers):
            self.foreign[buffer] = array
            if isinstance(owner := self._buffers.owner(buffer), IndexList):
                self.holds_while(partial(owner.is_current, array))

    @property
    def uses_scripts_arrays(self) -> bool:
        """Whether the script has had one of its array objects, and so may have changed a flag."""
        memories = filter(None, (*self._kept, *map(self._buffers.memory, self._names)))
        return any(each.exposed for each in memories) or any(
            buffer.origin is Origin.FOREIGN for buffer in self.foreign
        )

    def holds_while(self, condition: Callable[[], bool]) -> None:
        """Its calls mean what they did only for as long as this is true."""
        self._conditions.append(condition)

    def still_holds(self) -> bool:
        return all(condition() for condition in self._conditions)

    def layouts(self) -> list[object]:
        """Of the arrays that it uses. While these stay, its ops fit."""
        memories = (self._buffers.memory(each) for call in self.calls for each in call.operands)
        return [each and geometry(each.buffer) for each in memories]

    def refusals(self, beside_threads: bool) -> Iterator[Fallback]:
        """What keeps it from being replayed now."""
        calls = self.calls
        if not calls:
            return
        yield from (Fallback(why, call.site) for call in calls if (why := call.stock.refusal))
        if not (beside_threads or self.uses_scripts_arrays):
            return
        site, written = calls[0].site, self._memories(written_only=True)
        arrays = {each.buffer: each.array for each in self._memories()} | self.foreign
        for (a, first), (b, second) in combinations(arrays.items(), 2):
            if Origin.FOREIGN in (a.origin, b.origin) and may_share_memory(first, second):
                yield Fallback(f"{a.array!r} and {b.array!r} share memory: give each its own", site)
        for each in written:
            if not is_ordinary(each.array):
                yield Fallback(
                    f"the loop writes {each.buffer.array!r}, which is read-only or has a class "
                    "with its own assignment: use a plain, writable array",
                    site,
                )
        held = [each.buffer.array for each in written if each.leased]
        changed = {e.operand for call in calls for e in call.op.effects if e.may_write}
        held += (b.array for b in self.foreign if b in changed and b.origin is Origin.FOREIGN)
        outputs = {each.buffer for each in written} | changed
        for buffer in (b for b, array in arrays.items() if b in outputs and is_borrowed(array)):
            yield Fallback(
                f"{buffer.array!r} is in mapped or shared memory, where another process must see "
                "each step: run the loop on a copy",
                site,
            )
        if beside_threads and held:
            yield Fallback(
                f"another thread runs while the script holds {held[0]!r}, and must see each "
                "step: end the thread, or add dh.run_kernel and dh.swap themselves to the loop "
                "and keep no view",
                site,
            )

    def _memories(self, written_only: bool = False) -> list[BufferMemory]:
        """A memory that is swapped counts as written, under its other name."""
        ops = [entry.call.op for entry in self.entries]
        operands = [e.operand for op in ops for e in op.effects if e.may_write or not written_only]
        operands += (name for op in ops if isinstance(op, Swap) for name in (op.first, op.second))
        return list(filter(None, dict.fromkeys(map(self._buffers.memory, operands))))


def foreign_arrays(
    call: Call, passed: Mapping[str, Array], buffers: Buffers
) -> Iterator[tuple[Buffer, Array]]:
    """The buffers of a launch that belong to no container, each with all of its cells."""
    for argument in call.op.arguments if passed and isinstance(call.op, Launch) else ():
        if argument.field in passed and not buffers.memory(argument.effect.operand):
            buffer = argument.effect.buffer
            yield buffer, whole_of(passed[argument.field], buffer, argument.window)
