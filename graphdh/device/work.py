"""Work that has been issued to a device. It runs as late as CUDA allows.

Issuing only notes what the work must follow. It runs when the host waits for it, or for something
that follows it. Where CUDA leaves the order open, the latest goes first. So a missing wait gives a
wrong result every time, and not once in a while:

    stream 1    fill ──► kernel ──► event
                                      │ wait_event       Waiting for the copy runs all four.
    stream 2                          ╰──► copy          Without that edge it runs the copy alone.

A capture builds the same structure. Completing it then lists the actions and does not run them,
and that list is the graph.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import NoReturn, TypeAlias

from graphdh.device.errors import CUDARuntimeError, Status
from graphdh.device.memory import SERIALS

Action: TypeAlias = Callable[[], object]

_MOST_PENDING = 1024
"""A GPU's queue is finite too: the host then waits until the oldest work is done."""
_LOCK = threading.RLock()


def nothing() -> None:
    pass


class Work:
    __slots__ = ("action", "after", "serial")

    def __init__(self, action: Action, after: Iterable[Work | None]) -> None:
        self.action: Action | None = action
        """None once it has run."""
        self.after = [each for each in after if each and each.action]
        self.serial = next(SERIALS)

    def complete(self) -> None:
        """Run it, after all that it follows."""
        with _LOCK:
            stack = [self]
            while stack:
                work = stack[-1]
                if waiting := [each for each in work.after if each.action]:
                    stack.append(max(waiting, key=attrgetter("serial")))
                    continue
                action, work.action, work.after = stack.pop().action, None, []
                if action:
                    action()


class Capture:
    """A graph in the making."""

    def __init__(self, origin: Queue) -> None:
        self.origin = origin
        self.latest: dict[Queue, Work | None] = {origin: None}
        """For each stream that takes part."""
        self.actions: list[Action] = []
        self.issued = 0
        self.first_allocation = next(SERIALS)
        self.is_valid = True

    def add(self, queue: Queue, action: Action, after: Work | None) -> Work:
        if not self.is_valid:
            reason = "an earlier error has ended this capture"
            raise CUDARuntimeError(Status.cudaErrorStreamCaptureInvalidated, reason)
        listing = nothing if action is nothing else partial(self.actions.append, action)
        self.issued += action is not nothing
        queue.capture = self
        work = self.latest[queue] = Work(listing, (self.latest.get(queue), after))
        return work

    def refuse(self, status: Status, reason: str) -> NoReturn:
        self.is_valid = False
        raise CUDARuntimeError(status, reason)

    def end(self) -> list[Action]:
        """The graph's actions, in an order that its edges allow."""
        for queue in self.latest:
            queue.capture = None
        if not self.is_valid:
            self.refuse(Status.cudaErrorStreamCaptureInvalidated, "the capture met an error")
        if last := self.latest[self.origin]:
            last.complete()
        if len(self.actions) < self.issued:
            reason = "the capturing stream has not waited for another stream that took part"
            self.refuse(Status.cudaErrorStreamCaptureUnjoined, reason)
        return self.actions


class Queue:
    """One stream of one device. The default stream and the `blocking` ones wait for each other."""

    def __init__(self, card: Card, blocking: bool) -> None:
        self.card, self.blocking = card, blocking
        self.capture: Capture | None = None
        self.last: Work | None = None
        self._pending: deque[Work] = deque()

    def issue(self, action: Action) -> None:
        """Of a kernel, a copy or a graph."""
        self.card.launches += not self.capture
        self.mark(action)

    def mark(self, action: Action = nothing, after: Work | None = None) -> Work:
        if self.capture:
            return self.capture.add(self, action, after)
        with _LOCK:
            self.last = work = Work(action, (self.last, after, *self._implicit_waits()))
            self.card.active[self] = None
            pending = self._pending
            pending.append(work)
            while pending and (len(pending) > _MOST_PENDING or not pending[0].action):
                pending.popleft().complete()
            return work

    def drain(self) -> None:
        if self.capture:
            reason = "the host cannot wait for a stream that is capturing"
            self.capture.refuse(Status.cudaErrorStreamCaptureUnsupported, reason)
        self.mark().complete()

    def begin_capture(self) -> None:
        if self.capture:
            raise CUDARuntimeError(Status.cudaErrorIllegalState, "the stream is capturing already")
        self.capture = Capture(self)
        self.card.active[self] = None

    def _implicit_waits(self) -> list[Work | None]:
        if self is not self.card.default:
            return [self.card.default.last] if self.blocking else []
        if capture := self.card.blocking_capture():
            reason = "the default stream would wait for a blocking stream that is capturing"
            capture.refuse(Status.cudaErrorStreamCaptureImplicit, reason)
        return [queue.last for queue in self.card.busy() if queue.blocking]


class Card:
    """One simulated GPU."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.default = Queue(self, blocking=False)
        self.active: dict[Queue, None] = {}
        """Holds each stream that has work or captures. Work outlives the script's `Stream`."""
        self.launches = 0
        """The kernels, copies and graphs that the host has issued."""

    def busy(self) -> list[Queue]:
        with _LOCK:
            self.active = {q: None for q in self.active if q.capture or (q.last and q.last.action)}
            return list(self.active)

    def blocking_capture(self) -> Capture | None:
        return next((q.capture for q in list(self.active) if q.blocking and q.capture), None)

    def drain(self) -> None:
        queues = self.busy()
        if capture := next((queue.capture for queue in queues if queue.capture), None):
            reason = "the host cannot wait for a device while one of its streams is capturing"
            capture.refuse(Status.cudaErrorStreamCaptureUnsupported, reason)
        Work(nothing, (queue.last for queue in queues)).complete()


CARDS = (Card(0), Card(1))
