"""Counting the calls of a library's method, which still runs."""

from contextlib import contextmanager


@contextmanager
def spying(owner, name):
    """A script's own patch, which does not say what it wraps."""
    calls, below = [], getattr(owner, name)
    setattr(owner, name, lambda *given, **named: calls.append(below(*given, **named)))
    try:
        yield calls
    finally:
        setattr(owner, name, below)
