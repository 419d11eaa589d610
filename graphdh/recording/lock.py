"""The lock that makes each recorded call one indivisible step for the rest of the script.

Three things can run the script's code in the middle of a call, and the lock keeps each of them out:

    another thread     waits for the lock, and gets its turn before the next call
    a signal handler   is put off until the lock is released (signals.py)
    a finaliser        does not start, because the cycle collector is paused

So whatever they see is a state between two calls, as it would be with stock pystencils. A replayed
loop holds the lock for many steps. It asks `wanted` as it goes, and lets go at the end of a step.
"""

from __future__ import annotations

import gc
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TypeVar
from weakref import ReferenceType, ref

from graphdh.recording.signals import (
    PENDING,
    Agree,
    HandlerGuard,
    agreed_stop,
    announce_script_code,
    in_main_thread,
    run_pending,
)
from graphdh.recording.sites import user_frame

T = TypeVar("T")

_TURN_SECONDS = 0.002
"""How long a thread that waited has the lock to itself, so that it can make several calls."""
_GIVING_WAY_SECONDS = 0.1
_FORK_WAITS_SECONDS = 30.0


class CallLock:
    """A re-entrant lock."""

    __slots__ = (
        "__weakref__",
        "_before_release",
        "_collects",
        "_depth",
        "_interruptible_depth",
        "_is_lent",
        "_lock",
        "_taken_at",
        "is_held",
        "lent_seconds",
        "seconds",
        "waiting",
    )

    def __init__(self) -> None:
        self.waiting: list[int] = []
        """The threads that wait for it."""
        self._lock = threading.RLock()
        self.is_held: Callable[[], bool] = self._lock._is_owned  # type: ignore[attr-defined]
        """By the calling thread. It turns true in the very instruction that takes the lock."""
        self._depth, self._interruptible_depth = 0, -1
        self._collects = False
        self.seconds = self._taken_at = 0.0
        """For how long it was held, up to its last release."""
        self.lent_seconds, self._is_lent = 0.0, False
        """How much of that went on work that stock pystencils would have done too."""
        self._before_release: list[Callable[[], None]] = []
        _LOCKS.add(ref(self, _LOCKS.discard))

    def __enter__(self) -> None:
        if self.is_held():
            self._depth += 1
            return
        if self.waiting or not self._lock.acquire(False):
            self._wait()
        self._depth = 1
        self._taken_at = perf_counter()
        self._collects = gc.isenabled()
        gc.disable()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._depth > 1:
            self._depth -= 1
        else:
            try:
                while self._before_release:
                    self._before_release.pop()()
            finally:
                self._depth, self._interruptible_depth = 0, -1
                self.seconds += perf_counter() - self._taken_at
                if self._collects:
                    gc.enable()
                self._lock.release()
        if PENDING:
            run_pending_if_free()

    @property
    def primitives(
        self,
    ) -> tuple[Callable[[], bool], Callable[[bool], bool], Callable[[], None], list[int]]:
        """`is_held`, acquiring, releasing and `waiting`, for compiled code that takes it itself."""
        return self.is_held, self._lock.acquire, self._lock.release, self.waiting

    @property
    def is_free(self) -> bool:
        return not (self._depth or self.is_held())

    @property
    def wanted(self) -> bool:
        """Whether a thread or a signal handler waits for it."""
        return bool(self.waiting or (PENDING and in_main_thread()))

    @property
    def seconds_so_far(self) -> float:
        """Including the present hold, which must be the caller's."""
        return self.seconds + perf_counter() - self._taken_at

    def lend(self, action: Callable[[], T]) -> T:
        """Run work that is not graphdh's own, such as writing a file."""
        if self._is_lent:
            return action()
        self._is_lent, start = True, perf_counter()
        try:
            return action()
        finally:
            self._is_lent = False
            self.lent_seconds += perf_counter() - start

    def before_release(self, action: Callable[[], None]) -> None:
        """Call it once, just before the script's own code goes on."""
        self._before_release.append(action)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let signal handlers run in the block, which is a callback of the script's.

        It may take any time, and may make calls of its own just as a handler would.
        """
        announce_script_code()
        before = self._interruptible_depth
        try:
            self._interruptible_depth = self._depth
            run_pending_if_free()
            yield
        finally:
            self._interruptible_depth = before

    def run_handlers_on_all_ranks(self, agree: Agree) -> None:
        """Between two iterations of a loop. If one rank is interrupted, all of them leave it."""
        if not agreed_stop(self.wanted, agree):
            return
        interrupted = False
        try:
            with self.interruptible():
                pass
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            interrupted_elsewhere = agree(interrupted)
        if interrupted_elsewhere:
            raise KeyboardInterrupt

    def _wait(self) -> None:
        # Python's locks are not fair: a thread that makes call after call would get it every time.
        # Giving way has a limit, since a waiting thread may be busy with a signal handler.
        thread = threading.get_ident()
        if self.waiting and thread not in self.waiting:
            end = time.monotonic() + _GIVING_WAY_SECONDS
            while self.waiting and time.monotonic() < end:
                time.sleep(_TURN_SECONDS / 4)
            time.sleep(_TURN_SECONDS)
        self._queue(timeout=-1)

    def _queue(self, timeout: float) -> bool:
        thread = threading.get_ident()
        try:
            self.waiting.append(thread)
            return self._lock.acquire(timeout=timeout)
        finally:
            if thread in self.waiting:
                self.waiting.remove(thread)


_LOCKS: set[ReferenceType[CallLock]] = set()


def _locks() -> Iterator[CallLock]:
    return (lock for weak in list(_LOCKS) if (lock := weak()))


def _is_busy() -> bool:
    return any(lock.is_held() and lock._depth != lock._interruptible_depth for lock in _locks())


def run_pending_if_free() -> None:
    if in_main_thread() and not _is_busy():
        run_pending(user_frame())


_FORKING = threading.local()


def _before_fork() -> None:
    """Let other threads finish their calls, since in the child they never would."""
    _FORKING.held = [lock for lock in _locks() if lock._queue(_FORK_WAITS_SECONDS)]


def _after_fork() -> None:
    for lock in vars(_FORKING).pop("held", ()):
        lock._lock.release()


def _after_fork_in_child() -> None:
    for lock in _locks():
        lock.waiting.clear()
    _after_fork()


SIGNAL_GUARD = HandlerGuard(_is_busy)
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
)
