"""Takes a plan's steps, on one set of arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphdh.arrays import address_of
from graphdh.codegen.cpp.scalars import scalar_rows
from graphdh.gpu import Gpu
from graphdh.ir.ops import BaseOp, Op
from graphdh.ir.totals import launches_of
from graphdh.planning.strategy import Strategy
from graphdh.runtime.backends.cuda.batch import Batch, Words
from graphdh.runtime.backends.cuda.graphs import Launcher, Launchers
from graphdh.runtime.backends.cuda.steps import HostLoop, Repeated, Step
from graphdh.runtime.backends.interface import Action, Run
from graphdh.runtime.backends.stock import with_slot

ScalarTypes = Mapping[int, dict[str, np.dtype[np.generic]]]


@dataclass(frozen=True)
class DeviceStrategy(Strategy):
    graphs: bool = False
    streams: int = 1

    def __str__(self) -> str:
        how = "as CUDA graphs" if self.graphs else "without a graph"
        return f"on the GPU, {how}" + f", on {self.streams} streams" * (self.streams > 1)


class Execution:
    """It may make any number of runs. Between them it holds addresses, and no array."""

    def __init__(
        self, gpu: Gpu, run: Run, launchers: Launchers, types: ScalarTypes, least_rounds: int = 0
    ) -> None:
        """`types` has those of the scalars in each slot that a compiled op uses."""
        self._gpu, self._run, self._launchers = gpu, run, launchers
        self._types, self._least_rounds = types, least_rounds
        self._addresses = {b: address_of(array) for b, array in run.resources.arrays.items()}
        self._bound: dict[Batch, tuple[Launcher, Words]] = {}
        self._stock: dict[int, Action] = {}
        self._rows: dict[int, Words] = {}
        self._done = Counter[int]()

    def run(self, steps: Iterable[Step]) -> None:
        """Returns when the device is done."""
        self._run.rewind()
        self._run.strategy = None
        try:
            self._begin(steps)
        finally:
            self._stock.clear()
            self._finish()

    def start(self, steps: Iterable[Step]) -> None:
        """Returns when they are issued. The device is done with them when the run finishes."""
        self._run.at_finish.add(self._finish)
        self._begin(steps)

    def _begin(self, steps: Iterable[Step]) -> None:
        self._done.clear()
        for slot, types in self._types.items():
            rows = scalar_rows(self._run.sites[slot], types)
            self._rows[slot] = np.frombuffer(rows, np.int64).reshape(-1, len(types))
        self._take(steps)

    def _finish(self) -> None:
        self._gpu.wait()
        graphs = [batch for batch, (launcher, _) in self._bound.items() if launcher.graph]
        streams = {0, *(group.stream for batch in graphs for group in batch.groups)}
        if graphs or not self._run.strategy:  # Of a run's stretches, one with graphs speaks for it.
            self._run.strategy = DeviceStrategy(graphs=bool(graphs), streams=len(streams))

    def _take(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, BaseOp):
                self._on_stock(step)
            elif step.times is not None:
                self._repeat(step, step.times)
            else:
                repeat = partial(self._repeat_in_full, step)
                self._run.finish(self._run.make_rounds(repeat, self._least_rounds))

    def _repeat_in_full(self, step: Repeated | HostLoop, count: int) -> None:
        self._repeat(step, count)
        if self._run.stop:  # The next stretch is sized by the time that this one took.
            self._gpu.wait()

    def _repeat(self, step: Repeated | HostLoop, count: int) -> None:
        if isinstance(step, HostLoop):
            for _ in range(count):
                self._take(step.body)
            return
        with self._gpu.entered():
            for batch in step.batches:
                times, count = divmod(count, batch.rounds)
                for _ in range(times):
                    self._issue(batch, step.is_loop)

    def _issue(self, batch: Batch, is_loop: bool) -> None:
        if batch not in self._bound:
            launcher = self._launchers.get(self._gpu, batch.launches(self._addresses))
            self._bound[batch] = launcher, batch.words(self._addresses)
        launcher, words = self._bound[batch]
        batch.take_scalars(words, self._rows, self._done)
        self._run.count_launches(launcher.issue(words, will_repeat=is_loop))

    def _on_stock(self, op: Op) -> None:
        if id(op) not in self._stock:
            self._stock[id(op)] = with_slot(op, self._run)
        self._stock[id(op)]()
        self._run.count_launches(launches_of(op))
