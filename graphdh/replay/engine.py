"""Runs one plan natively, under whichever strategies its tuner asks for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from time import perf_counter
from typing import Any

import numpy as np

from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Site
from graphdh.ir.plan.choices import choices_for
from graphdh.ir.plan.fragment import CallSite
from graphdh.ir.plan.padding import padded_strides
from graphdh.ir.plan.plan import Plan
from graphdh.ir.plan.strategy import Strategy
from graphdh.replay import libraries
from graphdh.replay.cache import entry_name
from graphdh.replay.job import Job
from graphdh.replay.machine import cache_bytes
from graphdh.replay.tables import Runtime, Variant, Words, runtime_library, words
from graphdh.replay.tuner import Tuner, forced
from graphdh.replay.workspace import Workspace

_BRIEF = 200_000
"""For less work than this, waking threads is much of the time."""
_SWEEPS_TO_PAD = 12
_UNLIMITED = 1 << 62


class Threads:
    """GNU OpenMP hangs in the child of a process that has used it. So that child does without."""

    used = barred = False

    @classmethod
    def forked(cls) -> None:
        cls.barred = cls.used


os.register_at_fork(after_in_child=Threads.forked)


class Engine:
    def __init__(self, plan: Plan, sites: int, tuners: dict[str, Tuner], workspace: Workspace):
        self._plan, self._all_tuners, self._workspace = plan, tuners, workspace
        self.job = Job(plan, sites)
        self._plain = Variant(plan, {})
        compiler = next(stage.source.compiler for stage in plan.stages if stage.source)
        self._runtime_library = runtime_library(compiler)
        self.libraries = [*self._plain.libraries, self._runtime_library]
        self._runtime: Runtime | None = None
        self._tuners: dict[tuple[int, int], Tuner] = {}
        self._written = {buffer for stage in plan.stages for buffer in stage.written}
        self._forced = forced()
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
        self, rounds: int, sites: Sequence[CallSite], addresses: list[int], share: float, wait: bool
    ) -> Strategy:
        """Run a fragment, which is `share` of what runs before the workspace must be left.

        With `wait`, it waits for the compiler where padding wants other code.
        """
        runtime, job = self._runtime, self.job
        assert runtime
        job.start(rounds, sites)
        horizon = job.work(rounds) / share
        tuner = self._tuner(horizon, 1 if Threads.barred else runtime.threads())
        padded, first = None, True
        while not job.finished:
            wanted = strategy = self._forced or tuner.strategy
            if strategy.padded and not (padded or self._may_pad(runtime, wait)):
                strategy = replace(strategy, padded=False)
            if strategy.threads > 1:
                strategy = replace(strategy, threads=1) if Threads.barred else strategy
                Threads.used = True
            start = perf_counter()
            if strategy.padded is not padded:
                layout = self._bind(runtime, strategy, addresses)
                if padded is not None:
                    tuner.charge(perf_counter() - start)
                padded, start = strategy.padded, perf_counter()
            budget = _UNLIMITED if self._forced else tuner.budget
            work = runtime.advance(job.address, layout, _struct(strategy), budget)
            seconds = perf_counter() - start
            # The last sweep of many is cut short, and says little.
            if (first or not job.finished) and not self._forced:
                if strategy is not wanted:
                    tuner.pass_over(work, seconds)
                else:
                    tuner.report(
                        work, seconds + padded * self._workspace.round_trip * work / horizon
                    )
            first = False
        return strategy if self._forced or strategy is not wanted else tuner.best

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

    def _tuner(self, horizon: float, threads: int) -> Tuner:
        """Brief runs, and runs of few steps, have other best strategies than long ones."""
        length = (
            0 if horizon < _BRIEF else 1 + (horizon >= _SWEEPS_TO_PAD * self._plan.heaviest.work)
        )
        if (length, threads) not in self._tuners:
            choices = choices_for(self._plan, threads, cache_bytes(2), may_pad=length == 2)
            main = (self._plan.stages[step.stage] for step in self._plan.busiest)
            kernels = (self._plain.name_of(stage) for stage in main if stage.source)
            name = entry_name(*sorted(set(kernels)), repr(choices), str(length))
            if name not in self._all_tuners:
                self._all_tuners[name] = Tuner(name, choices)
            self._tuners[length, threads] = self._all_tuners[name]
        return self._tuners[length, threads]


@lru_cache(maxsize=256)
def _struct(strategy: Strategy) -> Words:
    return words((strategy.threads, strategy.depth, strategy.rows, strategy.tile))
