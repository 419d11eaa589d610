"""Padded private copies of the user's buffers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from graphdh.exporters.cpp.moves import Stored, moved
from graphdh.ir.buffer import Buffer
from graphdh.ir.plan.grid import grid_of
from graphdh.ir.plan.padding import LINE, PAGE, Strides, extent
from graphdh.replay.machine import free_bytes
from graphdh.replay.tables import Runtime, StageTable, move_numbers, words

_MOST_OVERHEAD = 1.08
_APART = 33 * LINE
"""From one buffer's first cell to the next one's, modulo a page."""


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

    def reserve(self, strides: Strides) -> bool:
        """Make room for these copies in place of the last, if there is memory to spare."""
        if strides.items() <= self._strides.items():
            return True
        self._strides, self._blocks, self._copies = {}, [], {}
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
            first_inner = buffer.ghost_layers * buffer.itemsize
            shift = (number * _APART - first_inner - block.ctypes.data) % PAGE
            self._copies[buffer] = block.ctypes.data + shift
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
            ends = [
                (Stored(buffer, self._strides[buffer]), self._copies[buffer]),
                (Stored(buffer, buffer.strides), originals[buffer]),
            ]
            (target, to), (source, start) = ends if inward else ends[::-1]
            table = StageTable(2)
            table.memory[:] = [to, start]
            numbers = move_numbers(list(moved(buffer.cells, target, source)), {buffer: 0}, 1)
            table.add(runtime.move, numbers, grid_of(buffer), {})
            runtime.run_first(table.layout(), words((threads, 0, 0, 0)))
