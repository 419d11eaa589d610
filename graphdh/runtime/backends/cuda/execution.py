"""Takes a plan's steps, on one set of arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from graphdh.arrays import address_of
from graphdh.codegen.cpp.scalars import scalar_rows
from graphdh.gpu import Gpu
from graphdh.ir.ops import BaseOp, Op
from graphdh.ir.totals import launches_of
from graphdh.runtime.backends.cuda.batch import Batch, Words
from graphdh.runtime.backends.cuda.graphs import Launcher, Launchers
from graphdh.runtime.backends.cuda.steps import HostLoop, Repeated, Step
from graphdh.runtime.backends.interface import Action, Run
from graphdh.runtime.backends.stock import with_slot

ScalarTypes = Mapping[int, dict[str, np.dtype[np.generic]]]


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
        self._done.clear()
        for slot, types in self._types.items():
            rows = scalar_rows(self._run.sites[slot], types)
            self._rows[slot] = np.frombuffer(rows, np.int64).reshape(-1, len(types))
        try:
            self._take(steps)
        finally:
            self._stock.clear()
            self._gpu.wait()

    @property
    def has_graphs(self) -> bool:
        return any(launcher.graph for launcher, _ in self._bound.values())

    @property
    def streams(self) -> int:
        """Those that its graphs run on."""
        graphs = (batch for batch, (launcher, _) in self._bound.items() if launcher.graph)
        return len({0, *(group.stream for batch in graphs for group in batch.groups)})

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
