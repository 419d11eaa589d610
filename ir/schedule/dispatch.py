"""Playing a list of ops through on the lanes, from one event to the next.

The streams are not machines of their own. While k of them are past their op's latency, each works
at 1/k of the device's speed, so a second stream hides latency and adds no bandwidth:

    stream 0    ...####======          . latency     # work at full speed
    stream 1        ...======###       = work at half speed

An op's end therefore depends on what starts after it, so time moves from event to event: the end of
a latency, or of an op. An op that ends frees its lane and may make others ready.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import networkx as nx

from graphdh.ir.schedule.machine import Cost, Engine


class Lane(NamedTuple):
    """Runs one op at a time, in order."""

    engine: Engine
    number: int = 0

    def __str__(self) -> str:
        return f"stream {self.number}" if self.engine is Engine.STREAM else self.engine.value


@dataclass(slots=True)
class Slot:
    """When and where one node of the graph runs."""

    node: int
    lane: Lane
    start: float
    end: float = 0.0


def dispatch(
    dag: nx.DiGraph[int], costs: Sequence[Cost], streams: int, order: Sequence[int], patient: bool
) -> list[Slot]:
    """A slot for each node, in the order in which they start.

    `order` is a topological one, most urgent first. An idle lane takes the first op that is ready
    or, if `patient`, waits for the first one that it has yet to run.
    """
    return _Dispatcher(dag, costs, streams, order, patient).run()


def makespan(slots: Sequence[Slot]) -> float:
    return max((slot.end for slot in slots), default=0.0)


def waits(dag: nx.DiGraph[int], slots: Sequence[Slot]) -> list[tuple[int, ...]]:
    """For each slot, the slots on other lanes that it must wait for. No wait implies another."""
    # Vector clocks. Going from the latest predecessor back, one that the clock covers is implied.
    position = {slot.node: index for index, slot in enumerate(slots)}
    clocks: list[dict[Lane, int]] = []  # the latest slot of each lane that a slot comes after
    latest: dict[Lane, dict[Lane, int]] = {}
    found = []
    for index, slot in enumerate(slots):
        clock, awaited = dict(latest.get(slot.lane, {})), []
        for earlier in sorted((position[node] for node in dag.pred[slot.node]), reverse=True):
            if clock.get(slots[earlier].lane, -1) < earlier:
                awaited.append(earlier)
                clock |= {lane: max(n, clock.get(lane, n)) for lane, n in clocks[earlier].items()}
        clock[slot.lane] = index
        clocks.append(clock)
        latest[slot.lane] = clock
        found.append(tuple(reversed(awaited)))
    return found


@dataclass(slots=True)
class _Running:
    slot: Slot
    alone: float
    """The time still to pass whatever else runs."""
    shared: float
    """The work that is left after that, at the device's full speed."""


class _Dispatcher:
    def __init__(
        self,
        dag: nx.DiGraph[int],
        costs: Sequence[Cost],
        streams: int,
        order: Sequence[int],
        patient: bool,
    ) -> None:
        self._dag, self._costs, self._patient = dag, costs, patient
        places = {engine: count() for engine in Engine}
        self._place = {node: next(places[costs[node].engine]) for node in order}
        self._started = dict.fromkeys(Engine, 0)
        self._unmet = [len(dag.pred[node]) for node in range(len(costs))]
        self._idle = {engine: [Lane(engine)] for engine in Engine}
        self._idle[Engine.STREAM] = [Lane(Engine.STREAM, n) for n in range(min(streams, len(dag)))]
        self._ready: dict[Engine, list[tuple[int, int, Lane | None]]] = {e: [] for e in Engine}
        self._running: list[_Running] = []
        self._slots: list[Slot] = []
        self._now = 0.0

    def run(self) -> list[Slot]:
        for node, unmet in enumerate(self._unmet):
            if not unmet:
                self._release(node, None)
        self._start()
        while self._running:
            self._advance()
            self._start()
        return self._slots

    def _release(self, node: int, after: Lane | None) -> None:
        heapq.heappush(self._ready[self._costs[node].engine], (self._place[node], node, after))

    def _start(self) -> None:
        for engine, ready in self._ready.items():
            idle = self._idle[engine]
            while ready and idle and not (self._patient and ready[0][0] > self._started[engine]):
                self._started[engine] += 1
                _, node, after = heapq.heappop(ready)
                lane = after if after and after in idle else min(idle)  # staying saves a wait
                idle.remove(lane)
                cost, slot = self._costs[node], Slot(node, lane, self._now)
                shared = cost.work if engine is Engine.STREAM else 0.0
                self._running.append(_Running(slot, cost.seconds - shared, shared))
                self._slots.append(slot)

    def _advance(self) -> None:
        """Move on to the next end of a latency or of an op."""
        sharing = sum(not each.alone and each.shared > 0 for each in self._running)
        due = [each.alone or each.shared * sharing for each in self._running]
        passed = min(due)
        self._now += passed
        running, self._running = self._running, []
        for each, left in zip(running, due, strict=True):
            # Events that differ only by rounding count as one.
            left = left - passed if left > passed * (1 + 1e-9) else 0.0
            if each.alone:
                each.alone = left
            elif each.shared:
                each.shared = left / sharing
            if each.alone or each.shared:
                self._running.append(each)
            else:
                self._finish(each.slot)

    def _finish(self, slot: Slot) -> None:
        slot.end = self._now
        self._idle[slot.lane.engine].append(slot.lane)
        for node in self._dag.succ[slot.node]:
            self._unmet[node] -= 1
            if not self._unmet[node]:
                self._release(node, slot.lane)
