"""All ranks of an MPI job, which run a plan together. Importing this starts MPI."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphdh.arrays import Array
from graphdh.ir.ops import Exchange
from graphdh.mpi import meetings
from graphdh.mpi.held import BufferArray
from graphdh.mpi.plan import RankPlan
from graphdh.mpi.world import TRAFFIC
from graphdh.planning.fragment import Fragment
from graphdh.planning.plan import Plan
from graphdh.runtime.backends.cpu.rank_engine import RankBackend
from graphdh.runtime.backends.interface import Action, Backend
from graphdh.runtime.backends.messages import MessagesBackend, exchanging
from graphdh.runtime.processes import Processes
from graphdh.runtime.resources import Resources


class Ranks(Processes):
    is_alone = False
    shortest_open_loop = 1

    def __init__(self) -> None:
        super().__init__()
        self.backends = (MessagesBackend(), *self.backends)
        self._for_whole_plans = (RankBackend(),)

    def highest(self, value: float) -> float:
        return meetings.highest(value)

    def are_equal(self, number: int | None) -> bool:
        return len(set(meetings.together().allgather(number))) == 1

    def for_whole_plans(self, compiling: Sequence[Backend]) -> Sequence[Backend]:
        return self._for_whole_plans

    def first(self, text: str | None) -> str | None:
        texts = enumerate(meetings.together().allgather(text))
        return next((f"in the block of rank {rank}, {each}" for rank, each in texts if each), None)

    def for_reference(self, resources: Resources) -> Resources:
        kernels = {kernel: _uncounted(call) for kernel, call in resources.kernels.items()}
        return replace(resources, kernels=kernels, with_peers=_exchanging)

    def plan(self, fragment: Fragment, resources: Resources) -> Plan:
        return RankPlan(fragment, resources.kernels)


def _exchanging(op: Exchange, array: Array) -> Action:
    return _uncounted(exchanging(BufferArray(op.effects[0].buffer, array), op.copies))


def _uncounted(action: Callable[..., object]) -> Callable[..., None]:
    """The messages of a reference run are no part of the run's traffic."""

    def run(**keywords: object) -> None:
        before = dict(TRAFFIC)
        action(**keywords)
        dict.update(TRAFFIC, before)

    return run
