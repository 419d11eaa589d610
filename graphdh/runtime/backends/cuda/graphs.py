"""Issuing a batch of launches: as a CUDA graph, or where there can be none, one by one.

A graph refers to memory by address. It is launched only for arrays that lie at those addresses, and
it owns the one block that it refers to besides. So it keeps no array of the script's alive, and
never runs on one that is gone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphdh.gpu import Gpu
from graphdh.runtime.backends.cuda.compiler import function

_KEPT = 128
_WORD = 8


class KernelLaunch(NamedTuple):
    text: str
    name: str
    blocks: tuple[int, ...]
    threads: tuple[int, ...]
    addresses: tuple[int, ...]
    first_word: int
    stream: int
    waits: tuple[int, ...]
    """By position in the round."""


class Launches(NamedTuple):
    rounds: tuple[tuple[KernelLaunch, ...], ...]
    words: int


class Launcher:
    """Its device must be current, and the host must wait for its work before the stream changes."""

    def __init__(self, gpu: Gpu, launches: Launches) -> None:
        self._gpu, self._rounds = gpu, launches.rounds
        self._block = gpu.cupy.empty(launches.words, np.int64)
        self._in_block = b""
        self._calls = [[self._call(gpu, each) for each in one] for one in launches.rounds]
        self._count = sum(map(len, self._calls))
        self._may_capture = self._count > 1 and not gpu.cupy.cuda.runtime.is_hip
        self._has_run = False
        self.graph: Any = None

    def issue(self, words: NDArray[np.int64], will_repeat: bool) -> int:
        """On the current stream. Gives the number of kernels, copies and graphs that this took."""
        if self._may_capture and (will_repeat or self._has_run):
            self._may_capture, self.graph = False, self._captured()
        self._has_run, uploads = True, words.tobytes() != self._in_block
        if uploads:
            self._block.set(words)  # The memory is not pinned, so this has read it when it returns.
            self._in_block = words.tobytes()
        if self.graph:
            self.graph.launch()
            return uploads + 1
        for calls in self._calls:
            for call in calls:
                call()
        return uploads + self._count

    def _call(self, gpu: Gpu, launch: KernelLaunch) -> Callable[[], object]:
        addresses = (*launch.addresses, self._block.data.ptr + _WORD * launch.first_word)
        kernel = function(gpu, launch.text, launch.name)
        return partial(kernel, launch.blocks, launch.threads, tuple(map(np.uint64, addresses)))

    def _captured(self) -> Any:
        """None if CUDA refuses. A capture runs nothing, so nothing is lost then."""
        count = 1 + max(launch.stream for launch in self._rounds[0])
        streams = [self._gpu.new_stream() for _ in range(count)]
        try:
            streams[0].begin_capture()
            try:
                for launches, calls in zip(self._rounds, self._calls, strict=True):
                    self._capture_round(launches, calls, streams)
            finally:
                graph = streams[0].end_capture()
        except RuntimeError:
            return None
        return graph

    def _capture_round(
        self,
        launches: Sequence[KernelLaunch],
        calls: Sequence[Callable[[], object]],
        streams: Sequence[Any],
    ) -> None:
        main, *others = streams
        awaited, ends = {position for each in launches for position in each.waits}, dict[int, Any]()
        for other in others:
            other.wait_event(main.record())
        for position, (launch, call) in enumerate(zip(launches, calls, strict=True)):
            with self._gpu.using(stream := streams[launch.stream]):
                for earlier in launch.waits:
                    stream.wait_event(ends[earlier])
                call()
                if position in awaited:
                    ends[position] = stream.record()
        for other in others:
            main.wait_event(other.record())


class Launchers:
    """Those that were used lately. Plans that differ only in their words share them."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Gpu, Launches], Launcher] = {}

    def get(self, gpu: Gpu, launches: Launches) -> Launcher:
        launcher = self._kept.pop((gpu, launches), None) or Launcher(gpu, launches)
        if len(self._kept) >= _KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[gpu, launches] = launcher
        return launcher
