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

    is_alone = True
    """If not, a fragment needs a plan, since it cannot run as it was recorded."""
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

    def for_whole_plans(self, compiling: Sequence[Backend]) -> Sequence[Backend]:
        """The back ends that may take all of a plan."""
        return compiling

    def must_cut(self, is_whole: bool) -> bool:
        """Whether this process has to give up running a plan whole, because another cannot."""
        return bool(self.highest(not is_whole)) and is_whole

    def first(self, text: str | None) -> str | None:
        """Of those that the processes pass."""
        return text

    def for_reference(self, resources: Resources) -> Resources:
        """With all that is needed to run a program op by op."""
        return resources

    def plan(self, fragment: Fragment, resources: Resources) -> Plan:
        return optimised_plan(fragment)
