"""Holding Ctrl-C back while arrays are between two consistent states."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_HELD = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)
]


@contextmanager
def held_signals() -> Iterator[Callable[[], bool]]:
    """Put off Python's signal handlers until the block ends. Gives a test for a waiting signal."""
    waiting: dict[int, Any] = {}
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        handlers = {n: handler for n in _HELD if callable(handler := signal.getsignal(n))}
    try:
        for number in handlers:
            signal.signal(number, waiting.__setitem__)
        yield lambda: bool(waiting)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for waited, frame in waiting.items():
            handlers[waited](waited, frame)
