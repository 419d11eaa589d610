"""Turns a proof into events of `sys.monitoring`, and tells those who rely on it when it ends."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from threading import get_ident
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, Protocol
from weakref import WeakMethod

from graphdh.recording.signals import BEFORE_SCRIPT_CODE
from graphdh.recording.sites import is_users
from graphdh.recording.stores import store_offsets
from graphdh.recording.threads import script_has_other_threads
from graphdh.recording.watching.prover import OWN_FOLDER, Events, Proof, prove

_monitoring: Any = getattr(sys, "monitoring", None)
_KNOWN_BYTECODE = ((3, 12), (3, 13))
_TOOL = 4
_OTHER_TOOLS = (0, 1, 3, 5)
"""All but the profiler. A debugger may read anything. And when a tool turns off a line's event,
Python once skips the event of that line's first instruction too."""
_PROOFS_KEPT = 6
"""For one instruction. Past these, it gets a new one ever more seldom."""
_MOST_PLACES = 2048
_MOST_IDLE_EVENTS = 64
_SECONDS_UNSEEN = 1e-3
"""A debugger that has come and gone may have taken the events with it. That takes longer."""
_MOST_UNCOLLECTED = 100_000


class Listener(Protocol):
    def before_access(self) -> None:
        """The script is about to use held arrays, or may be."""

    def takes_touch(self, frame: FrameType) -> bool:
        """Whether it has dealt with what the frame's instruction does, so that it is no access."""


@dataclass(slots=True)
class _Armed:
    """A code object that gets events. Turning one off is cheap, and only all can be turned on."""

    code: CodeType
    wanted: set[int] = field(default_factory=set)
    """The offsets at which any proof has needed one."""
    silent: set[int] = field(default_factory=set)
    stores: set[int] | None = None
    """Those of its stores, once they are reported."""
    is_stale: bool = True


@dataclass(slots=True)
class _Place:
    code: CodeType
    proofs: list[Proof] = field(default_factory=list)
    misses: int = 0


class Watcher:
    def __init__(self) -> None:
        self.holds = False
        """Whether the script is sure to stay off its arrays until the next `before_access`."""
        self.is_possible = sys.version_info[:2] in _KNOWN_BYTECODE
        self.accesses = 0
        """Counts the touches, and the ends of proofs."""
        self._hearers: dict[int, WeakMethod[Callable[[FrameType], bool]]] = {}
        self._users = 0
        self._has_tool = False
        self._places: dict[int, _Place] = {}
        self._armed: dict[int, _Armed] = {}
        self._events: Mapping[int, Events] = {}
        self._listeners: list[Listener] = []
        self._kept: object = None
        """What the proof rests on. No finaliser of these may run while work waits."""
        self._thresholds: tuple[int, int, int] | None = None
        self._thread, self._idle_events, self._ended = 0, 0, 0.0
        self._in_event = False

    def acquire(self) -> None:
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if not self._users and self._has_tool:
            self.stop()
            self._forget()
            _monitoring.set_events(_TOOL, 0)
            _monitoring.free_tool_id(_TOOL)
            self._has_tool = False

    def watch(self, listener: Listener, defers: bool) -> bool:
        """Have a proof hold, from the script's present call of graphdh on. False if none does.

        If the listener `defers` work, the cycle collector waits too, since it runs finalisers.
        """
        if self.holds and self._thread != get_ident():
            self.stop()
        if not (self.holds or self._begin()):
            return False
        if listener not in self._listeners:
            self._listeners.append(listener)
        if defers and self._thresholds is None:
            self._thresholds = gc.get_threshold()
            gc.set_threshold(0)
        return True

    @property
    def keeps_much_garbage(self) -> bool:
        return self._thresholds is not None and gc.get_count()[0] > _MOST_UNCOLLECTED

    def stop(self) -> None:
        """Code that no proof covers is about to run."""
        if self.holds or self._listeners:  # A signal may come while this runs.
            self.holds, self._idle_events = False, 0
            try:
                self._access()
            finally:
                if self._thresholds:
                    gc.set_threshold(*self._thresholds)
                self._thresholds, self._ended, self._kept = None, perf_counter(), None

    def report_stores(self, hear: Callable[[FrameType], bool], *codes: CodeType) -> None:
        """Call the method before each store that may go into a held array.

        That is in these functions, and in those of the proof that holds. A store falls silent once
        `hear` has said many times in a row that it was no news.
        """
        if not self.holds and not self._may_watch():
            return
        self._hearers[id(hear.__self__)] = WeakMethod(hear)  # type: ignore[attr-defined]
        self._idle_events = 0
        for code in (*codes, *(each.code for each in self._events.values() if self.holds)):
            armed = self._armed.get(id(code)) or self._armed.setdefault(id(code), _Armed(code))
            armed.stores = store_offsets(code) if armed.stores is None else armed.stores
            self._arm(code, armed.stores)

    def _access(self) -> None:
        self.accesses += 1
        if self._listeners:
            listener = self._listeners[-1]
            try:
                listener.before_access()
            finally:
                self._listeners = [each for each in self._listeners if each is not listener]
                if self._listeners:
                    self._access()

    # Beginning

    def _begin(self) -> bool:
        if not self._may_watch() or script_has_other_threads():
            return False
        proof, objects = self._proof_at(_caller_of_graphdh())
        if proof is None or proof.events is None:
            return False
        if perf_counter() - self._ended > _SECONDS_UNSEEN:
            for armed in self._armed.values():
                armed.is_stale = True
        for events in proof.events.values():
            self._arm(events.code, events.offsets)
        self._events, self._kept, self._thread = proof.events, objects, get_ident()
        self.holds = True
        return True

    def _may_watch(self) -> bool:
        """No events come inside another event, as at a debugger's prompt."""
        if not self.is_possible or self._in_event or not self._users:
            return False
        tracer = sys.gettrace()
        if tracer and not str(type(getattr(tracer, "__self__", tracer)).__module__).startswith(
            "coverage"
        ):
            return False
        if sys.getprofile() or any(map(_monitoring.get_tool, _OTHER_TOOLS)):
            return False
        if not self._has_tool:
            with suppress(ValueError):  # It is taken.
                _monitoring.use_tool_id(_TOOL, "graphdh")
                _monitoring.register_callback(_TOOL, _monitoring.events.INSTRUCTION, self._before)
                _monitoring.register_callback(_TOOL, _monitoring.events.RAISE, self._raised)
                _monitoring.set_events(_TOOL, _monitoring.events.RAISE)
                self._has_tool = True
        return self._has_tool

    def _proof_at(self, frame: FrameType) -> tuple[Proof | None, object]:
        key = id(frame.f_code) + frame.f_lasti
        if (place := self._places.get(key)) is None:
            if len(self._places) >= _MOST_PLACES:
                self._forget()
            place = self._places[key] = _Place(frame.f_code)
        for proof in place.proofs:
            if objects := proof.premises.hold_at(frame):
                return proof, objects
        place.misses += 1
        if place.misses > 4 * _PROOFS_KEPT and place.misses & (place.misses - 1):
            return None, None
        place.proofs = [proof := prove(frame), *place.proofs[: _PROOFS_KEPT - 1]]
        objects = proof.premises.hold_at(frame)
        return proof if objects else None, objects

    def _arm(self, code: CodeType, offsets: set[int]) -> None:
        armed = self._armed.get(id(code)) or self._armed.setdefault(id(code), _Armed(code))
        armed.wanted |= offsets
        if armed.is_stale or not armed.silent.isdisjoint(offsets):
            armed.is_stale = False
            armed.silent.clear()
            _monitoring.set_local_events(_TOOL, code, 0)
            _monitoring.set_local_events(_TOOL, code, _monitoring.events.INSTRUCTION)

    def _forget(self) -> None:
        for armed in self._armed.values():
            _monitoring.set_local_events(_TOOL, armed.code, 0)
        self._armed, self._places, self._events, self._hearers = {}, {}, {}, {}

    # Events

    def _before(self, code: CodeType, offset: int) -> object:
        armed = self._armed.get(id(code))
        if armed is None:
            return None
        self._idle_events += offset in armed.wanted and not self.holds
        if offset not in armed.wanted or (self._idle_events > _MOST_IDLE_EVENTS and not self.holds):
            armed.silent.add(offset)
            return _monitoring.DISABLE
        events = self._events.get(id(code)) if self.holds else None
        self._in_event = True
        try:
            if events and offset in events.stops:
                self.stop()
            elif events and offset in events.touches:
                frame = sys._getframe(1)
                if not (len(self._listeners) == 1 and self._listeners[0].takes_touch(frame)):
                    self._access()
            elif self.holds:
                return None
            if armed.stores and offset in armed.stores:
                for hearer in list(self._hearers.values()):
                    if (hear := hearer()) and hear(sys._getframe(1)):
                        self._idle_events = 0
        finally:
            self._in_event = False
        return None

    def _raised(self, code: CodeType, offset: int, error: BaseException) -> None:
        """No handler is proven, and nor is the way out to one."""
        if self.holds and id(code) in self._events:
            self._in_event = True
            try:
                self.stop()
            finally:
                self._in_event = False


def _caller_of_graphdh() -> FrameType:
    """Going outwards to the user's code, the first frame after the last of graphdh's."""
    caller = frame = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        is_own, frame = frame.f_code.co_filename.startswith(OWN_FOLDER), frame.f_back
        caller = frame if is_own else caller
    return caller


WATCHER = Watcher()
BEFORE_SCRIPT_CODE.append(WATCHER.stop)
