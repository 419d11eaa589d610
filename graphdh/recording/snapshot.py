"""What a recorder holds at one moment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from graphdh.graph import Graph
from graphdh.ir.buffer import Buffer, Name, Side
from graphdh.ir.observations import Observations
from graphdh.ir.ops import Bind
from graphdh.ir.periodicity import with_periodicity
from graphdh.ir.program import Program, Unrecorded, names_in
from graphdh.ir.totals import counts
from graphdh.recording.call import Call, Items
from graphdh.recording.lowering import executions, lower, lower_after, of_container, only
from graphdh.summary.replay import Replay


@dataclass(frozen=True)
class Start:
    """How things stood when the recording was last cleared."""

    buffers: Mapping[Name, Buffer] = field(default_factory=dict)
    executions: Counter[Call] = field(default_factory=Counter)
    """Of each call until then. That is where its scalars go on from."""


@dataclass(frozen=True)
class Snapshot:
    items: Items
    containers: int
    simulated: bool
    replay: Replay | None
    start: Start
    whole: bool = True
    observed: Observations = field(default_factory=Observations)
    unrecorded: tuple[Unrecorded, ...] = ()
    earlier: Items = ()
    """All calls before `start`, if someone has kept them for the checks."""

    def of(self, container: int) -> Snapshot:
        if self.containers == 1:
            return self
        return replace(self, items=of_container(self.items, container), whole=False)

    def program(self, title: str = "") -> Program:
        body = lower_after(self.start.executions, self.items)
        used = {Name(name.handling, name.array, side) for name in names_in(body) for side in Side}
        binds = (Bind(name, buffer) for name, buffer in self.start.buffers.items() if name in used)
        earlier = lower(self._earlier_on_its_arrays())
        both = with_periodicity((*earlier, *binds, *body))
        earlier, body = both[: len(earlier)], both[len(earlier) :]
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
            observed=self.observed,
            earlier=earlier,
        )

    def graph(self) -> Graph:
        return Graph(self.program(), replay=self.replay)

    def _earlier_on_its_arrays(self) -> Items:
        """Those on its containers, and on any container that shares a call with one of them."""
        if not self.earlier:
            return ()
        groups = {call.containers for call in executions(self.earlier)}
        reached = set[int]().union(*(call.containers for call in executions(self.items)))
        while more := [group for group in groups if group & reached and group - reached]:
            reached.update(*more)
        return only(self.earlier, lambda call: call.containers <= reached)
