"""All ranks of an MPI job, which run a plan together. Importing this starts MPI."""

from __future__ import annotations

from graphdh.mpi import meetings
from graphdh.mpi.plan import RankPlan
from graphdh.planning.fragment import Fragment
from graphdh.planning.plan import Plan
from graphdh.runtime.backends.messages import MessagesBackend
from graphdh.runtime.processes import Processes
from graphdh.runtime.resources import Resources


class Ranks(Processes):
    needs_plan = True
    shortest_open_loop = 1

    def __init__(self) -> None:
        super().__init__()
        self.backends = (MessagesBackend(), *self.backends)

    def highest(self, value: float) -> float:
        return meetings.highest(value)

    def are_equal(self, number: int | None) -> bool:
        return len(set(meetings.together().allgather(number))) == 1

    def plan(self, fragment: Fragment, resources: Resources) -> Plan:
        return RankPlan(fragment, resources.kernels)
