"""What a recorder holds at one moment."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from graphdh.ir.ops import Site
from graphdh.ir.periodicity import with_periodicity
from graphdh.ir.program import Fallback, Program, Unrecorded
from graphdh.ir.totals import counts
from graphdh.options import Options
from graphdh.recording.call import Items
from graphdh.recording.lowering import lower, of_container

if TYPE_CHECKING:
    from graphdh.runtime.verify import Comparisons


@dataclass(frozen=True)
class Replay:
    """What became of the calls that were not simply run."""

    correction: Counter[str]
    """What really ran, less what was recorded."""
    fallbacks: tuple[Fallback, ...]
    native: tuple[tuple[Site | None, int, str], ...]
    """Each compiled loop's first line, its kernel calls, and its strategy in words."""
    options: Options
    """Those of the trace and of its containers together."""
    compared: Comparisons
    outran_compiler: bool
    """Whether a loop ran on stock kernels while its code was being compiled."""


@dataclass(frozen=True)
class Snapshot:
    items: Items
    containers: int
    simulated: bool
    replay: Replay | None
    whole: bool = True
    unrecorded: tuple[Unrecorded, ...] = ()

    def of(self, container: int) -> Snapshot:
        if self.containers == 1:
            return self
        return replace(self, items=of_container(self.items, container), whole=False)

    def program(self, title: str = "") -> Program:
        body = with_periodicity(lower(self.items))
        executed = counts(body)
        executed["native_kernel_calls"] = 0
        if self.replay:
            executed.update(self.replay.correction)
        # The containers of a trace are replayed together, so one alone has no such totals.
        known = tuple(executed.items()) if self.whole or not self.replay else ()
        fallbacks = self.replay.fallbacks if self.replay else ()
        return Program(
            body,
            title,
            known,
            fallbacks,
            self.simulated,
            unrecorded=self.unrecorded,
            fast=bool(self.replay),
        )
