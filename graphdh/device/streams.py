"""`cupy.cuda`'s devices, streams, events and graphs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from time import perf_counter
from typing import ClassVar, Self, SupportsInt

from graphdh.device.errors import CUDARuntimeError, Status
from graphdh.device.memory import TOTAL_BYTES, used_bytes
from graphdh.device.missing import Incomplete
from graphdh.device.work import CARDS, Action, Capture, Queue, Work, nothing

_HANDLES = count(0x1000, 0x10)


class _Current(threading.local):
    """Each thread has a current device, and on each device a current stream."""

    def __init__(self) -> None:
        self.device = 0
        self.streams: dict[int, Stream] = {}
        self.outer_devices: list[int] = []
        self.entered_streams: list[tuple[int, Stream]] = []
        """With their devices. As in CuPy, the end of a `with` forgets a stream that was `use`d."""


_CURRENT = _Current()


def get_device_id() -> int:
    return _CURRENT.device


def set_device_id(device: int) -> None:
    if device not in range(len(CARDS)):
        reason = f"there is no device {device}: {len(CARDS)} are simulated"
        raise CUDARuntimeError(Status.cudaErrorInvalidDevice, reason)
    _CURRENT.device = device


def get_current_stream(device_id: int = -1) -> Stream:
    return _CURRENT.streams.get(_CURRENT.device if device_id < 0 else device_id, Stream.null)


def queue_of(stream: Stream | None = None, device: int | None = None) -> Queue:
    """By default the current stream's. The default stream is that of `device`."""
    own = (stream or get_current_stream())._queue
    return own or CARDS[_CURRENT.device if device is None else device].default


class Device(Incomplete):
    compute_capability = "80"

    def __init__(self, device: SupportsInt | None = None) -> None:
        self.id = _CURRENT.device if device is None else int(device)

    def __int__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and other.id == self.id

    def __repr__(self) -> str:
        return f"<CUDA Device {self.id}>"

    def __enter__(self) -> Self:
        outer = _CURRENT.device
        set_device_id(self.id)
        _CURRENT.outer_devices.append(outer)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.device = _CURRENT.outer_devices.pop()

    def use(self) -> Self:
        set_device_id(self.id)
        return self

    def synchronize(self) -> None:
        with self:
            CARDS[self.id].drain()

    @property
    def mem_info(self) -> tuple[int, int]:
        """The free bytes, and all."""
        with self:
            return TOTAL_BYTES - used_bytes(self.id), TOTAL_BYTES


def _poll(work: Work | None) -> bool:
    """Whether it was done. It is done by the next asking, so that a loop that polls ends."""
    pending = work and work.action
    if work:
        work.complete()
    return not pending


class Event(Incomplete):
    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        self.ptr, self._is_timed = next(_HANDLES), not disable_timing
        self._work: Work | None = None
        self._capture: Capture | None = None
        self._time: list[float] = []

    def record(self, stream: Stream | None = None) -> None:
        queue, time = queue_of(stream), list[float]()
        self._work = queue.mark(nothing if queue.capture else lambda: time.append(perf_counter()))
        self._capture, self._time = queue.capture, time

    def synchronize(self) -> None:
        _poll(self._awaitable())

    @property
    def done(self) -> bool:
        return _poll(self._awaitable())

    def _awaitable(self) -> Work | None:
        if self._capture:
            reason = "the host cannot wait for an event that was recorded in a capture"
            self._capture.refuse(Status.cudaErrorCapturedEvent, reason)
        return self._work


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """In milliseconds of the host's time."""
    for event in (start_event, end_event):
        if not (event._work and event._is_timed):
            reason = "an event was not recorded, or not for timing"
            raise CUDARuntimeError(Status.cudaErrorInvalidResourceHandle, reason)
        if not event._time:
            raise CUDARuntimeError(Status.cudaErrorNotReady, "synchronize both events first")
    return 1e3 * (end_event._time[0] - start_event._time[0])


class Graph(Incomplete):
    """It refers to memory by address, and keeps none of it allocated."""

    def __init__(self, actions: Sequence[Action]) -> None:
        self._actions = actions

    def launch(self, stream: Stream | None = None) -> None:
        queue = queue_of(stream)
        if queue.capture:
            reason = "a graph cannot be launched into a stream that is capturing"
            queue.capture.refuse(Status.cudaErrorStreamCaptureUnsupported, reason)
        queue.issue(self._run)

    def upload(self, stream: Stream | None = None) -> None:
        """On a GPU this only saves time at the first launch."""

    def _run(self) -> None:
        for action in self._actions:
            action()


class Stream(Incomplete):
    null: ClassVar[Stream]

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        self.ptr, self.device_id = (0, -1) if null else (next(_HANDLES), _CURRENT.device)
        self.is_non_blocking = non_blocking and not null
        self._queue = None if null else Queue(CARDS[self.device_id], blocking=not non_blocking)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.ptr == self.ptr

    def __hash__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"<Stream {self.ptr} (device {self.device_id})>"

    def __enter__(self) -> Self:
        self._make_current()
        _CURRENT.entered_streams.append((_CURRENT.device, self))
        return self

    def __exit__(self, *_: object) -> None:
        device = _CURRENT.entered_streams.pop()[0]
        _CURRENT.streams[device] = dict(_CURRENT.entered_streams).get(device, Stream.null)

    def use(self) -> Self:
        self._make_current()
        return self

    def _make_current(self) -> None:
        if self.device_id not in (-1, _CURRENT.device):
            raise RuntimeError(f"the stream belongs to device {self.device_id}: make that current")
        _CURRENT.streams[_CURRENT.device] = self

    def synchronize(self) -> None:
        queue_of(self).drain()

    @property
    def done(self) -> bool:
        queue = queue_of(self)
        if queue.capture:
            queue.capture.is_valid = False
            return False
        return _poll(queue.last)

    def record(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        queue, theirs = queue_of(self), event._capture
        if event._work is None:
            return
        if queue.capture and queue.capture is not theirs:
            reason = "a capturing stream cannot wait for work outside its capture"
            queue.capture.refuse(Status.cudaErrorStreamCaptureIsolation, reason)
        if not theirs:
            queue.mark(after=event._work)
        elif theirs.origin.capture is not theirs or not self.ptr:
            reason = "the event belongs to a capture that this stream cannot join"
            theirs.refuse(Status.cudaErrorInvalidValue, reason)
        else:
            theirs.add(queue, nothing, event._work)

    def launch_host_func(self, callback: Callable[[object], object], arg: object) -> None:
        queue_of(self).mark(partial(callback, arg))

    def begin_capture(self, mode: int | None = None) -> None:
        if not self._queue:
            raise RuntimeError("the default stream cannot capture: make a Stream")
        self._queue.begin_capture()

    def end_capture(self) -> Graph:
        capture = queue_of(self).capture
        if not capture:
            raise CUDARuntimeError(Status.cudaErrorIllegalState, "the stream is not capturing")
        if capture.origin is not self._queue:
            reason = "the capture was begun on another stream"
            capture.refuse(Status.cudaErrorStreamCaptureUnmatched, reason)
        return Graph(capture.end())

    def is_capturing(self) -> bool:
        queue = queue_of(self)
        if not self._queue and queue.card.blocking_capture():
            reason = "the default stream cannot be used while a blocking stream captures"
            raise CUDARuntimeError(Status.cudaErrorStreamCaptureImplicit, reason)
        return queue.capture is not None


Stream.null = Stream(null=True)
