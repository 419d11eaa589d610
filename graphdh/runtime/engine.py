"""Runs one plan natively, under whichever strategies its tuner asks for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter, process_time
from typing import Any

import numpy as np

from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Site
from graphdh.planning.choices import STEPS_TO_PAD, choices_for
from graphdh.planning.fragment import CallSite
from graphdh.planning.padding import padded_strides
from graphdh.planning.plan import Plan
from graphdh.planning.recipe import SETTLED, Recipe
from graphdh.planning.strategy import Strategy
from graphdh.runtime import libraries
from graphdh.runtime.cache import entry_name
from graphdh.runtime.job import Job
from graphdh.runtime.machine import caches
from graphdh.runtime.tables import Runtime, Variant, runtime_library, strategy_words
from graphdh.runtime.tuner import Tuner, forced
from graphdh.runtime.workspace import Workspace

_BRIEF = 200_000
"""For less work than this, waking threads is much of the time."""
_LONGEST_SWEEP = 0.4
"""In seconds, where the loop may have to stop."""


class Threads:
    """GNU OpenMP hangs in the child of a process that has used it. So that child does without."""

    used = barred = False

    @classmethod
    def forked(cls) -> None:
        cls.barred = cls.used


os.register_at_fork(after_in_child=Threads.forked)


@dataclass
class Shared:
    """What the engines of one driver have in common."""

    tuners: dict[str, Tuner] = field(default_factory=dict)
    workspace: Workspace = field(default_factory=Workspace)
    forced: Strategy | None = field(default_factory=forced)


class Engine:
    def __init__(self, recipe: Recipe, sites: int, shared: Shared) -> None:
        plan = Plan(recipe.body)
        self._plan, self._all_tuners = plan, shared.tuners
        self._workspace, self._forced = shared.workspace, shared.forced
        self._job = Job(plan, sites, recipe.long.count if recipe.long else None)
        self._plain = Variant(plan, {})
        compiler = next(stage.source.compiler for stage in plan.stages if stage.source)
        self._runtime_library = runtime_library(compiler)
        self.libraries = [*self._plain.libraries, self._runtime_library]
        self._runtime: Runtime | None = None
        self._tuners: dict[tuple[int, int], Tuner] = {}
        self._written = {buffer for stage in plan.stages for buffer in stage.written}
        places = [step.op.site for step in plan.busiest if step.op.site]
        self.site: Site | None = min(places, key=lambda s: (s.file, s.line), default=None)

    @property
    def linked(self) -> bool:
        return bool(self._plain.layout)

    def link(self) -> bool:
        """Whether it can run. Raises `BuildError` if it never will."""
        if self._runtime is None and (loaded := self._runtime_library.load()):
            self._runtime = Runtime(loaded)
        return self._runtime is not None and self._plain.link(self._runtime)

    def addresses(self, arrays: Mapping[Buffer, Any]) -> list[int] | None:
        """Of the plan's buffers. None unless each is in the host's memory, as it is described."""
        found = []
        for buffer in self._plan.buffers:
            array = arrays[buffer]
            array = getattr(array, "memory", array)
            if (
                not isinstance(array, np.ndarray)
                or array.shape != buffer.shape + buffer.value_shape
            ):
                return None
            if array.size and array.strides != buffer.strides:
                return None
            found.append(array.ctypes.data)
        return found

    def run(
        self,
        rounds: int,
        sites: Sequence[CallSite],
        addresses: list[int],
        wait: bool,
        stop: Callable[[], bool] | None,
    ) -> tuple[int, Strategy]:
        """Returns the rounds that ran, which are fewer after `stop()`, and the best strategy.

        With `wait`, it waits for the compiler where padding needs other code, unless that is only
        on trial.
        """
        runtime, job = self._runtime, self._job
        assert runtime
        job.start(rounds, sites)
        total = job.work(rounds)
        tuner = self._tuner(total, 1 if Threads.barred else runtime.threads())
        padded = None
        try:
            while not job.finished:
                wanted = self._forced or tuner.strategy
                trial = not self._forced and wanted != tuner.best
                strategy = self._possible(wanted, runtime, wait and not trial)
                if stop:
                    rounds = job.cut_short(SETTLED) if stop() else rounds
                    sweeps = int(_LONGEST_SWEEP / (tuner.rate * self._plan.heaviest.work))
                    strategy = replace(strategy, depth=min(strategy.depth, sweeps))
                first = padded is None
                if strategy.padded is not padded:
                    start, padded = perf_counter(), strategy.padded
                    layout = self._bind(runtime, strategy, addresses)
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
        return rounds, strategy if self._forced or padded is not wanted.padded else tuner.best

    def _possible(self, strategy: Strategy, runtime: Runtime, wait: bool) -> Strategy:
        if Threads.barred:
            strategy = replace(strategy, threads=1)
        if strategy.padded and not self._may_pad(runtime, wait):
            strategy = replace(strategy, padded=False)
        return strategy

    def _bind(self, runtime: Runtime, strategy: Strategy, addresses: list[int]) -> int:
        if not strategy.padded:
            self._workspace.leave()
            self._plain.table.memory[:] = [*addresses]
            return self._plain.layout
        own = dict(zip(self._plan.buffers, addresses, strict=True))
        originals = {buffer: own[buffer] for buffer in self._padded.strides}
        copies = self._workspace.enter(runtime, strategy.threads, originals, self._written)
        self._padded.table.memory[:] = [copies[b] if b in originals else own[b] for b in own]
        return self._padded.layout

    @cached_property
    def _padded(self) -> Variant:
        return Variant(self._plan, padded_strides(self._plan))

    def _may_pad(self, runtime: Runtime, wait: bool) -> bool:
        variant = self._padded
        if not (variant.strides and self._workspace.reserve(variant.strides)):
            return False
        if not variant.layout:
            try:
                libraries.build(variant.libraries, urgent=wait)
                libraries.wait(variant.libraries, float("inf") if wait else 0)
                return variant.link(runtime)
            except libraries.BuildError:
                variant.strides = {}
        return bool(variant.strides)

    def _tuner(self, work: int, threads: int) -> Tuner:
        """Brief runs, and runs of few steps, have other best strategies than long ones."""
        steps = max(n for n in (0, *STEPS_TO_PAD) if work >= n * self._plan.heaviest.work)
        length = steps if work >= _BRIEF else -1
        if (length, threads) not in self._tuners:
            choices = choices_for(self._plan, threads, caches(), length)
            main = (self._plan.stages[step.stage] for step in self._plan.busiest)
            kernels = (self._plain.name_of(stage) for stage in main if stage.source)
            name = entry_name(*sorted(set(kernels)), repr(choices), str(length < 0))
            if name not in self._all_tuners:
                self._all_tuners[name] = Tuner(name, choices, self._plan.heaviest.work)
            self._tuners[length, threads] = self._all_tuners[name]
        return self._tuners[length, threads]
