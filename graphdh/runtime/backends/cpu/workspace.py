"""Padded private copies of the user's buffers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from graphdh.codegen.cpp.moves import Stored, moved
from graphdh.ir.buffer import Buffer
from graphdh.ir.strides import PAGE, stagger
from graphdh.planning.grid import grid_of
from graphdh.planning.padding import Strides, extent
from graphdh.planning.strategy import Strategy
from graphdh.runtime.backends.cpu.tables import Runtime, StageTable, move_numbers, strategy_words
from graphdh.runtime.machine import free_bytes

_MOST_OVERHEAD = 1.08


class Workspace:
    """While it is entered, the copies hold the values and the user's arrays are out of date."""

    def __init__(self) -> None:
        self.round_trip = 0.0
        """The seconds that entering and leaving took, once the pages were there."""
        self._strides: Strides = {}
        self._blocks: list[NDArray[np.uint8]] = []
        self._copies: dict[Buffer, int] = {}
        self._entered: tuple[Runtime, int, Mapping[Buffer, int]] | None = None
        self._written: list[Buffer] = []
        self._tables: dict[tuple[Buffer, bool], tuple[StageTable, int]] = {}

    def reserve(self, strides: Strides) -> bool:
        """Make room for these copies in place of the last, if there is memory to spare."""
        if strides.items() <= self._strides.items():
            return True
        self._strides, self._blocks, self._copies, self._tables = {}, [], {}, {}
        sizes = [extent(buffer, own) + 2 * PAGE for buffer, own in strides.items()]
        most = _MOST_OVERHEAD * sum(buffer.nbytes for buffer in strides) + 2**20
        if sum(sizes) > min(most, free_bytes() / 2):
            return False
        try:
            self._blocks = [np.empty(size, np.uint8) for size in sizes]
        except MemoryError:
            return False
        self._strides = strides
        for number, (buffer, block) in enumerate(zip(strides, self._blocks, strict=True)):
            below, _ = buffer.margins[grid_of(buffer).axes[-1]]
            start, first_inner = block.ctypes.data, below * buffer.itemsize
            spatial = strides[buffer][: len(buffer.shape)]
            self._copies[buffer] = start + stagger(start, number, spatial, first_inner)
        return True

    def enter(
        self,
        runtime: Runtime,
        threads: int,
        originals: Mapping[Buffer, int],
        written: Collection[Buffer],
    ) -> Mapping[Buffer, int]:
        """Given the addresses of reserved buffers, returns those of their copies."""
        self._entered = runtime, threads, originals
        self._written = [buffer for buffer in originals if buffer in written]
        self._copy(list(originals), inward=True)
        return self._copies

    def leave(self) -> None:
        if self._entered:
            start = perf_counter()
            self._copy(self._written, inward=False)
            self.round_trip = 2 * (perf_counter() - start)
            self._entered = None

    def _copy(self, buffers: list[Buffer], inward: bool) -> None:
        assert self._entered
        runtime, threads, originals = self._entered
        for buffer in buffers:
            if (buffer, inward) not in self._tables:
                ends = Stored(buffer, self._strides[buffer]), Stored(buffer, buffer.strides)
                moves = list(moved(buffer.cells, *(ends if inward else ends[::-1])))
                table = StageTable(2)
                table.add(runtime.move, move_numbers(moves, {buffer: 0}, 1), grid_of(buffer), {})
                self._tables[buffer, inward] = table, table.layout()
            table, layout = self._tables[buffer, inward]
            addresses = [self._copies[buffer], originals[buffer]]
            table.point_to(addresses if inward else addresses[::-1])
            runtime.run_first(layout, strategy_words(Strategy(threads)))
