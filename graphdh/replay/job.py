"""The order in which a plan's stages run, and their scalars: the `Job` of walker.hpp."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphdh.exporters.cpp.kernels import is_integer
from graphdh.ir.kernel import Role
from graphdh.ir.ops import Launch
from graphdh.ir.plan.plan import Plan, Repeat, Step
from graphdh.ir.plan.stage import Stage
from graphdh.replay.fragments import CallSite
from graphdh.replay.recipe import is_long, site_number
from graphdh.replay.tables import words

_WORD = 8


class Job:
    """Can be started any number of times, but runs once at a time."""

    def __init__(self, plan: Plan, sites: int) -> None:
        self._plan = plan
        self._code: list[int] = []
        self._counts: list[int] = []
        self._long: int | None = None
        self._types: list[dict[str, np.dtype[Any]]] = [{} for _ in range(sites)]
        self._each_round = 0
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
            blocks = [_rows(site, types) for site, types in zip(sites, self._types, strict=True)]
            streams, first = list[int](), 0
            for block, types in zip(blocks, self._types, strict=True):
                size = len(block) // _WORD
                streams += (first, len(types), size // len(types))
                first += size
            self._tables[2][:] = streams
            self._scalars = (ctypes.c_int64 * first).from_buffer_copy(b"".join(blocks))
            self._job[6] = ctypes.addressof(self._scalars)

    def _lay_out(self, steps: Iterable[Step | Repeat]) -> int:
        """Returns their work, but for that of the long loop."""
        work = 0
        for step in steps:
            if isinstance(step, Repeat):
                first = len(self._code) // 4
                inner = self._lay_out(step.body)
                if is_long(step.count) and self._long is None:
                    self._long, self._each_round = len(self._counts), inner
                else:
                    work += inner * step.count
                self._code += (-1, len(self._counts), first, 0)
                self._counts.append(step.count)
                continue
            stage, site = self._plan.stages[step.stage], site_number(step.op)
            if site >= 0:
                self._types[site] = _scalar_types(stage)
            cost = stage.work
            threaded = stage.source and "#pragma omp" in stage.source.code
            self._code += (step.stage, site, 0, -cost if threaded else cost)
            work += cost
        return work


def _scalar_types(stage: Stage) -> dict[str, np.dtype[Any]]:
    if not isinstance(stage.op, Launch):
        return {"value": np.dtype(stage.buffers[0].dtype)}
    taken = [p for p in stage.source.parameters if p.role is Role.SCALAR] if stage.source else []
    integers = {parameter.argument for parameter in taken if is_integer(parameter.ctype)}
    return {name: np.dtype("i8" if name in integers else "f8") for name, _ in stage.op.scalars}


def _rows(site: CallSite, types: dict[str, np.dtype[Any]]) -> bytes:
    """A word for each scalar, with the value in its first bytes; a row for each execution."""
    columns = [np.asarray(value).astype(types[name]) for name, value in site.values()]
    if not any(column.ndim for column in columns):
        return b"".join([column.tobytes().ljust(_WORD, b"\0") for column in columns])
    rows = np.zeros((max(column.size for column in columns), len(columns), _WORD), np.uint8)
    for index, column in enumerate(columns):
        rows[:, index, : column.itemsize] = column.reshape(-1, 1).view(np.uint8)
    return rows.tobytes()
