"""A stage graph's stages in memory, as the structs of stage.hpp and walker.hpp."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

from graphdh.arrays import HostArray
from graphdh.codegen.cpp.kernels import sorted_list
from graphdh.codegen.cpp.moves import Move, moves_of
from graphdh.codegen.cpp.text import FOR_STAGES, fixed
from graphdh.codegen.cpp.unit import ENTRY, kernel_unit
from graphdh.ir.buffer import Buffer
from graphdh.planning.grid import Grid
from graphdh.planning.padding import Strides
from graphdh.planning.stage import Stage
from graphdh.planning.stage_graph import StageGraph
from graphdh.planning.strategy import Strategy
from graphdh.runtime.libraries import Library, library

_Strides = tuple[tuple[Buffer, tuple[int, ...]], ...]
Words = ctypes.Array[ctypes.c_int64]
_ALL = range(-(1 << 62), (1 << 62) - 1)
"""The `all` of stage.hpp."""


def words(values: Iterable[int]) -> Words:
    """A struct or an array of the runtime's. Every member there is one word of 64 bits."""
    listed = list(values)
    return (ctypes.c_int64 * len(listed))(*listed)


@lru_cache(maxsize=256)
def strategy_words(strategy: Strategy) -> Words:
    return words((strategy.threads, strategy.depth, strategy.rows, strategy.tile))


class Runtime:
    """The functions of walker.hpp and messages.hpp."""

    def __init__(self, loaded: ctypes.CDLL) -> None:
        self.advance = loaded.graphdh_advance
        self.advance.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_int64]
        self.advance.restype = loaded.graphdh_threads.restype = ctypes.c_int64
        self.threads = loaded.graphdh_threads
        self.run_first = loaded.graphdh_run_first
        self.run_first.argtypes, self.run_first.restype = [ctypes.c_void_p] * 2, None
        self.move = _address(loaded.graphdh_move)
        self.advance_on_rank = loaded.graphdh_advance_on_rank
        self.advance_on_rank.argtypes = [*self.advance.argtypes, ctypes.c_int64]
        self.advance_on_rank.restype = ctypes.c_int64
        self.send, self.receive = _address(loaded.graphdh_send), _address(loaded.graphdh_receive)


@cache
def _runtime_text() -> str:
    shared = map(fixed, (*FOR_STAGES, "moves.hpp", "shares.hpp", "team.hpp"))
    own = (Path(__file__).with_name(name) for name in ("walker.hpp", "messages.hpp"))
    return "\n".join([*shared, *(path.read_text(encoding="utf-8") for path in own)])


def runtime_library(compiler: tuple[str, ...]) -> Library:
    return library(_runtime_text(), compiler)


class StageTable:
    """Collects stages into a `Layout`, and keeps alive all that it points to."""

    def __init__(self, buffers: int) -> None:
        self._memory = words([0] * buffers)
        self._kept: list[Words | HostArray] = []
        self._grids: dict[Grid, int] = {}
        self._stages: list[int] = []
        self._count = 0

    def add(
        self,
        run: int,
        numbers: Sequence[int],
        grid: Grid | None,
        waits: dict[int, int],
        index_list: Sequence[HostArray] = (),
    ) -> None:
        if grid and grid not in self._grids:
            self.add_grid(grid, {})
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

    def add_grid(self, grid: Grid, interior: Mapping[int, range]) -> None:
        """Before its first stage. `interior` is that of `StageGraph`."""
        members: list[int] = []
        for ring in grid.rings:
            cells = interior.get(ring.axis, _ALL)
            members += ring.extent, ring.origin, ring.period, cells.start, cells.stop
        self._grids[grid] = self._keep([*members, 0, 0, 0, _ALL.start, _ALL.stop])

    def layout(self) -> int:
        return self._keep([self._keep(self._stages), self._count, ctypes.addressof(self._memory)])

    def point_to(self, addresses: Sequence[int]) -> None:
        """Give each buffer's address for the runs to come."""
        self._memory[:] = [*addresses]

    def _keep(self, values: Iterable[int]) -> int:
        self._kept.append(kept := words(values))
        return ctypes.addressof(kept)


def move_numbers(listed: Sequence[Move], targets: dict[Buffer, int], sources: int = 0) -> list[int]:
    """The numbers of `graphdh_move`. A source's address comes `sources` after its target's."""
    numbers = [len(listed)]
    for move in listed:
        numbers += [bound for axis in move.box for bound in (axis.start, axis.stop)]
        numbers.append(move.nbytes)
        for place, shift in ((move.target, 0), (move.source, sources)):
            position = targets[place.buffer] + shift if place.buffer else -1
            numbers += (position, place.offset, *place.strides)
    return numbers


class Variant:
    """A graph's stages for one choice of strides: the libraries they need, and then their table."""

    def __init__(self, graph: StageGraph, strides: Strides) -> None:
        self.graph, self.strides = graph, strides
        self._units = {
            stage: _unit(stage, self._strides_of(stage)) for stage in graph.stages if stage.source
        }
        self.libraries = [library(text, compiler) for text, compiler, _ in self._units.values()]
        self._table = StageTable(len(graph.buffers))
        self._layout: int | None = None

    @property
    def linked(self) -> bool:
        return self._layout is not None

    def point_to(self, addresses: Sequence[int]) -> int:
        """Let the linked stages work on this memory, and return the address of their `Layout`."""
        assert self._layout is not None
        self._table.point_to(addresses)
        return self._layout

    def name_of(self, stage: Stage) -> str:
        """That of a kernel's library."""
        return self.libraries[list(self._units).index(stage)].name

    def link(self, runtime: Runtime) -> bool:
        """Make the table if all the libraries are built, and tell whether it is made."""
        if self.linked or not all(each.load() for each in self.libraries):
            return self.linked
        positions = {buffer: at for at, buffer in enumerate(self.graph.buffers)}
        loaded = dict(zip(self._units, self.libraries, strict=True))
        for grid in {stage.grid for stage in self.graph.stages if stage.grid}:
            self._table.add_grid(grid, self.graph.interior(grid))
        for stage, waits in zip(self.graph.stages, self.graph.waits, strict=True):
            if stage.source:
                run = _address(getattr(loaded[stage].load(), ENTRY))
                numbers = [n if isinstance(n, int) else positions[n] for n in self._units[stage][2]]
                listed = stage.index_list and stage.source.partial
                self._table.add(run, numbers, stage.grid, waits, _sorted(stage) if listed else ())
            else:
                numbers = move_numbers(_moves(stage, self._strides_of(stage)), positions)
                self._table.add(runtime.move, numbers, stage.grid, waits)
        for run, numbers_of_stage in self._further_stages(runtime):
            self._table.add(run, numbers_of_stage, None, {})
        self._layout = self._table.layout()
        return True

    def _further_stages(self, runtime: Runtime) -> Iterator[tuple[int, Sequence[int]]]:
        """The function and the numbers of each that is no op of the graph's."""
        return iter(())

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
    return moves_of(stage, dict(strides))


def _address(function: ctypes._NamedFuncPointer) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
