"""Who runs a plan together. The driver asks this wherever MPI ranks would have to agree."""

from __future__ import annotations

from collections.abc import Sequence

from graphdh.planning.fragment import SHORTEST_OPEN_LOOP, Fragment
from graphdh.planning.plan import Plan, optimised_plan
from graphdh.runtime.backends.interface import Backend
from graphdh.runtime.backends.stock import StockBackend
from graphdh.runtime.resources import Resources


class Processes:
    """This process alone. ranks.py has the subclass for all ranks, whose methods are collective."""

    needs_plan = False
    """Whether a fragment cannot run as it was recorded."""
    shortest_open_loop = SHORTEST_OPEN_LOOP

    def __init__(self) -> None:
        self.backends: Sequence[Backend] = (StockBackend(),)
        """Those that need no compiler, and together support every stage of a plan."""

    def highest(self, value: float) -> float:
        """Of the values that the processes pass."""
        return value

    def are_equal(self, number: int | None) -> bool:
        """Whether all processes pass the same."""
        return True

    def plan(self, fragment: Fragment, resources: Resources) -> Plan:
        return optimised_plan(fragment)
