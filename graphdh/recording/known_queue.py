"""A queue of calls, with all that can be worked out once for every time that it comes again.

A script that reads a probe in each step flushes the same few calls thousands of times. Lowering
them and finding their plan takes hundreds of microseconds, which is far longer than they run. So
that is done once for each way in which the swaps can leave the arrays, and what it leads to is
kept as a `Rerun`. A queue that is not worth a plan goes straight to the stock kernels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias, cast
from weakref import ref

from graphdh.arrays import Array
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Launch, Transfer
from graphdh.ir.program import Fallback, Program
from graphdh.ir.renaming import Renaming, inverse
from graphdh.ir.rolling import Repeat, length, split, unroll
from graphdh.planning.pieces import groups, scattered
from graphdh.recording.buffers import Buffers, Names
from graphdh.recording.call import Call, Items, executions_to_sample
from graphdh.recording.execution import Execution
from graphdh.recording.foreign import IndexList
from graphdh.recording.fragment import as_program, names_used, net_renaming, resources_of
from graphdh.recording.gates.expected import Lap
from graphdh.recording.lowering import executions, only
from graphdh.recording.memory import BufferMemory
from graphdh.recording.slots import Slots
from graphdh.runtime.backends.interface import Unfit
from graphdh.runtime.backends.stock import windowed
from graphdh.runtime.reruns import Rerun
from graphdh.runtime.resources import Resources

Foreign: TypeAlias = Mapping[Buffer, Array]
"""The arrays of a queue that belong to no container."""

_ARRANGEMENTS_KEPT = 32


class _Kept(NamedTuple):
    rerun: Rerun
    foreign: list[tuple[Buffer, Callable[[], Array | None]]]
    bound: list[Callable[[], BufferMemory | None]]
    """The memories that its calls are given, and do not find by name."""
    is_exposed: bool
    """Whether the script may have given one of the arrays another layout."""

    def fits(self, foreign: Foreign) -> bool:
        """Whether the addresses with which it was bound are still the right ones."""
        for buffer, array in self.foreign:
            if foreign[buffer] is not array():
                return False
        return not self.is_exposed and (not self.bound or all(each() for each in self.bound))


class KnownQueue:
    """It keeps no array alive. When it is run, its calls are counted and its swaps have acted."""

    def __init__(
        self,
        items: Items,
        buffers: Buffers,
        left_out: Collection[Call] = (),
        later: Counter[Call] | None = None,
    ) -> None:
        """The calls that are `left_out` have run already. A piece of a queue has `later` calls."""
        self.items, self._buffers = items, buffers
        self.work = only(items, lambda call: call not in left_out) if left_out else items
        self.times = times = executions(self.work)
        self._later = later or Counter()
        self._behind = {call: count + self._later[call] for call, count in times.items()}
        self.length = times.total()
        self.cost = sum([count * call.cost for call, count in times.items()])
        self.gain = sum([count * call.gain for call, count in times.items()])
        self.worth = max(self.gain, self.cost / 10)
        """What a plan would gain over stock kernels."""
        self.seen = 0
        self.forgone = 0.0
        """The `worth` of its runs on stock kernels since the driver last had it."""
        self.failures = 0
        """How often in a row the driver has had it and has not run it natively."""
        self.refused: Mapping[Fallback, int] = {}
        """The causes that the driver gave for that."""
        self.lists: Sequence[Callable[[], IndexList | None]] = ()
        """The index lists of its last run."""
        self.bare: Mapping[Buffer, Callable[[], Array | None]] = {}
        """The script's own arrays in that run."""
        self._kept: dict[Hashable, _Kept] = {}

    @cached_property
    def renaming(self) -> Renaming:
        return net_renaming(self.work)

    @cached_property
    def has_transfers(self) -> bool:
        return any(isinstance(call.op, Transfer) for call in self.times)

    @cached_property
    def lap(self) -> Lap:
        """All its calls but the first, by which it is recognised."""
        return Lap(cast("list[Call]", list(unroll(self.items))[1:]), completes=self.items)

    # Natively

    def lowered(self, foreign: Foreign) -> tuple[Program, Resources]:
        first = {call: call.count - behind for call, behind in self._behind.items()}
        return as_program(self._buffers, self.work, first, inverse(self.renaming), foreign)

    def keep(self, rerun: Rerun) -> None:
        """It serves whenever the names denote the arrays that they do now."""
        if len(self._kept) >= _ARRANGEMENTS_KEPT:
            self._kept.clear()
        self._kept[self._arrangement()] = _Kept(rerun, [], [], is_exposed=True)

    def ready(self, foreign: Foreign) -> Rerun | None:
        """What was kept for these arrays, with the queue's scalars filled in."""
        if not self._kept or not (kept := self._kept.get(key := self._arrangement())):
            return None
        rerun, sites = kept.rerun, self._slots.read(self._behind)
        if kept.fits(foreign):
            rerun.run.sites = sites
            return rerun
        operands = (each for call in self.times for each in call.operands)
        memories = {each: self._buffers.memory(each) for each in operands}
        given = [each for each in memories if isinstance(each, Buffer)]
        resources = resources_of(self._buffers, self.times, foreign)
        try:
            rerun.bind(resources, sites)
        except Unfit:
            del self._kept[key]
            return None
        self._kept[key] = _Kept(
            rerun,
            [(each, ref(foreign[each])) for each in given if not memories[each]],
            [ref(memory) for each in given if (memory := memories[each])],
            any(memory and memory.exposed for memory in memories.values())
            or any(names[name].exposed for names, name in self._named),
        )
        return rerun

    def _arrangement(self) -> Hashable:
        return tuple([names[name].identity for names, name in self._named])

    @cached_property
    def _named(self) -> list[tuple[Names, str]]:
        names = names_used(self.times)
        return [(self._buffers.names(each.handling, each.side), each.array) for each in names]

    @cached_property
    def _slots(self) -> Slots:
        return Slots(self.work)

    # On stock kernels

    def run_as_recorded(self, execution: Execution, foreign: Foreign) -> None:
        self._buffers.rename(inverse(self.renaming))
        index = {call: call.count - behind for call, behind in self._behind.items()}
        varying = {call for call, first in index.items() if not call.is_constant_from(first)}
        passed = {call: self._passed(call, foreign) for call in index}
        samples = {call: self._sampled for call in index if call.count >= call.next_sample}
        run = execution.run
        for call in cast("Iterator[Call]", unroll(self.work)):
            scalars = call.scalars
            if call in varying:
                scalars = call.scalars_at(index[call])
                index[call] += 1
            if samples.get(call):
                samples[call] -= 1
                if not call.swaps:
                    execution.bind(call)
                call.timed(run, call, scalars, passed[call])
            else:
                run(call, scalars, passed[call])

    @cached_property
    def _sampled(self) -> int:
        return executions_to_sample(self.times)

    def _passed(self, call: Call, foreign: Foreign) -> dict[str, Array]:
        passed = {}
        for argument in call.op.arguments if isinstance(call.op, Launch) else ():
            if isinstance(buffer := argument.effect.operand, Buffer):
                memory = self._buffers.memory(buffer)
                array = memory.array if memory else foreign[buffer]
                passed[argument.field] = windowed(array, argument.window)
        return passed

    # In pieces

    @cached_property
    def scattered(self) -> int:
        """How many of its rolled calls are outside its largest loop, if too many for one plan."""
        return scattered([_rolled_size((item,)) for item in self.work])

    @cached_property
    def pieces(self) -> list[KnownQueue]:
        """Each is one loop, or at most `PIECE` calls."""
        return self._cut([tuple(each) for each in groups(self.work, lambda it: length((it,)))])

    def split_for_samples(self) -> list[KnownQueue]:
        """All up to the first iterations of its longest loop, and the rest."""
        lengths = [length((item,)) for item in self.work]
        loop = self.work[at := lengths.index(max(lengths))]
        head = self._sampled * loop.period if isinstance(loop, Repeat) else self.length
        halves: tuple[Items, Items] = split(self.work, sum(lengths[:at]) + head)
        return self._cut(halves)

    def _cut(self, parts: Sequence[Items]) -> list[KnownQueue]:
        pieces, later = [], self._later
        for part in reversed(parts):
            pieces.append(KnownQueue(part, self._buffers, later=later))
            later = later + pieces[-1].times
        return pieces[::-1]


def _rolled_size(items: Items) -> int:
    return sum([_rolled_size(each.body) if isinstance(each, Repeat) else 1 for each in items])
