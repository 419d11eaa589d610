"""Lets gates do at once what is known not to wait: run and log a call, or give a brief lease.

    dh.run_kernel(k) ─► gate ─► a shortcut for this instruction applies, and nothing is in the way?
                                 ├─ yes ─► take the lock, call the bound kernel, list the call
                                 └─ no ──► the method, as a lesson

During a *lesson* the recorder lists what it simply did, and anything else ends the lesson. If it
lasts until the method returns, the gate gets a shortcut that does the same.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from threading import get_ident
from typing import NamedTuple
from weakref import ref

from graphdh.arrays import Array
from graphdh.ir.buffer import Side
from graphdh.recording.brief_leases import BriefLeases, Lending
from graphdh.recording.call import Call
from graphdh.recording.call_log import CallLog
from graphdh.recording.execution import Execution
from graphdh.recording.gates.shortcuts import Method, Shortcut, shortcut_for
from graphdh.recording.leases import Leases
from graphdh.recording.lock import CallLock, run_pending_if_free
from graphdh.recording.signals import PENDING

# The places in `Runner.accounts`, which the gates read and write too:
BUDGET = 0
"""The gain that the calls until the next host access may still forgo, by not waiting."""
FULL_BUDGET = 1
"""What an access sets that to."""
BEGUN = 2
"""1 if Python has had a call since the last access."""
IN_STRETCH = 3
"""The calls that gates have run since then."""
CALLS = 4
"""Those that they have run since this was last set to 0."""
SECONDS = 5
"""What the stock kernels have taken in all the calls that they have run."""

_FIRST_LESSON = 32
"""A call must have been made so often."""
_MOST_FOR_AN_INSTRUCTION = 32
_MOST_CALLS = 16
"""Of one method. running.hpp has room for so many."""


class _Surroundings(NamedTuple):
    """What a gate needs of one recorder. running.hpp reads these fields by position."""

    accounts: int
    """The address of `Runner.accounts`."""
    lock: CallLock
    is_held: Callable[[], bool]
    acquire: Callable[[bool], bool]
    release: Callable[[], None]
    waiting_threads: list[int]
    pending_handlers: Sized
    run_handlers: Callable[[], None]
    log: CallLog
    recent: list[Call]
    execution: Execution
    actions: Mapping[Hashable, object]
    brief: BriefLeases
    taken: Sized
    wholes: Sized
    leases: Leases
    held: Sized


class _Entry(NamedTuple):
    """running.hpp reads these fields by position."""

    shortcut: Shortcut
    surroundings: _Surroundings
    gain: float
    passed: tuple[tuple[tuple[str, Callable[[], Array | None]], ...] | None, ...]
    """For each call, the arrays that it is given; None if it is only logged."""
    is_access: bool
    lending: Lending | None
    runner: Runner


class _Done(NamedTuple):
    """One thing that the recorder did in a lesson."""

    runner: Runner
    thread: int
    calls: Sequence[Call]
    passed: Mapping[str, Array]
    is_access: bool = False
    lending: Lending | None = None


ENTRIES: dict[int, list[_Entry]] = {}
"""By the id of a code object plus the offset of the instruction that calls the gate."""
LESSON: list[object] = []
"""Empty, unless a gate has put its method into it and is calling that."""


def fresh_lesson() -> object:
    """To be given to `attend_access`: the method of a lesson in which nothing was done yet."""
    return LESSON[0] if len(LESSON) == 1 else None


class Runner:
    """The shortcuts of one recorder."""

    def __init__(
        self, lock: CallLock, log: CallLog, execution: Execution, brief: BriefLeases, leases: Leases
    ) -> None:
        self.accounts = array("d", [math.inf, math.inf, 0, 0, 0, 0])
        self._lock, self._log = lock, log
        self._surroundings = _Surroundings(
            *(self.accounts.buffer_info()[0], lock, *lock.primitives, PENDING, run_pending_if_free),
            *(log, log.recent, execution, execution.bound, brief, brief.taken, brief.wholes),
            *(leases, leases.open),
        )
        self._next_lesson: dict[Call, int] = {}
        self._instructions: set[int] = set()

    def set_budget(self, gain: float) -> None:
        self.accounts[BUDGET] = self.accounts[FULL_BUDGET] = gain

    def attend(self, call: Call, passed: Mapping[str, Array]) -> None:
        """During a lesson: the call has run at once."""
        if self._is_due(call):
            LESSON.append(_Done(self, get_ident(), (call,), passed))
        else:
            LESSON.clear()

    def attend_access(
        self,
        lesson: object,
        calls: Sequence[Call],
        passed: Mapping[str, Array],
        lending: Lending | None = None,
    ) -> None:
        """All that the method of `lesson` does is one host access: these calls, then a lease."""
        if all(map(self._is_due, calls)):
            LESSON[:] = lesson, _Done(self, get_ident(), calls, passed, True, lending)

    def _is_due(self, call: Call) -> bool:
        return call.count >= self._next_lesson.get(call, _FIRST_LESSON)

    def drop_shortcuts(self) -> None:
        """Each time that a call's is dropped, it takes longer to get another."""
        for instruction in self._instructions:
            if others := [each for each in ENTRIES.pop(instruction, ()) if each.runner is not self]:
                ENTRIES[instruction] = others
        self._instructions.clear()
        LESSON.clear()

    def forget(self) -> None:
        """The same line may mean another call from now on."""
        self.drop_shortcuts()
        self._next_lesson.clear()

    def learn(
        self, done: list[_Done], method: Method, given: tuple[object, ...], keywords: Sequence[str]
    ) -> None:
        calls, last = [call for each in done for call in each.calls], done[-1]
        with self._lock:
            self._next_lesson.update({call: call.count + call.count // 2 for call in calls})
            on_host = all(each.side is Side.HOST for call in calls for each in call.operands)
            if not (on_host and self._log.is_open and len(calls) <= _MOST_CALLS):
                return
            results = last.passed if last.is_access else {}
            shortcut = shortcut_for(method, given, tuple(keywords), calls, results)
            if not isinstance(shortcut, Shortcut):
                return
            passed = tuple(
                None if call.op.external else tuple((f, ref(a)) for f, a in each.passed.items())
                for each in done
                for call in each.calls
            )
            gain = sum(call.gain for call in calls if not call.op.external)
            parts = shortcut, self._surroundings, gain, passed, last.is_access, last.lending, self
            code, offset = shortcut.frames[0]
            others = ENTRIES.get(instruction := id(code) + offset, [])
            ENTRIES[instruction] = [*others[1 - _MOST_FOR_AN_INSTRUCTION :], _Entry(*parts)]
            self._instructions.add(instruction)


def end_lesson(
    done: list[_Done], method: Method, given: tuple[object, ...], keywords: tuple[str, ...] | None
) -> None:
    """Called by a gate after `method(*given)`, the last of which were passed by `keywords`."""
    runner = done[0].runner
    if all(each.runner is runner and each.thread == get_ident() for each in done):
        runner.learn(done, method, given, keywords or ())
