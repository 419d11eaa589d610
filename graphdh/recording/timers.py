"""Whether the script is timing the call that it makes. A benchmark repeats a kernel on purpose."""

from __future__ import annotations

import sys
import timeit
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, ModuleType

from graphdh.recording.sites import is_users, user_frame


def caller_uses_a_clock() -> bool:
    """True under `timeit` and `%timeit`, and if a function of the script's on the stack does."""
    return any(map(_uses_a_clock, _outwards(user_frame())))


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _uses_a_clock(frame: FrameType) -> bool:
    known = frame.f_globals
    if not is_users(frame) or "site-packages" in Path(frame.f_code.co_filename).parts:
        # Test runners and notebook servers read clocks too, but not for the script.
        return known.get("timeit") is timeit or known is vars(timeit)
    values = (known.get(name, sys.modules.get(name)) for name in frame.f_code.co_names)
    return any(_module_of(value) in ("time", "timeit", "datetime") for value in values)


def _module_of(value: object) -> object:
    if isinstance(value, ModuleType):
        return value.__name__
    return getattr(value, "__module__", None) if callable(value) else None
