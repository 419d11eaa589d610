"""Compiles gate.hpp, and puts gates in place of the methods that allow one."""

from __future__ import annotations

import copyreg
import ctypes
import sys
import sysconfig
from collections.abc import Callable, Iterable
from operator import getitem
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from graphdh.ir.ops import Launch
from graphdh.recording.call import Call
from graphdh.recording.call_log import ROLLED_AT_ONCE
from graphdh.recording.compiled_gates.running import ENTRIES, LESSON, end_lesson
from graphdh.recording.gates.expected import ExpectedCalls
from graphdh.recording.gates.shortcuts import GATED_PLACES, learn, may_be_gated
from graphdh.runtime import libraries

_WORTH_COMPILING = 256
"""Calls that were taken as expected."""
_BETWEEN_TRIES = 0.01


class _Exports(NamedTuple):
    gate_class: type
    follow: Callable[..., None]


class _Gates:
    def __init__(self) -> None:
        self._library: libraries.Library | None = None
        self._exports: _Exports | None = None
        self._following = 0, 0
        """The id of the expected calls that the gates hold, and the thread."""
        self._next_try = 0.0
        self._possible = getattr(sys, "_is_gil_enabled", lambda: True)()

    def serve(self, expected: ExpectedCalls, wait: bool) -> None:
        """Have the gates count down what was just loaded. With `wait`, they are compiled first."""
        if expected.lap.is_served and self._following == (id(expected), expected.thread):
            return
        self.install(expected.lap.times, wait or expected.taken >= _WORTH_COMPILING, wait)
        if not self._exports:
            return
        left, waiting = ctypes.byref(expected.left), expected.lock.waiting
        self._exports.follow(expected, expected.current, waiting, left, expected.thread)
        self._following, expected.lap.is_served = (id(expected), expected.thread), True

    def install(self, calls: Iterable[Call], builds: bool, wait: bool) -> None:
        """Put the gates in place, if they are compiled. With `builds`, that is begun."""
        self._exports = self._exports or self._load(calls, builds, wait)
        if not self._exports:
            return
        for owner, name in GATED_PLACES:
            if may_be_gated(method := vars(owner)[name]):
                setattr(owner, name, self._exports.gate_class(method))

    def _load(self, calls: Iterable[Call], builds: bool, wait: bool) -> _Exports | None:
        if self._library is None and self._possible:
            self._library = _library_for(calls)
        # Looking for the library takes longer than a short queue does.
        if self._library is None or (not wait and monotonic() < self._next_try):
            return None
        self._next_try = monotonic() + _BETWEEN_TRIES
        try:
            if builds:
                libraries.build([self._library], urgent=wait)
                libraries.wait([self._library], float("inf") if wait else 0)
            loaded = self._library.load()
        except libraries.BuildError:
            self._library, self._possible = None, False
            return None
        return _exports_of(loaded) if loaded else None


def _library_for(calls: Iterable[Call]) -> libraries.Library | None:
    """It takes the compiler of one of the loop's kernels, which is known to work here."""
    ops = (call.op for call in calls)
    sources = (op.kernel.host_source for op in ops if isinstance(op, Launch))
    if not (compiler := next((each.compiler for each in sources if each), None)):
        return None
    parts = (Path(__file__).with_name(name) for name in ("shortcut.hpp", "running.hpp", "gate.hpp"))
    text = "".join(part.read_text(encoding="utf-8") for part in parts)
    folders = (sysconfig.get_path(each) for each in ("include", "platinclude"))
    flags = (*(f"-I{each}" for each in folders), f"-DBUILT_FOR={sys.hexversion}")
    return libraries.library(text, (*compiler, *flags))


def _exports_of(loaded: ctypes.CDLL) -> _Exports:
    an_object, prototype = ctypes.py_object, ctypes.PYFUNCTYPE
    follows = prototype(None, an_object, an_object, an_object, ctypes.c_void_p, ctypes.c_ulong)
    make_class = prototype(an_object, an_object)(("graphdh_gate_class", loaded))
    gate_class = make_class((learn, end_lesson, ENTRIES, LESSON, ROLLED_AT_ONCE))
    copyreg.pickle(gate_class, lambda gate: (getitem, ([gate.__wrapped__], 0)))  # as its method
    return _Exports(gate_class, follows(("graphdh_follow", loaded)))


GATES = _Gates()
