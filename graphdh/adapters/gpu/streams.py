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
from graphdh.recording.recorder import Recorder, all_recorders, flush_all

T = TypeVar("T")

_ORDERING = (
    *("__enter__", "__exit__", "use"),
    *("synchronize", "record", "wait_event", "launch_host_func"),
)
_BEGUN: dict[object, dict[Recorder, int]] = {}
"""For each stream that captures, the length of each recorder's log when that began."""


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
        _BEGUN[stream.ptr] = {each: len(each.log) for each in recorders}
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
            for recorder, length in _BEGUN.pop(stream.ptr, {}).items():
                with recorder.lock:
                    recorder.end_at_once()
                    _give_to_graph(recorder, length)

    return end_capture


def _give_to_graph(recorder: Recorder, since: int) -> None:
    """The device arrays of every container that a call has used since the log was so long."""
    calls = executions(recorder.log.since(since))
    for container in {number for call in calls for number in call.containers}:
        for memory in list(recorder.buffers.names(container, Side.DEVICE).values()):
            memory.expose()
            recorder.lease(memory)
