"""Runs the whole plan of one MPI rank natively, messages included. Importing this starts MPI."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter, process_time

from graphdh.ir.budget import OverBudget, budget
from graphdh.ir.buffer import Side
from graphdh.ir.program import walk
from graphdh.mpi.meetings import together
from graphdh.mpi.native import NativeMessages, count_traffic
from graphdh.mpi.world import CORES_FOR_RANK, RANK, SIZE
from graphdh.planning.choices import choices_for
from graphdh.planning.rank_graph import RankGraph
from graphdh.planning.stage import NotNative
from graphdh.planning.strategy import Strategy
from graphdh.runtime.backends.cpu.engine import (
    LONGEST_SWEEP,
    Engine,
    Threads,
    Tuning,
    compiler_of,
)
from graphdh.runtime.backends.cpu.tables import Runtime, Variant, words
from graphdh.runtime.backends.interface import Action, Code, Run, Stretch
from graphdh.runtime.cache import entry_name
from graphdh.runtime.machine import caches
from graphdh.runtime.tuner import Tuner

_ANY_LAG = 1 << 10
"""Sweeps end after an agreed number of steps, and not at a lag, which differs among ranks."""
_ALL_ROWS = 1 << 40
"""With 0 the calls would run whole and in order, and no message would travel beside them."""


class RankBackend:
    """What it does not support is cut at its messages, and offered to the others op by op."""

    def __init__(self) -> None:
        self._tuning = Tuning()
        self._graph: RankGraph | None = None

    def supports(self, stretch: Stretch) -> bool:
        plan = stretch.plan
        for op, _ in walk(plan.body):
            if plan.communicates(op) or any(e.buffer.side is Side.DEVICE for e in op.effects):
                return False
        try:
            with budget(plan.body):
                self._graph = graph = RankGraph(plan)
        except (NotNative, OverBudget):  # The user hears of an op that is refused alone too.
            return False
        has_threads = any(stage.source and stage.source.threaded for stage in graph.stages)
        return bool(compiler_of(plan)) and graph.has_interior and not has_threads

    def compile(self, stretch: Stretch) -> Code:
        assert self._graph
        plan = stretch.plan
        return RankEngine(self._graph, compiler_of(plan), plan.least_rounds, self._tuning)


class _WithMessages(Variant):
    graph: RankGraph

    def _further_stages(self, runtime: Runtime) -> Iterator[tuple[int, Sequence[int]]]:
        slots = {buffer: at for at, buffer in enumerate(self.graph.buffers)}
        self._messages = [NativeMessages(send.copies, slots) for send in self.graph.sends]
        for messages in self._messages:
            yield from ((runtime.send, messages.numbers), (runtime.receive, messages.numbers))


class RankEngine(Engine):
    """The root's tuner chooses for all ranks. Its times include its waiting for the others."""

    _graph: RankGraph
    _variant_class = _WithMessages

    def __init__(
        self, graph: RankGraph, compiler: tuple[str, ...], least_rounds: int, tuning: Tuning
    ) -> None:
        super().__init__(graph, compiler)
        self._least_rounds, self._tuning = least_rounds, tuning
        self._tuner: Tuner | None = None

    def bind(self, run: Run) -> list[Action]:
        return [partial(self._run, run, self._addresses(run.resources.arrays))]

    def _run(self, run: Run, addresses: list[int]) -> None:
        runtime, job, rounds, forced = self._runtime, self._job, run.rounds, self._tuning.forced
        assert runtime
        threads = _most_threads(runtime)
        tuner = self._tuner = self._tuner or self._new_tuner(threads)
        layout, is_first = self._plain.point_to(addresses), True
        job.start(rounds, run.sites)
        while not job.finished:
            if run.stop and not is_first and run.stop():
                rounds = job.cut_short(self._least_rounds)
            best, strategy, per_sweep, steps = together().bcast(None if RANK else self._next(tuner))
            own = strategy.threads if forced else min(strategy.threads, threads)
            Threads.used |= own > 1
            numbers = words((own, _ANY_LAG, strategy.rows or _ALL_ROWS, strategy.tile))
            start, used = perf_counter(), process_time()
            work = runtime.advance_on_rank(job.address, layout, numbers, per_sweep, steps)
            seconds, busy = perf_counter() - start, process_time() - used
            if forced and work:
                tuner.pass_over(work, seconds)
            elif work and not RANK and (is_first or not job.finished):
                tuner.report(work, seconds, busy)
            is_first = False
        count_traffic()
        run.finish(rounds, best)

    def _next(self, tuner: Tuner) -> tuple[Strategy, Strategy, int, int]:
        """The best so far, the one to use now, the steps of a sweep, and the steps to make."""
        graph, forced = self._graph, self._tuning.forced
        strategy = replace(forced or tuner.strategy, padded=False)
        step = max(self._job.work(rounds=1) // graph.steps, 1)
        affordable = int(LONGEST_SWEEP / (tuner.rate * step))
        per_sweep = max(min((strategy.depth + 1) // graph.lag_of_a_step, affordable), 1)
        sweeps = -(-tuner.budget // (per_sweep * step))
        return strategy if forced else tuner.best, strategy, per_sweep, sweeps * per_sweep

    def _new_tuner(self, threads: int) -> Tuner:
        """With no padded copies, which would double the memory that a rank needs."""
        graph = self._graph
        choices = replace(choices_for(graph, threads, caches(), steps=0), deepest=graph.deepest)
        name = entry_name(*self._main_kernels(), repr(choices), f"{SIZE} ranks")
        if name not in self._tuning.tuners:
            self._tuning.tuners[name] = Tuner(name, choices, graph.heaviest.work)
        return self._tuning.tuners[name]


def _most_threads(runtime: Runtime) -> int:
    """Unless the user has said, the ranks of a computer share its cores."""
    if Threads.barred:
        return 1
    allowed: int = runtime.threads()
    return allowed if "OMP_NUM_THREADS" in os.environ else min(allowed, CORES_FOR_RANK)
