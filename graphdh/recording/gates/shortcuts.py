"""Which methods may get a gate, and what a gate must check before it skips one."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import NamedTuple, TypeAlias, TypeVar
from weakref import ReferenceType, WeakKeyDictionary, ref

import numpy as np

from graphdh.arrays import Array, in_host_memory
from graphdh.recording.call import Call
from graphdh.recording.gates.expected import ExpectedCalls, Load
from graphdh.recording.sites import calling_frames, current_site, user_frame

Method: TypeAlias = Callable[..., object]
F = TypeVar("F", bound=Method)

_LEARNING = __package__, "graphdh.recording.compiled_gates"
_IMMUTABLE = (float, int, str, np.number, np.bool_, type(None))


class Conditions(NamedTuple):
    """What else a method's calls depend on."""

    attributes: Sequence[tuple[object, str]] = ()
    arrays: Sequence[Array] = ()
    """Those whose contents matter."""


class Shortcut(NamedTuple):
    """shortcut.hpp reads these fields by position.

    It outlasts a load, so it refers weakly to the arguments, and to all that `attributes` names.
    """

    method: Method
    frames: tuple[tuple[CodeType, int], ...]
    """The instructions from the caller's out to the last of the user's callers."""
    arguments: tuple[object, ...]
    """The owner, the others, and then the keywords' values. `learn` stands for any scalar."""
    keywords: tuple[str, ...]
    attributes: tuple[tuple[object, str, object], ...]
    """Objects, and the value that an attribute of each must still have."""
    contents: tuple[tuple[memoryview, bytes], ...]
    calls: tuple[tuple[Call, tuple[_Scalar, ...]], ...]
    swaps: tuple[object, ...]


class _Scalar(NamedTuple):
    """Where a gate finds one scalar of a call, and where it notes a new value."""

    name: str
    position: int
    """Among the arguments; -1 if it is always `value`."""
    value: int | float
    stream: array[float]
    integers: tuple[int, int] | None
    """The least that it takes, and the first that it does not. None for a float."""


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
    load: Load,
    before: int,
    method: Method,
    given: tuple[object, ...],
    keywords: tuple[str, ...] | None,
) -> None:
    """Called by a gate after `method(*given)` has counted down from `before`.

    The last of `given` were passed by these `keywords`. `load` is the one from that time.
    """
    with expected.lock:
        if expected.current[0] is not load:
            return
        cycle, known = expected.lap.calls, load.shortcuts
        calls = [cycle[-n % len(cycle)] for n in range(before, expected.left.value, -1)]
        old, new = known[-before % len(cycle)], shortcut_for(method, given, keywords or (), calls)
        around, count = cycle * 2, len(calls)
        for place, call in enumerate(cycle):  # The lap may hold a loop, unrolled.
            if call is calls[0] and known[place] is old and around[place : place + count] == calls:
                known[place] = new


def _all_from_this_line(calls: Sequence[Call]) -> bool:
    """If not, a signal handler has made calls too."""
    here = current_site()
    lines = [(each.file, each.line) for each in here.chain()]
    own = {call for call in calls if [(s.file, s.line) for s in call.site.chain()] == lines}
    return len(own) == len(calls)


def shortcut_for(
    method: Method,
    given: tuple[object, ...],
    keywords: tuple[str, ...],
    calls: Sequence[Call],
    results: Container[str] = (),
) -> Shortcut | bool | None:
    """For a gate that has just called `method(*given)`, which made these calls.

    False if there can never be one, and None if this lesson was spoilt. The keywords that are
    `results` give arrays, which must be the same objects each time.
    """
    if not _all_from_this_line(calls):
        return None
    positional = len(given) - len(keywords)
    by_keyword = dict(zip(keywords, given[positional:], strict=True))
    conditions = _CONDITIONS[method](*given[:positional], **by_keyword)
    # A proof that lets a call on the script's arrays wait also keeps their layouts as they are.
    if calls and all(call.stock.waits_on is not None for call in calls):
        results = [name for name, value in by_keyword.items() if isinstance(value, np.ndarray)]
    values = [value for name, value in by_keyword.items() if name not in results]
    if not (conditions and all(map(is_immutable, values))):
        return False
    arrays = map(in_host_memory, conditions.arrays)
    dense = [each for each in arrays if each is not None and each.flags.c_contiguous]
    free = {
        name: positional + at
        for at, name in enumerate(keywords)
        if _may_change(name, by_keyword[name], calls)
    }
    watched = ((it, name, getattr(it, name)) for it, name in conditions.attributes)
    return len(dense) == len(conditions.arrays) and Shortcut(
        method,
        _frames(_gates_caller(), calling_frames(user_frame())[-1]),
        tuple(learn if at in free.values() else _weak(each) for at, each in enumerate(given)),
        keywords,
        tuple((_weak(it), name, _weak(value)) for it, name, value in watched),
        tuple((each.data, each.tobytes()) for each in dense),
        tuple((call, tuple(_scalars(call, free))) for call in calls),
        tuple(call.swaps for call in calls if call.swaps),
    )


def is_immutable(value: object) -> bool:
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    return all(map(is_immutable, value)) if type(value) is tuple else isinstance(value, _IMMUTABLE)


def _may_change(keyword: str, value: object, calls: Sequence[Call]) -> bool:
    """Whether the keyword is a scalar that the calls take as it is, and that shapes none."""
    takers = [call for call in calls if keyword in call.scalars]
    if not takers or any(keyword in dict(call.op.scalars) for call in calls):
        return False
    return all(
        type(value) is int if keyword in call.stock.integers else isinstance(value, float)
        for call in takers
    )


def _scalars(call: Call, free: Mapping[str, int]) -> Iterator[_Scalar]:
    for name, value in call.scalars.items():
        held = call.stock.integers.get(name)
        integers = None if held is None else (held.start, held.stop)
        yield _Scalar(name, free.get(name, -1), value, call.streams[name].values, integers)


def _weak(value: object) -> object:
    """A weak reference, if it can have one. A gate takes each for its object."""
    if isinstance(value, ReferenceType):
        return object()  # which nothing equals
    return ref(value) if type(value).__weakrefoffset__ else value


def _gates_caller() -> FrameType:
    """A gate has no frame of its own, so this is the first above those that learn."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") in _LEARNING:
        frame = frame.f_back
    return frame


def _frames(frame: FrameType, last: FrameType) -> tuple[tuple[CodeType, int], ...]:
    outer = _frames(frame.f_back, last) if frame is not last and frame.f_back else ()
    return (frame.f_code, frame.f_lasti), *outer


def ungated(function: object) -> object:
    """The method that a gate stands in for; anything else as it is."""
    kind = type(function)
    is_gate = (kind.__module__, kind.__name__) == ("graphdh", "Gate")
    return function.__wrapped__ if is_gate else function  # type: ignore[attr-defined]
