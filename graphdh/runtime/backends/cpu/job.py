"""The order in which a graph's stages run, and their scalars: the `Job` of walker.hpp."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from graphdh.codegen.cpp.scalars import WORD, scalar_rows, scalar_types
from graphdh.planning.fragment import SlotValues
from graphdh.planning.stage_graph import Mark, StageCall, StageGraph, StageLoop, StageNode, Step
from graphdh.runtime.backends.cpu.tables import words


class _Kind(IntEnum):
    STAGE = 0
    THREADED_STAGE = 1
    LOOP_END = 2
    STEP = 3
    SEND = 4
    RECEIVE = 5


class _Instruction(NamedTuple):
    kind: _Kind
    stage: int = 0
    stream: int = 0
    work: int = 0
    loop: int = 0
    target: int = 0


class _Header(ctypes.Structure):
    _fields_ = (
        ("instructions", ctypes.c_void_p),
        ("instruction_count", ctypes.c_int64),
        ("loop_counts", ctypes.c_void_p),
        ("loop_count", ctypes.c_int64),
        ("streams", ctypes.c_void_p),
        ("stream_count", ctypes.c_int64),
        ("scalars", ctypes.c_void_p),
        ("state", ctypes.c_void_p),
    )


_VARIES = attrgetter("varies")
_EMPTY_STREAM = (0, 0, 1)
"""Stream 0, for the stages that take no scalars: one row of no width."""


class Job:
    """Can be started any number of times, but runs once at a time."""

    def __init__(self, graph: StageGraph) -> None:
        self._graph = graph
        self._code: list[_Instruction] = []
        self._loops: list[int] = []
        self._slots: dict[int, dict[str, np.dtype[np.generic]]] = {}
        """The types of each slot's scalars, in the order of the slots' streams."""
        self._open_loop: int | None = None
        self._each_round = self._open_end = 0
        self._once = self._lay_out(graph.body)
        streams = 1 + len(self._slots)
        self._instructions = words(chain.from_iterable(self._code))
        self._counts = words(self._loops)
        self._streams = words(_EMPTY_STREAM * streams)
        self._stream_numbers: list[int] = []
        self._packer: struct.Struct | None = None
        """While `_scalars` has one row of floats for each slot: the quick way to fill it."""
        self._scalars = words(())
        self._state = words([0] * (1 + len(self._loops) + streams))
        self._state_bytes = memoryview(self._state).cast("B")
        self._at_start = bytes(self._state)
        self._sites: Sequence[SlotValues] = ()
        """Those whose values `_scalars` holds."""
        self._header = _Header(
            ctypes.addressof(self._instructions),
            len(self._code),
            ctypes.addressof(self._counts),
            len(self._loops),
            ctypes.addressof(self._streams),
            streams,
            ctypes.addressof(self._scalars),
            ctypes.addressof(self._state),
        )
        self.address = ctypes.addressof(self._header)

    def work(self, rounds: int) -> int:
        return self._once + rounds * self._each_round

    @property
    def finished(self) -> bool:
        return self._state[0] >= len(self._code)

    def start(self, rounds: int, sites: Sequence[SlotValues]) -> None:
        """Go to the first instruction, with these values in the plan's slots."""
        self._state_bytes[:] = self._at_start
        if self._open_loop is not None:
            self._counts[self._open_loop] = rounds
            if not rounds:  # Only a plan on ranks has none, and that begins with its loop.
                self._state[0] = self._open_end + 1
        if self._slots and sites is not self._sites:
            self._sites = sites
            if self._packer and not any(map(_VARIES, sites)):
                values = [value for slot in self._slots for _, value in sites[slot].values()]
                self._packer.pack_into(self._scalars, 0, *values)
                return
            blocks, streams, first = list[bytes](), list(_EMPTY_STREAM), 0
            for slot, types in self._slots.items():
                blocks.append(scalar_rows(sites[slot], types))
                size = len(blocks[-1]) // WORD
                streams += (first, len(types), size // len(types))
                first += size
            if streams != self._stream_numbers:
                self._streams[:], self._stream_numbers = [*streams], streams
                self._scalars = (ctypes.c_int64 * first)()
                self._header.scalars = ctypes.addressof(self._scalars)
            memoryview(self._scalars).cast("B")[:] = b"".join(blocks)
            kinds = [kind for types in self._slots.values() for kind in types.values()]
            is_plain = first == len(kinds) and all(kind == np.float64 for kind in kinds)
            self._packer = struct.Struct(f"{first}d") if is_plain else None

    def rewind(self) -> None:
        """Let a finished job run again. Its scalars go on from where they were."""
        self._state[0] = 0

    def cut_short(self, least: int) -> int:
        """End the open loop after the round that it is in, and return how many that makes."""
        loop = self._open_loop
        if loop is None:
            return 0
        if self._state[0] <= self._open_end:
            self._counts[loop] = min(self._counts[loop], max(self._state[1 + loop] + 1, least))
        return int(self._counts[loop])

    def _lay_out(self, body: Iterable[StageNode]) -> int:
        """Returns their work, but for that of the open loop."""
        work = 0
        for node in body:
            if isinstance(node, Mark):
                self._mark(node)
            else:
                work += self._loop(node) if isinstance(node, StageLoop) else self._call(node)
        return work

    def _mark(self, mark: Mark) -> None:
        """In the table of stages, each send and its receive come after the graph's own."""
        send = len(self._graph.stages) + 2 * mark.send
        if mark.step is Step.BEGIN:
            self._code.append(_Instruction(_Kind.STEP))
        elif mark.step is Step.SEND:
            self._code.append(_Instruction(_Kind.SEND, send))
        else:
            self._code.append(_Instruction(_Kind.RECEIVE, send + 1))

    def _loop(self, loop: StageLoop) -> int:
        first, inner = len(self._code), self._lay_out(loop.body)
        if loop.is_open:
            self._open_loop, self._open_end = len(self._loops), len(self._code)
            self._each_round = inner
        self._code.append(_Instruction(_Kind.LOOP_END, loop=len(self._loops), target=first))
        self._loops.append(0 if loop.is_open else loop.count)
        return inner * self._loops[-1]

    def _call(self, call: StageCall) -> int:
        stage, stream = self._graph.stages[call.stage], 0
        if (slot := call.op.slot) is not None:
            self._slots[slot] = scalar_types(stage)
            stream = 1 + list(self._slots).index(slot)
        kind = _Kind.THREADED_STAGE if stage.source and stage.source.threaded else _Kind.STAGE
        self._code.append(_Instruction(kind, call.stage, stream, stage.work))
        return stage.work
