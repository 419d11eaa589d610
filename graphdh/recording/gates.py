"""Compiled entry points for the calls of a plain Python loop.

On a small grid, recognising a call in Python takes longer than running it natively. A gate
(gate.hpp) stands in for a method. It lets the method handle a call, and if all that came of it was
that the tape moved on, it keeps a shortcut: when the same instruction passes the same arguments at
the same place on the tape, the gate moves the tape itself. Without a compiler there are no gates,
and only the speed differs.
"""

from __future__ import annotations

import copyreg
import ctypes
import sys
import sysconfig
from collections.abc import Callable, Sequence
from operator import getitem
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np

from graphdh.ir.ops import Launch
from graphdh.recording.sites import current_site, user_frame
from graphdh.recording.storage import memory_of
from graphdh.recording.tape import Tape

F = TypeVar("F", bound=Callable[..., None])

_WORTH_COMPILING = 256
"""Calls that a tape has taken."""
_IMMUTABLE = (float, int, str, np.number, np.bool_, type(None))


class Conditions(NamedTuple):
    """What else a method's calls depend on."""

    attributes: Sequence[tuple[object, str]] = ()
    arrays: Sequence[Any] = ()
    """Those whose contents matter."""


Guard: TypeAlias = Callable[[Any], Conditions | None]
"""Gets the method's object. None if the method must run each time."""

_PLACES: set[tuple[type, str]] = set()
_GUARDS: WeakKeyDictionary[Callable[..., None], Guard] = WeakKeyDictionary()


class Shortcut(NamedTuple):
    function: Callable[..., None]
    frames: tuple[tuple[CodeType, int], ...]
    """The instructions from the caller's out to the user's."""
    owner: Callable[[], object]
    arguments: tuple[object, ...]
    """Those after the owner, and then the keywords' values."""
    keywords: tuple[str, ...]
    attributes: tuple[tuple[object, str, object], ...]
    """Objects, None for the owner, and the value that an attribute of each must still have."""
    contents: tuple[tuple[memoryview, bytes], ...]
    calls: int
    swaps: tuple[object, ...]


def allow_gate(owner: type, name: str, method: F, guard: Guard | None = None) -> F:
    """Declare that what the method submits depends only on its arguments, and on `guard`."""
    _PLACES.add((owner, name))
    _GUARDS[method] = guard or (lambda _: Conditions())
    return method


def may_be_gated(method: Any) -> bool:
    return method in _GUARDS


def ungated(function: Any) -> Any:
    return function.__wrapped__ if type(function) is _GATES.kind else function


def follow(tape: Tape, wait: bool) -> None:
    """Have the gates serve a tape that was just loaded. With `wait`, they are compiled first."""
    if _GATES.kind or _GATES.load(tape, wait):
        for owner, name in _PLACES:
            if may_be_gated(method := vars(owner)[name]):
                setattr(owner, name, _GATES.kind(method))
        _GATES.follow(tape, tape.shortcuts, tape.lock.waiting, ctypes.byref(tape.left), tape.thread)


def _learn(
    tape: Tape,
    load: list[object],
    before: int,
    function: Any,
    given: tuple[Any, ...],
    names: tuple[str, ...] | None,
) -> None:
    """`function(*given)`, the last of them by these names, took the tape on from `before`."""
    with tape.lock:
        cycle, shortcuts, left = tape.cycle, tape.shortcuts, tape.left.value
        if not left or shortcuts is not load:  # It has run out, or a thread or handler unloaded it.
            return
        calls = [cycle[-n % len(cycle)] for n in range(before, left, -1)]
        site = current_site()
        from_here = {
            c for c in calls if c.site and (c.site.file, c.site.line) == (site.file, site.line)
        }
        if len(from_here) < len(calls):  # A signal handler has made calls too.
            return
        (owner, *arguments), keywords = given, names or ()
        conditions = _GUARDS[function](owner)
        shortcut: Shortcut | bool = False
        values = given[len(given) - len(keywords) :]
        if conditions and all(isinstance(value, _IMMUTABLE) for value in values):
            watched = (
                *conditions.attributes,
                *((call, "scalars") for call in calls if call.scalars),
            )
            arrays = list(map(memory_of, conditions.arrays))
            dense = all(isinstance(each, np.ndarray) and each.flags.c_contiguous for each in arrays)
            shortcut = dense and Shortcut(
                function,
                _frames(sys._getframe(1), user_frame()),
                ref(owner),
                tuple(arguments),
                keywords,
                tuple(
                    (None if it is owner else it, name, getattr(it, name)) for it, name in watched
                ),
                tuple((each.data, each.tobytes()) for each in arrays),
                len(calls),
                tuple(call.swaps for call in calls if call.swaps),
            )
        shortcuts[-before % len(cycle)] = shortcut


def _frames(frame: FrameType, last: FrameType) -> tuple[tuple[CodeType, int], ...]:
    outer = _frames(frame.f_back, last) if frame is not last and frame.f_back else ()
    return (frame.f_code, frame.f_lasti), *outer


class _Gates:
    """The compiled library."""

    kind: Any = None
    follow: Any = None
    _library: Any = None
    _possible = getattr(sys, "_is_gil_enabled", lambda: True)()

    def load(self, tape: Tape, wait: bool) -> bool:
        from graphdh.runtime import libraries  # slow to import

        if self._library is None and self._possible:
            ops = (call.op for call in tape.cycle)
            sources = (op.kernel.host_source for op in ops if isinstance(op, Launch))
            if compiler := next((each.compiler for each in sources if each), None):
                text = Path(__file__).with_name("gate.hpp").read_text(encoding="utf-8")
                folders = (sysconfig.get_path(each) for each in ("include", "platinclude"))
                flags = (*(f"-I{each}" for each in folders), f"-DBUILT_FOR={sys.hexversion}")
                self._library = libraries.library(text, (*compiler, *flags))
        if self._library is None:
            return False
        try:
            if wait or tape.taken >= _WORTH_COMPILING:
                libraries.build([self._library], urgent=wait)
                libraries.wait([self._library], float("inf") if wait else 0)
            loaded = self._library.load()
        except libraries.BuildError:
            self._library, self._possible = None, False
            return False
        if loaded and not self.kind:
            any_object, prototype = ctypes.py_object, ctypes.PYFUNCTYPE
            follows = prototype(None, *[any_object] * 3, ctypes.c_void_p, ctypes.c_ulong)
            self.follow = follows(("graphdh_follow", loaded))
            self.kind = prototype(any_object, any_object)(("graphdh_gate_class", loaded))(_learn)
            copyreg.pickle(self.kind, lambda gate: (getitem, ([gate.__wrapped__], 0)))
        return bool(loaded)


_GATES = _Gates()
