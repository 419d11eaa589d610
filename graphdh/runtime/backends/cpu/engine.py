"""Runs a stage graph natively, under whichever strategies its tuner asks for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from time import perf_counter, process_time

from graphdh.arrays import Array, in_host_memory
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Launch
from graphdh.ir.program import walk
from graphdh.planning.choices import STEPS_TO_PAD, choices_for
from graphdh.planning.padding import padded_strides
from graphdh.planning.plan import Plan
from graphdh.planning.stage_graph import StageGraph
from graphdh.planning.strategy import Strategy
from graphdh.runtime import libraries
from graphdh.runtime.backends.cpu.job import Job
from graphdh.runtime.backends.cpu.tables import Runtime, Variant, runtime_library, strategy_words
from graphdh.runtime.backends.cpu.workspace import Workspace
from graphdh.runtime.backends.interface import Action, Code, Run, Unfit
from graphdh.runtime.cache import entry_name
from graphdh.runtime.machine import caches
from graphdh.runtime.tuner import Tuner, forced

_BRIEF = 200_000
"""For less work than this, waking threads is much of the time."""
LONGEST_SWEEP = 0.4
"""In seconds, where the loop may have to stop."""
_ALL_WORK = 1 << 62
_NO_RUN: tuple[object, object, Action] = None, None, lambda: None
_RESHAPED = "an array has changed its shape or strides; make a new one instead"


class Threads:
    """GNU OpenMP hangs in the child of a process that has used it. So that child does without."""

    used = barred = False

    @classmethod
    def forked(cls) -> None:
        cls.barred = cls.used


os.register_at_fork(after_in_child=Threads.forked)


@dataclass(frozen=True)
class Tuning:
    """What the engines of one driver have in common."""

    tuners: dict[str, Tuner] = field(default_factory=dict)
    workspace: Workspace = field(default_factory=Workspace)
    forced: Strategy | None = field(default_factory=forced)


def compiler_of(plan: Plan) -> tuple[str, ...]:
    """The command that builds the runtime: that of the plan's first kernel."""
    sources = (op.kernel.host_source for op, _ in walk(plan.body) if isinstance(op, Launch))
    return next((source.compiler for source in sources if source and source.compiler), ())


class Engine(Code):
    """The code of a stretch of a plan. It runs on one thread, in order, and in one call."""

    _variant_class = Variant

    def __init__(self, graph: StageGraph, compiler: tuple[str, ...]) -> None:
        self._graph, self._job, self._plain = graph, Job(graph), self._variant_class(graph, {})
        self._runtime_library = runtime_library(compiler)
        self._runtime: Runtime | None = None
        self.libraries = [*self._plain.libraries, self._runtime_library]
        sites = (call.op.site for call in graph.busiest if call.op.site)
        self.site = min(sites, key=lambda site: (site.file, site.line), default=None)

    def link(self) -> bool:
        if self._runtime is None and (loaded := self._runtime_library.load()):
            self._runtime = Runtime(loaded)
        return self._runtime is not None and self._plain.link(self._runtime)

    def bind(self, run: Run) -> list[Action]:
        assert self._runtime
        if any(site.varies for site in run.sites):  # Each stretch would count a slot's rows apart.
            raise Unfit("a scalar changes within a loop that sends messages; keep it constant")
        layout = self._plain.point_to(self._addresses(run.resources.arrays))
        self._job.start(0, run.sites)
        arguments = self._job.address, layout, strategy_words(Strategy()), _ALL_WORK
        return [self._job.rewind, partial(self._runtime.advance, *arguments)]

    def _main_kernels(self) -> list[str]:
        """The names of the libraries in its busiest loop."""
        main = (self._graph.stages[call.stage] for call in self._graph.busiest)
        return sorted({self._plain.name_of(stage) for stage in main if stage.source})

    def _addresses(self, arrays: Mapping[Buffer, Array]) -> list[int]:
        """Raises `Unfit` unless each buffer is in the host's memory, as it is described."""
        found = []
        for buffer in self._graph.buffers:
            array = in_host_memory(arrays[buffer])
            if array is None or array.shape != buffer.shape + buffer.value_shape:
                raise Unfit(_RESHAPED)
            if array.size and array.strides != buffer.strides:
                raise Unfit(_RESHAPED)
            found.append(array.ctypes.data)
        return found


class TunedEngine(Engine):
    """The code of a whole plan, which may use threads, tiling in time and padded copies.

    Native code returns after a few milliseconds of work, at the end of a sweep, when all stages
    have caught up. There the tuner may change the strategy, and the open loop may be cut short.
    """

    def __init__(
        self, graph: StageGraph, compiler: tuple[str, ...], least_rounds: int, tuning: Tuning
    ) -> None:
        super().__init__(graph, compiler)
        self._least_rounds, self._all_tuners = least_rounds, tuning.tuners
        self._workspace, self._forced = tuning.workspace, tuning.forced
        self._tuners: dict[tuple[int, bool, int, bool], Tuner] = {}
        self._written = {buffer for stage in graph.stages for buffer in stage.written}
        self._padding_failed = False
        self._last = _NO_RUN
        """The addresses and the strategy of the last run if that was short, and what made it."""

    def bind(self, run: Run) -> list[Action]:
        assert self._runtime
        total = self._job.work(run.rounds)
        tuner = self._tuner(total, 1 if Threads.barred else self._runtime.threads())
        return [partial(self._run, run, self._addresses(run.resources.arrays), total, tuner)]

    def _run(self, run: Run, addresses: list[int], total: int, tuner: Tuner) -> None:
        """A run that is too short for any change of strategy takes few steps of Python."""
        strategy = self._forced or tuner.strategy
        self._job.start(run.rounds, run.sites)
        last_addresses, last_strategy, advance = self._last
        if addresses is not last_addresses or strategy is not last_strategy or Threads.barred:
            self._last = _NO_RUN
            if strategy.padded or run.stop or Threads.barred or total > tuner.budget:
                self._run_in_parts(run, addresses, total, tuner)
                return
            assert self._runtime
            Threads.used |= strategy.threads > 1
            arguments = self._job.address, self._plain.point_to(addresses), strategy_words(strategy)
            advance = partial(self._runtime.advance, *arguments, _ALL_WORK)
            self._last = addresses, strategy, advance
        start = perf_counter()
        advance()
        seconds = perf_counter() - start
        if not self._forced:  # The system counts the other threads' time too coarsely for this.
            tuner.report(total, seconds, busy=seconds * strategy.threads)
        run.strategy = self._forced or tuner.best

    def _run_in_parts(self, run: Run, addresses: list[int], total: int, tuner: Tuner) -> None:
        runtime, job, rounds, stop = self._runtime, self._job, run.rounds, run.stop
        assert runtime
        padded = None
        try:
            while not job.finished:
                wanted = self._forced or tuner.strategy
                trial = not self._forced and wanted != tuner.best
                strategy = self._possible(wanted, runtime, run.patient and not trial)
                if stop:
                    rounds = job.cut_short(self._least_rounds) if stop() else rounds
                    sweeps = int(LONGEST_SWEEP / (tuner.rate * self._graph.heaviest.work))
                    strategy = replace(strategy, depth=min(strategy.depth, sweeps))
                first = padded is None
                if strategy.padded is not padded:
                    start, padded = perf_counter(), strategy.padded
                    layout = self._enter(runtime, strategy, addresses)
                    tuner.charge(0 if first else perf_counter() - start)
                Threads.used |= strategy.threads > 1
                start, used = perf_counter(), process_time()
                work = runtime.advance(job.address, layout, strategy_words(strategy), tuner.budget)
                seconds, busy = perf_counter() - start, process_time() - used
                if self._forced or padded is not wanted.padded:
                    tuner.pass_over(work, seconds)
                elif first or not job.finished:  # The last sweep of many is short, and says little.
                    copying = padded * self._workspace.round_trip * work / total
                    tuner.report(work, seconds + copying, busy * (1 + copying / seconds))
        finally:
            self._workspace.leave()
        run.finish(rounds, strategy if self._forced or padded is not wanted.padded else tuner.best)

    def _possible(self, strategy: Strategy, runtime: Runtime, wait: bool) -> Strategy:
        if Threads.barred:
            strategy = replace(strategy, threads=1)
        if strategy.padded and not self._may_pad(runtime, wait):
            strategy = replace(strategy, padded=False)
        return strategy

    def _enter(self, runtime: Runtime, strategy: Strategy, addresses: list[int]) -> int:
        """Move the values to where the strategy wants them, and return the layout for that."""
        if not strategy.padded:
            self._workspace.leave()
            return self._plain.point_to(addresses)
        own = dict(zip(self._graph.buffers, addresses, strict=True))
        originals = {buffer: own[buffer] for buffer in self._padded.strides}
        copies = self._workspace.enter(runtime, strategy.threads, originals, self._written)
        return self._padded.point_to([copies[b] if b in originals else own[b] for b in own])

    @cached_property
    def _padded(self) -> Variant:
        return Variant(self._graph, padded_strides(self._graph))

    def _may_pad(self, runtime: Runtime, wait: bool) -> bool:
        variant = self._padded
        if self._padding_failed or not variant.strides:
            return False
        if not self._workspace.reserve(variant.strides):
            return False
        try:
            if not variant.linked:
                libraries.build(variant.libraries, urgent=wait)
                libraries.wait(variant.libraries, float("inf") if wait else 0)
            return variant.link(runtime)
        except libraries.BuildError:
            self._padding_failed = True
            return False

    def _tuner(self, work: int, threads: int) -> Tuner:
        """Brief runs, and runs of few steps, have other best strategies than long ones."""
        steps = max(n for n in (0, *STEPS_TO_PAD) if work >= n * self._graph.heaviest.work)
        brief = work < _BRIEF
        is_lone = not brief and work < 3 * self._graph.heaviest.work
        key = 0 if brief else steps, brief, threads, is_lone
        if key not in self._tuners:
            choices = choices_for(self._graph, threads, caches(), key[0])
            name = entry_name(*self._main_kernels(), repr(choices), str(brief), *["lone"] * is_lone)
            if name not in self._all_tuners:
                self._all_tuners[name] = Tuner(name, choices, self._graph.heaviest.work, is_lone)
            self._tuners[key] = self._all_tuners[name]
        return self._tuners[key]
