"""The order in which a plan's stages run, and their scalars: the `Job` of walker.hpp."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphdh.codegen.cpp.scalars import WORD, scalar_rows, scalar_types
from graphdh.planning.fragment import CallSite, site_number
from graphdh.planning.plan import Plan, Repeat, Step
from graphdh.runtime.tables import words


class Job:
    """Can be started any number of times, but runs once at a time."""

    def __init__(self, plan: Plan, sites: int, long_count: int | None) -> None:
        """The loop with `long_count` gets its count anew at each start."""
        self._plan, self._long_count = plan, long_count
        self._code: list[int] = []
        self._counts: list[int] = []
        self._long: int | None = None
        self._types: list[dict[str, np.dtype[Any]]] = [{} for _ in range(sites)]
        self._each_round = self._long_end = 0
        self._once = self._lay_out(plan.body)
        self._length = len(self._code) // 4
        self._tables = [words(self._code), words(self._counts), words([0] * 3 * sites)]
        self._state = words([0] * (1 + len(self._counts) + sites))
        code, counts, streams = map(ctypes.addressof, self._tables)
        state = ctypes.addressof(self._state)
        self._job = words((code, self._length, counts, len(self._counts), streams, sites, 0, state))
        self.address = ctypes.addressof(self._job)

    def work(self, rounds: int) -> int:
        return self._once + rounds * self._each_round

    @property
    def finished(self) -> bool:
        return self._state[0] >= self._length

    def start(self, rounds: int, sites: Iterable[CallSite]) -> None:
        ctypes.memset(self._state, 0, ctypes.sizeof(self._state))
        if self._long is not None:
            self._tables[1][self._long] = rounds
        if self._types:
            blocks = [
                scalar_rows(site, types) for site, types in zip(sites, self._types, strict=True)
            ]
            streams, first = list[int](), 0
            for block, types in zip(blocks, self._types, strict=True):
                size = len(block) // WORD
                streams += (first, len(types), size // len(types))
                first += size
            self._tables[2][:] = [*streams]
            self._scalars = (ctypes.c_int64 * first).from_buffer_copy(b"".join(blocks))
            self._job[6] = ctypes.addressof(self._scalars)

    def cut_short(self, least: int) -> int:
        """End the long loop after the round that it is in, and return how many that makes."""
        if self._long is None:
            return 0
        counts = self._tables[1]
        if self._state[0] <= self._long_end:
            done = self._state[1 + self._long]
            counts[self._long] = min(counts[self._long], max(done + 1, least))
        return int(counts[self._long])

    def _lay_out(self, steps: Iterable[Step | Repeat]) -> int:
        """Returns their work, but for that of the long loop."""
        work = 0
        for step in steps:
            if isinstance(step, Repeat):
                first = len(self._code) // 4
                inner = self._lay_out(step.body)
                if step.count == self._long_count and self._long is None:
                    self._long, self._each_round = len(self._counts), inner
                    self._long_end = len(self._code) // 4
                else:
                    work += inner * step.count
                self._code += (-1, len(self._counts), first, 0)
                self._counts.append(step.count)
                continue
            stage, site = self._plan.stages[step.stage], site_number(step.op)
            if site >= 0:
                self._types[site] = scalar_types(stage)
            cost = stage.work
            threaded = stage.source and stage.source.threaded
            self._code += (step.stage, site, 0, -cost if threaded else cost)
            work += cost
        return work
