"""From a program to its timetable."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, partial
from numbers import Integral

from graphdh.ir.dataflow import dependency_dag
from graphdh.ir.ops import Exchange
from graphdh.ir.program import Program
from graphdh.ir.resolve import resolve
from graphdh.ir.schedule import bounds, window
from graphdh.ir.schedule.dispatch import makespan, waits
from graphdh.ir.schedule.machine import Cost, Engine, InvalidOption, Machine
from graphdh.ir.schedule.memory import levels
from graphdh.ir.schedule.placements import Placement, Timetable
from graphdh.ir.schedule.search import EFFORT, shortest
from graphdh.ir.schedule.tasks import Item, Run, Task, outline, tasks_of

STREAMS = 2
LIMIT = 2_000


def timetable(
    program: Program,
    *,
    streams: int = STREAMS,
    split: bool | None = None,
    model: Machine | None = None,
    limit: int = LIMIT,
) -> Timetable:
    """See `graphdh.schedule.schedule` for the options."""
    _check_options(streams, split, model, limit)
    machine = model or Machine()
    price = machine.cost if model or program.simulated else machine.measured_cost
    items_if = partial(outline, resolve(program).body, price)
    items = items_if((lambda kernel, exchange: True) if split else None)
    depth = window.depth_for(items, min(int(limit), 2**31))
    best = _Attempt(items, depth, int(streams))
    tasks = [task for task, _ in tasks_of(items)]
    # Each part of a split kernel has a latency of its own, so only a trial tells if it pays.
    if split is None and len(tasks) <= limit and any(_could_overlap(t, streams) for t in tasks):
        items = items_if(_promising)
        if any(task.part for task, _ in tasks_of(items)):
            other = _Attempt(items, depth, int(streams))
            best = other if other.estimate < best.estimate * (1 - 1e-6) else best
    return best.finished(program, machine)


def _check_options(streams: object, split: object, model: object, limit: object) -> None:
    for name, value in (("streams", streams), ("limit", limit)):
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise InvalidOption(f"{name} must be a whole number from 1 up, not {value!r}")
    if not isinstance(split, bool | None):
        raise InvalidOption(f"split must be True, False or None, not {split!r}")
    if not isinstance(model, Machine | None):
        raise InvalidOption(f"model must be a graphdh.Machine or None, not {model!r}")


def _promising(kernel: Cost, exchange: Cost) -> bool:
    return kernel.work > kernel.latency and exchange.engine is not Engine.HOST


def _could_overlap(task: Task, streams: int) -> bool:
    """Whether it is an exchange beside which a kernel has a lane to run on."""
    engine = task.cost.engine
    beside = engine is Engine.NETWORK or (engine is Engine.STREAM and streams > 1)
    return beside and isinstance(task.op, Exchange)


class _Placed:
    """Some runs, placed. Node i of the graph is `runs[i]`."""

    def __init__(self, runs: Iterable[Run], streams: int, effort: int = 0) -> None:
        self.runs = [run for run in runs if run.task.needs_lane]
        self.dag = dependency_dag(run.task.op for run in self.runs)
        self.costs = [run.task.cost for run in self.runs]
        self.slots = shortest(self.dag, self.costs, streams, effort)
        self.makespan = makespan(self.slots)


class _Attempt:
    """The window of a program, with one choice of the kernels to split."""

    def __init__(self, items: tuple[Item, ...], depth: int, streams: int) -> None:
        self._items, self._depth, self._streams = items, depth, streams
        self._runs = list(window.runs(items, depth))
        self._placed = _Placed(self._runs, streams, EFFORT)

    @cached_property
    def estimate(self) -> float:
        return self._placed.makespan + window.left_out(
            self._items, self._depth, lambda runs: _Placed(runs, self._streams).makespan
        )

    def finished(self, program: Program, model: Machine) -> Timetable:
        placed = self._placed
        loops = dict.fromkeys(loop for run in placed.runs for loop in run.loops)
        numbers = {loop: number for number, loop in enumerate(loops)}
        placements = {}
        for slot, awaited in zip(placed.slots, waits(placed.dag, placed.slots), strict=True):
            run = placed.runs[slot.node]
            placements[slot.node] = Placement(
                op=run.op,
                label=run.task.label,
                kind=run.task.kind,
                part=run.task.part,
                lane=slot.lane,
                start=slot.start,
                end=slot.end,
                waits=awaited,
                cost=run.task.cost,
                recorded=slot.node,
                loops=tuple(numbers[loop] for loop in run.loops),
                iteration=run.iteration,
            )
        bound = bounds.lower_bound(placed.dag, placed.costs, self._streams)
        path = bounds.critical_path(placed.dag, placed.costs)
        return Timetable(
            title=program.title,
            placements=tuple(placements.values()),
            streams=self._streams,
            model=model,
            simulated=program.simulated,
            makespan=placed.makespan,
            lower_bound=_not_above(bound, placed.makespan),
            critical_path=tuple(placements[node] for node in path),
            memory=levels(self._runs, {placed.runs[slot.node]: slot for slot in placed.slots}),
            loop_counts=tuple(loop.count for loop in loops),
            executions=sum(times for _, times in tasks_of(self._items)),
            estimate=self.estimate,
        )


def _not_above(bound: float, reached: float) -> float:
    """The two are summed in different orders, so a bound that is met may differ by rounding."""
    return reached if abs(bound - reached) <= 1e-9 * reached else bound
