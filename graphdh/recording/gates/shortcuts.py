"""Which methods may get a gate, and what a gate must check before it skips one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import NamedTuple, TypeAlias, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np

from graphdh.arrays import Array, in_host_memory
from graphdh.recording.call import Call
from graphdh.recording.gates.expected import ExpectedCalls
from graphdh.recording.sites import calling_frames, current_site, user_frame

Method: TypeAlias = Callable[..., None]
F = TypeVar("F", bound=Method)

_IMMUTABLE = (float, int, str, np.number, np.bool_, type(None))


class Conditions(NamedTuple):
    """What else a method's calls depend on."""

    attributes: Sequence[tuple[object, str]] = ()
    arrays: Sequence[Array] = ()
    """Those whose contents matter."""


class Shortcut(NamedTuple):
    """gate.hpp reads these fields by position."""

    method: Method
    frames: tuple[tuple[CodeType, int], ...]
    """The instructions from the caller's out to the last of the user's callers."""
    owner: Callable[[], object]
    arguments: tuple[object, ...]
    """Those after the owner, and then the keywords' values."""
    keywords: tuple[str, ...]
    attributes: tuple[tuple[object, str, object], ...]
    """Objects, None for the owner, and the value that an attribute of each must still have."""
    contents: tuple[tuple[memoryview, bytes], ...]
    calls: int
    swaps: tuple[object, ...]


GATED_PLACES: set[tuple[type, str]] = set()
_CONDITIONS: WeakKeyDictionary[Method, Callable[..., Conditions | None]] = WeakKeyDictionary()


def allow_gate(
    owner: type, name: str, method: F, conditions: Callable[..., Conditions | None] | None = None
) -> F:
    """Declare that what the method submits depends only on its arguments, and on `conditions`.

    That function gets the method's arguments, and gives None if the method must run each time.
    """
    GATED_PLACES.add((owner, name))
    _CONDITIONS[method] = conditions or (lambda *_, **__: Conditions())
    return method


def may_be_gated(method: object) -> bool:
    return method in _CONDITIONS


def learn(
    expected: ExpectedCalls,
    load: list[object],
    before: int,
    method: Method,
    given: tuple[object, ...],
    keywords: tuple[str, ...] | None,
) -> None:
    """Called by a gate after `method(*given)` has counted down from `before`.

    The last of `given` were passed by these `keywords`. `load` is the shortcuts from that time.
    """
    with expected.lock:
        cycle, left = expected.cycle, expected.left.value
        if not left or expected.shortcuts is not load:  # It has run out, or has been unloaded.
            return
        calls = [cycle[-n % len(cycle)] for n in range(before, left, -1)]
        if _all_from_this_line(calls):
            frames = _frames(sys._getframe(1), calling_frames(user_frame())[-1])
            load[-before % len(cycle)] = _shortcut(method, frames, given, keywords or (), calls)


def _all_from_this_line(calls: Sequence[Call]) -> bool:
    """If not, a signal handler has made calls too."""
    here = current_site()
    own = {call for call in calls if (call.site.file, call.site.line) == (here.file, here.line)}
    return len(own) == len(calls)


def _shortcut(
    method: Method,
    frames: tuple[tuple[CodeType, int], ...],
    given: tuple[object, ...],
    keywords: tuple[str, ...],
    calls: Sequence[Call],
) -> Shortcut | bool:
    """False if there can be none, so that the gate stops asking."""
    owner, *arguments = given
    positional = len(given) - len(keywords)
    by_keyword = dict(zip(keywords, given[positional:], strict=True))
    conditions = _CONDITIONS[method](*given[:positional], **by_keyword)
    if not (conditions and all(isinstance(value, _IMMUTABLE) for value in by_keyword.values())):
        return False
    arrays = map(in_host_memory, conditions.arrays)
    dense = [each for each in arrays if each is not None and each.flags.c_contiguous]
    watched = (*conditions.attributes, *((call, "scalars") for call in calls if call.scalars))
    return len(dense) == len(conditions.arrays) and Shortcut(
        method,
        frames,
        ref(owner),
        tuple(arguments),
        keywords,
        tuple((None if it is owner else it, name, getattr(it, name)) for it, name in watched),
        tuple((each.data, each.tobytes()) for each in dense),
        len(calls),
        tuple(call.swaps for call in calls if call.swaps),
    )


def _frames(frame: FrameType, last: FrameType) -> tuple[tuple[CodeType, int], ...]:
    outer = _frames(frame.f_back, last) if frame is not last and frame.f_back else ()
    return (frame.f_code, frame.f_lasti), *outer


def ungated(function: object) -> object:
    """The method that a gate stands in for; anything else as it is."""
    kind = type(function)
    is_gate = (kind.__module__, kind.__name__) == ("graphdh", "Gate")
    return function.__wrapped__ if is_gate else function  # type: ignore[attr-defined]
