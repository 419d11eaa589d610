"""Keeps the scheduler from deciding where a loop on ranks is cut.

A rank's thread runs the calls that wait once the script has made none for a moment. On a busy
computer that can happen at any call, and it changes how many calls are replayed and how many bytes
are sent. So in a case, the thread does that only where the case says that it waits.
"""

import threading
from contextlib import contextmanager
from unittest import mock

_IS_WAITING = threading.Event()


@contextmanager
def waiting():
    _IS_WAITING.set()
    try:
        yield
    finally:
        _IS_WAITING.clear()


def thread_held_back():
    """Within this context, the thread runs calls only during `waiting`."""
    from graphdh.adapters.distributed.requests import Requests  # starts MPI

    see_to_backlog = Requests._see_to_backlog

    def if_waiting(requests):
        if _IS_WAITING.is_set():
            see_to_backlog(requests)

    return mock.patch.object(Requests, "_see_to_backlog", if_waiting)
