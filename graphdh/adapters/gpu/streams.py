"""The script's own streams, events and graphs.

Deferred calls run on the stream that is current when the queue runs. So it runs before the stream
changes, and before an event or a wait takes its place behind them.

While the script captures a graph, calls run at once. The graph can then run them again at any time
and unseen, so from its end the arrays count as held for ever.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import TypeVar

from graphdh.adapters.patches import Patch
from graphdh.gpu import OPEN_CAPTURES, Cupy
from graphdh.ir.buffer import Side
from graphdh.recording.lowering import executions
from graphdh.recording.memory import BufferMemory
from graphdh.recording.recorder import Recorder, all_recorders, flush_all

T = TypeVar("T")

_ORDERING = (
    *("__enter__", "__exit__", "use"),
    *("synchronize", "record", "wait_event", "launch_host_func"),
)
_BEGUN: dict[int, list[_Start]] = {}
"""By the handle of a stream that captures."""


def stream_patches(cupy: Cupy) -> Iterator[Patch]:
    stream = next(each for each in cupy.cuda.Stream.__mro__ if "begin_capture" in vars(each))
    loss = "calls may be deferred past it"
    yield from (Patch(stream, name, _after_queue, loss) for name in _ORDERING)
    yield Patch(cupy.cuda.Event, "record", _after_queue, loss)
    yield Patch(stream, "begin_capture", _beginning, loss)
    yield Patch(stream, "end_capture", _ending, loss)


def _is_called_by_graphdh() -> bool:
    return any(recorder.lock.is_held() for recorder in all_recorders())


def _after_queue(stock: Callable[..., T]) -> Callable[..., T]:
    @wraps(stock)
    def call(*args: object, **kwargs: object) -> T:
        if not _is_called_by_graphdh():
            flush_all()
        return stock(*args, **kwargs)

    return call


def _beginning(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def begin_capture(stream: Cupy, *args: object, **kwargs: object) -> None:
        recorders = [] if _is_called_by_graphdh() else all_recorders()
        if recorders and stream.ptr not in OPEN_CAPTURES:
            flush_all()
            if any(each.options.check for each in recorders):
                stream.synchronize()  # Values are about to be read from another stream.
        stock(stream, *args, **kwargs)
        OPEN_CAPTURES.add(stream.ptr)
        _BEGUN[stream.ptr] = [_Start(each) for each in recorders]
        for recorder in recorders:
            recorder.begin_at_once()

    return begin_capture


def _ending(stock: Callable[..., T]) -> Callable[..., T]:
    @wraps(stock)
    def end_capture(stream: Cupy) -> T:
        try:
            return stock(stream)
        finally:
            OPEN_CAPTURES.discard(stream.ptr)
            for start in _BEGUN.pop(stream.ptr, ()):
                with start.recorder.lock:
                    start.recorder.end_at_once()
                    start.give_to_graph()

    return end_capture


class _Start:
    """How one recorder stood when a capture began."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self._length = recorder, len(recorder.log)
        self._not_held = {m: m.writable_leases for m in self._on_device() if not m.leased}

    def give_to_graph(self) -> None:
        """Each device array that the script has held since, or whose container a call has used."""
        calls = executions(self.recorder.log.since(self._length))
        used = {number for call in calls for number in call.containers}
        for memory in self._on_device():
            was_held = self._not_held.get(memory) != memory.writable_leases
            if was_held or memory.buffer.handling in used:
                memory.expose()
                self.recorder.lease(memory)

    def _on_device(self) -> list[BufferMemory]:
        buffers = self.recorder.buffers
        tables = (buffers.names(number, Side.DEVICE) for number in range(buffers.containers))
        return [memory for names in tables for memory in names.values()]
