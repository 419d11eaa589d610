"""Holding Ctrl-C back while arrays are between two consistent states.

This is on the path of every call that does not roll, so it uses the module behind `signal`, whose
conversions to enums cost several times the work.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Agree: TypeAlias = Callable[[float], float]
"""Gives the highest of the numbers that the MPI ranks pass. Each of them must call it."""

_HELD = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]


@contextmanager
def held_signals(agree: Agree | None = None) -> Iterator[Callable[[], bool]]:
    """Put off Python's signal handlers until the block ends. Gives a test for a waiting signal.

    With `agree`, the test is the same on all ranks, and Ctrl-C on one is Ctrl-C on all.
    """
    waiting: dict[int, Any] = {}
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        handlers = {n: handler for n in _HELD if callable(handler := signal.getsignal(n))}

    def waits() -> bool:
        if agree is None:
            return bool(waiting)
        urgency = agree(bool(waiting) + (signal.SIGINT in waiting))
        if urgency > 1 and signal.SIGINT in handlers:
            waiting.setdefault(signal.SIGINT)
        return urgency > 0

    try:
        for number in handlers:
            signal.signal(number, waiting.__setitem__)
        yield waits
        waits()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for waited, frame in waiting.items():
            handlers[waited](waited, frame)
