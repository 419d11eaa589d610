"""The plan of a loop on one rank, with messages as stages.

Ghost cells must end as stock leaves them, so the last swap period exchanges all of them. Until
then a rank receives only what it reads. With a period of 2 and an odd count:

    loop n/2 - 1:  trimmed 0, trimmed 1
    trimmed 0,  whole 1, whole 0

What is sent, and in how many messages, is agreed with the other ranks. How a rank orders its own
work between the messages is its own affair.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Kernel
from graphdh.ir.ops import Exchange, Launch, Loop, Node, Op
from graphdh.ir.program import walk
from graphdh.ir.receiving import Phase, phases, receiving_less
from graphdh.ir.region import Region
from graphdh.ir.resolve import Names
from graphdh.mpi.agreement import sending_less, shared_messages
from graphdh.mpi.overlap import arrange
from graphdh.planning.fragment import Fragment
from graphdh.planning.messages import Collective, Message, NoteLinks, Receive, Send
from graphdh.planning.plan import Plan, Sections


class RankKernel(ABC):
    """A function that does this rank's part of a kernel call, and what a plan must know of it."""

    collective: bool
    """Whether a call communicates."""

    @abstractmethod
    def link_notes(self, launch: Launch) -> Mapping[str, Region | None]:
        """By field, what a call tells links.py."""


class _Iteration(NamedTuple):
    ops: Phase
    joins: Sequence[bool]
    """For each exchange, whether it shares the messages of the one before."""


class RankPlan(Plan):
    """Of a fragment that binds its names and then loops. Making one is collective."""

    on_ranks = True

    def __init__(self, fragment: Fragment, kernels: Mapping[Kernel, object]) -> None:
        *binds, loop = fragment.template().body
        assert isinstance(loop, Loop)
        names = Names()
        for bind, _ in walk(binds):
            names.apply(bind)
        recorded = phases(names, loop)
        joins, period, rest = shared_messages(recorded), len(recorded), fragment.remainder
        whole = list(map(_Iteration, recorded, joins))
        self._round: Sequence[_Iteration] = ()
        if fragment.open_at is None:
            self._last = whole[: loop.count]
            body: tuple[Node, ...] = _ops(self._last)
        else:
            trimmed = sending_less(recorded, receiving_less(recorded))
            self._round = list(map(_Iteration, trimmed, joins))
            self._last = [*self._round[:rest], *whole[rest:], *whole[:rest]]
            body = Loop(loop.count // period - 1, _ops(self._round)), *_ops(self._last)
        super().__init__(body, rest, least_rounds=0)

        # The functions themselves are not kept, since they keep the script's kernels alive.
        self._collective: set[Kernel] = set()
        self._links: dict[Hashable, list[tuple[Buffer, Region | None]]] = {}
        for op in _ops(whole):
            if isinstance(op, Launch) and isinstance(kernel := kernels[op.kernel], RankKernel):
                buffers = {argument.field: argument.effect.buffer for argument in op.arguments}
                notes = kernel.link_notes(op).items()
                self._links[_call(op)] = [(buffers[field], cells) for field, cells in notes]
                if kernel.collective:
                    self._collective.add(op.kernel)

    def communicates(self, op: Op) -> bool:
        return isinstance(op, Launch) and op.kernel in self._collective

    def sections(self, may_cut: Callable[[Launch], bool]) -> Sections:
        def stages(iterations: Iterable[_Iteration]) -> list[Op | Message]:
            return [stage for each in iterations for stage in self._stages(each, may_cut)]

        return Sections((), stages(self._round), stages(self._last))

    def _stages(
        self, iteration: _Iteration, may_cut: Callable[[Launch], bool]
    ) -> Iterator[Op | Message]:
        """Links matter only when cells arrive. Noting them no sooner spares native code a split."""
        written: list[tuple[Buffer, Region | None]] = []
        for stage in arrange(*iteration, may_cut, self.communicates):
            communicates = isinstance(stage, Launch) and self.communicates(stage)
            if written and (communicates or isinstance(stage, Send | Receive)):
                yield NoteLinks(tuple(written))
                written = []
            if isinstance(stage, Launch) and communicates:
                yield Collective(stage)
            else:
                yield stage
                written += self._links.get(_call(stage), ()) if isinstance(stage, Launch) else ()
        if written:
            yield NoteLinks(tuple(written))


def _ops(iterations: Iterable[_Iteration]) -> tuple[Op, ...]:
    """An exchange with nothing left to copy only keeps its place among the ranks' exchanges."""
    ops = (op for iteration in iterations for op in iteration.ops)
    return tuple(op for op in ops if not isinstance(op, Exchange) or op.copies)


def _call(launch: Launch) -> Hashable:
    """What a launch has in common with the parts into which it may be cut."""
    return launch.kernel, *(effect.buffer for effect in launch.effects)
