"""Putting off the script's signal handlers while graphdh is in the middle of something.

Python runs a handler between any two instructions of the main thread. In graphdh's own code that
may be while the call queue is half updated, or while the arrays are thousands of steps behind the
script. So for as long as anything is recorded, each handler is wrapped:

    signal ─► wrapper ─┬─ graphdh is busy ─► PENDING ─► run_pending(), once it is done
                       └─ otherwise ─────────────────► the script's handler

`signal.signal` and `signal.getsignal` are wrapped too, so that later handlers are covered and the
script only ever sees its own. Both call the module `_signal`, which is what is changed here: that
also reaches a name imported earlier.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple, TypeAlias

Handler: TypeAlias = Callable[[int, FrameType | None], object]
Agree: TypeAlias = Callable[[float], float]
"""Gives the highest of the numbers that the MPI ranks pass. Each of them must call it."""


class _PutOff(NamedTuple):
    number: int
    handler: Handler
    arrived: float


PENDING: list[_PutOff] = []
"""The handlers that were put off, oldest first."""
BEFORE_SCRIPT_CODE: list[Callable[[], None]] = []
"""Called before graphdh lets a handler or a callback of the script's run."""
_SAME_SIGNAL_SECONDS = 0.05
"""Repeats of a waiting signal within so long count once, or a rapid timer would leave a backlog."""

_install, _installed = _signal.signal, _signal.getsignal
_SIGNALS = sorted(_signal.valid_signals())
os.register_at_fork(after_in_child=PENDING.clear)


class HandlerGuard:
    """Between `acquire` and `release`, no handler runs while `is_busy()`."""

    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._holders: list[None] = []
        self._complete = False

    def acquire(self) -> None:
        self._holders.append(None)
        _signal.signal, _signal.getsignal = self._install_wrapped, _installed_unwrapped
        self.wrap_earlier_handlers()

    def release(self) -> None:
        self._holders.pop()
        # Another thread cannot take the wrappers out. They stay, and call their handlers at once.
        if not self._holders and in_main_thread():
            _signal.signal, _signal.getsignal, self._complete = _install, _installed, False
            for number in _SIGNALS:
                if isinstance(handler := _installed(number), _Wrapped):
                    _install(number, handler.handler)

    def wrap_earlier_handlers(self) -> None:
        """Only the main thread can, so this is called again before anything long."""
        if self._holders and not self._complete and in_main_thread():
            for number in _SIGNALS:
                if callable(handler := _installed(number)):
                    self._install_wrapped(number, handler)
            self._complete = True

    def _install_wrapped(self, number: int, handler: Handler | int) -> object:
        if callable(handler) and not isinstance(handler, _Wrapped):
            handler = _Wrapped(handler, self._is_busy)
        return _unwrapped(_install(number, handler))


class _Wrapped:
    def __init__(self, handler: Handler, is_busy: Callable[[], bool]) -> None:
        self.handler, self._is_busy = handler, is_busy

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _put_off(number, self.handler)
        if not self._is_busy():
            run_pending(frame)


def _put_off(number: int, handler: Handler) -> None:
    now = time.monotonic()
    if not any(
        each.number == number and now - each.arrived < _SAME_SIGNAL_SECONDS for each in PENDING
    ):
        PENDING.append(_PutOff(number, handler, now))


def _installed_unwrapped(number: int) -> object:
    return _unwrapped(_installed(number))


def _unwrapped(handler: object) -> object:
    return handler.handler if isinstance(handler, _Wrapped) else handler


def announce_script_code() -> None:
    for hear in BEFORE_SCRIPT_CODE:
        hear()


def in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def run_pending(frame: FrameType | None) -> None:
    """Run the handlers that were put off. One that raises does not cost the others their turn."""
    while PENDING:
        try:
            number, handler, _ = PENDING.pop(0)
        except IndexError:  # A signal that arrived just now has run them.
            return
        try:
            announce_script_code()
            handler(number, frame)
        except BaseException:
            run_pending(frame)
            raise


def agreed_stop(wanted: bool, agree: Agree) -> bool:
    """Whether any MPI rank wants to interrupt its loop. Ctrl-C on one is Ctrl-C on all."""
    interrupted = any(each.number == signal.SIGINT for each in PENDING)
    urgency = agree(2 if interrupted else wanted)
    if urgency > 1 and not interrupted and callable(handler := signal.getsignal(signal.SIGINT)):
        _put_off(signal.SIGINT, handler)
    return urgency > 0
