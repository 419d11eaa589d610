"""A plan's stages in memory, as the structs of stage.hpp and walker.hpp."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from graphdh.codegen.cpp.kernels import sorted_list
from graphdh.codegen.cpp.moves import Move, moves
from graphdh.codegen.cpp.text import fixed
from graphdh.codegen.cpp.unit import ENTRY, kernel_unit
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Launch
from graphdh.planning.grid import Grid
from graphdh.planning.padding import Strides
from graphdh.planning.plan import Plan
from graphdh.planning.stage import Stage
from graphdh.planning.strategy import Strategy
from graphdh.runtime.libraries import Library, library

_Strides = tuple[tuple[Buffer, tuple[int, ...]], ...]
Words = ctypes.Array[ctypes.c_int64]


def words(values: Iterable[int]) -> Words:
    """A struct or an array of the runtime's. Every member there is one word of 64 bits."""
    listed = list(values)
    return (ctypes.c_int64 * len(listed))(*listed)


@lru_cache(maxsize=256)
def strategy_words(strategy: Strategy) -> Words:
    return words((strategy.threads, strategy.depth, strategy.rows, strategy.tile))


class Runtime:
    """The functions of walker.hpp."""

    def __init__(self, loaded: ctypes.CDLL) -> None:
        self.advance = loaded.graphdh_advance
        self.advance.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_int64]
        self.advance.restype = loaded.graphdh_threads.restype = ctypes.c_int64
        self.threads = loaded.graphdh_threads
        self.run_first = loaded.graphdh_run_first
        self.run_first.argtypes, self.run_first.restype = [ctypes.c_void_p] * 2, None
        self.move = _address(loaded.graphdh_move)


@cache
def _runtime_text() -> str:
    walker = Path(__file__).with_name("walker.hpp").read_text(encoding="utf-8")
    return "\n".join([*map(fixed, ("stage.hpp", "moves.hpp", "shares.hpp", "team.hpp")), walker])


def runtime_library(compiler: tuple[str, ...]) -> Library:
    return library(_runtime_text(), compiler)


class StageTable:
    """Collects stages into a `Layout`, and keeps alive all that it points to."""

    def __init__(self, slots: int) -> None:
        self.memory = words([0] * slots)
        """Each buffer's address, to be set before a run."""
        self._kept: list[Any] = []
        self._grids: dict[Grid, int] = {}
        self._stages: list[int] = []
        self._count = 0

    def add(
        self,
        run: int,
        numbers: Sequence[int],
        grid: Grid | None,
        waits: dict[int, int],
        index_list: Sequence[np.ndarray[Any, Any]] = (),
    ) -> None:
        if grid and grid not in self._grids:
            rings = [n for ring in grid.rings for n in (ring.extent, ring.origin, ring.period)]
            self._grids[grid] = self._keep([*rings, 0, 0, 0])
        self._kept += index_list
        columns = [column.ctypes.data for column in index_list]
        self._stages += (
            run,
            self._count,
            self._grids[grid] if grid else 0,
            self._keep(n for wait in waits.items() for n in wait),
            len(waits),
            self._keep([len(index_list[0]) - 1, *columns]) if index_list else 0,
            self._keep(numbers),
        )
        self._count += 1

    def layout(self) -> int:
        return self._keep([self._keep(self._stages), self._count, ctypes.addressof(self.memory)])

    def _keep(self, values: Iterable[int]) -> int:
        self._kept.append(words(values))
        return ctypes.addressof(self._kept[-1])


def move_numbers(listed: Sequence[Move], targets: dict[Buffer, int], sources: int = 0) -> list[int]:
    """The numbers of `graphdh_move`. A source's slot is `sources` more than a target's."""
    numbers = [len(listed)]
    for move in listed:
        numbers += [bound for axis in move.box for bound in (axis.start, axis.stop)]
        numbers.append(move.nbytes)
        for place, shift in ((move.target, 0), (move.source, sources)):
            slot = targets[place.buffer] + shift if place.buffer else -1
            numbers += (slot, place.offset, *place.strides)
    return numbers


class Variant:
    """A plan's stages for one choice of strides: the libraries they need, and then their table."""

    def __init__(self, plan: Plan, strides: Strides) -> None:
        self.plan, self.strides = plan, strides
        self._units = {
            stage: _unit(stage, self._strides_of(stage)) for stage in plan.stages if stage.source
        }
        self.libraries = [library(text, compiler) for text, compiler, _ in self._units.values()]
        self.table = StageTable(len(plan.buffers))
        self.layout = 0

    def name_of(self, stage: Stage) -> str:
        """That of a kernel's library."""
        return self.libraries[list(self._units).index(stage)].name

    def link(self, runtime: Runtime) -> bool:
        """Set `layout`, if all the libraries are built."""
        if self.layout or not all(each.load() for each in self.libraries):
            return bool(self.layout)
        slots = {buffer: slot for slot, buffer in enumerate(self.plan.buffers)}
        loaded = dict(zip(self._units, self.libraries, strict=True))
        for stage, waits in zip(self.plan.stages, self.plan.waits, strict=True):
            if isinstance(stage.op, Launch):
                run = _address(getattr(loaded[stage].load(), ENTRY))
                numbers = [n if isinstance(n, int) else slots[n] for n in self._units[stage][2]]
                listed = stage.index_list and stage.source and stage.source.partial
                self.table.add(run, numbers, stage.grid, waits, _sorted(stage) if listed else ())
            else:
                numbers = move_numbers(_moves(stage, self._strides_of(stage)), slots)
                self.table.add(runtime.move, numbers, stage.grid, waits)
        self.layout = self.table.layout()
        return True

    def _strides_of(self, stage: Stage) -> _Strides:
        return tuple((b, self.strides[b]) for b in stage.buffers if b in self.strides)


_sorted = lru_cache(maxsize=64)(sorted_list)


@lru_cache(maxsize=1 << 10)
def _unit(stage: Stage, strides: _Strides) -> tuple[str, tuple[str, ...], list[int | Buffer]]:
    assert stage.source is not None
    text, numbers = kernel_unit(stage, stage.source, dict(strides))
    return text, stage.source.compiler, numbers


@lru_cache(maxsize=1 << 10)
def _moves(stage: Stage, strides: _Strides) -> list[Move]:
    assert not isinstance(stage.op, Launch)
    return moves(stage.op, dict(strides))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
