"""The plan of a loop on one rank, with messages as stages.

Ghost cells must end as stock leaves them, so the last swap period exchanges all of them. Until
then a rank receives only what it reads. With a period of 2 and an odd count:

    loop n/2 - 1:  trimmed 0, trimmed 1
    trimmed 0,  whole 1, whole 0

What is sent, and in how many messages, is agreed with the other ranks. How a rank orders its own
work between the messages is its own affair.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from graphdh.ir.kernel import Kernel
from graphdh.ir.ops import Exchange, Launch, Loop, Node, Op
from graphdh.ir.program import walk
from graphdh.ir.receiving import Phase, phases, receiving_less, receiving_what_lasts
from graphdh.ir.resolve import Names
from graphdh.mpi.agreement import sending_less, shared_messages
from graphdh.mpi.overlap import arrange
from graphdh.planning.fragment import Fragment
from graphdh.planning.messages import Collective, Message
from graphdh.planning.plan import Iterations, Plan, Sections


class RankKernel:
    """A function that does this rank's part of a kernel call, and what a plan must know of it."""

    collective: bool
    """Whether a call communicates."""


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
        # What is sent counts as read, so only after this can the rounds trim what feeds it.
        recorded = sending_less(recorded, list(map(receiving_what_lasts, recorded)))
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
        for op in _ops(whole):
            if isinstance(op, Launch) and isinstance(kernel := kernels[op.kernel], RankKernel):
                self._collective.update([op.kernel] * kernel.collective)

    def communicates(self, op: Op) -> bool:
        return isinstance(op, Launch) and op.kernel in self._collective

    def iterations(self, may_cut: Callable[[Launch], bool]) -> tuple[Iterations, Iterations]:
        def stages(iterations: Iterable[_Iteration]) -> Iterations:
            return [list(self._stages(each, may_cut)) for each in iterations]

        return stages(self._round), stages(self._last)

    def sections(self, may_cut: Callable[[Launch], bool]) -> Sections:
        return Sections((), *(list(chain(*each)) for each in self.iterations(may_cut)))

    def _stages(
        self, iteration: _Iteration, may_cut: Callable[[Launch], bool]
    ) -> Iterator[Op | Message]:
        for stage in arrange(*iteration, may_cut, self.communicates):
            is_collective = isinstance(stage, Launch) and self.communicates(stage)
            yield Collective(stage) if isinstance(stage, Launch) and is_collective else stage


def _ops(iterations: Iterable[_Iteration]) -> tuple[Op, ...]:
    """An exchange with nothing left to copy only keeps its place among the ranks' exchanges."""
    ops = (op for iteration in iterations for op in iteration.ops)
    return tuple(op for op in ops if not isinstance(op, Exchange) or op.copies)
