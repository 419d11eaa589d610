"""The ops between two messages, as one call of compiled code on one thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphdh.arrays import address_of, memory_of
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Op
from graphdh.ir.program import Program
from graphdh.planning.fragment import Reader
from graphdh.planning.plan import Plan
from graphdh.planning.strategy import Strategy
from graphdh.runtime.job import Job
from graphdh.runtime.tables import Runtime, Variant, strategy_words

_ONE_THREAD = strategy_words(Strategy())
_UNLIMITED = 1 << 62


class Segment:
    def __init__(self, ops: Sequence[Op]) -> None:
        self.ops = tuple(ops)
        fragment = Reader().read(Program(self.ops))
        self._sites, self._plan = fragment.sites, Plan(fragment.template().body)
        self._job = Job(self._plan, len(self._sites), None)
        self.variant = Variant(self._plan, {})

    def bound(self, runtime: Runtime, arrays: Mapping[Buffer, Any]) -> Callable[[], None]:
        """A function that runs it on these arrays. Its variant must be linked."""
        job, sites, layout = self._job, self._sites, self.variant.layout
        addresses = [address_of(memory_of(arrays[buffer])) for buffer in self._plan.buffers]
        self.variant.table.memory[:] = [*addresses]

        def run() -> None:
            job.start(0, sites)
            runtime.advance(job.address, layout, _ONE_THREAD, _UNLIMITED)

        return run
