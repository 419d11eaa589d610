"""Under `fast`: which calls may wait, and an account of those that may not.

Waiting pays only where the calls between two host accesses, a *stretch*, would gain more as native
code than a flush costs. A stretch is known by its first call. Once it has been too brief a few
times in a row, its calls run at once, until it outgrows that.

Calls that come in no repeating order make no loop, and so run at once too, until a loop shows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVarTuple

from graphdh.ir.program import Fallback
from graphdh.recording.call import Call
from graphdh.recording.call_log import CallLog
from graphdh.recording.compiled_gates.running import (
    BEGUN,
    BUDGET,
    CALLS,
    FULL_BUDGET,
    IN_STRETCH,
    LESSON,
    Runner,
)
from graphdh.recording.sites import current_site
from graphdh.runtime.driver import Driver
from graphdh.summary.replay import Interruption

Parts = TypeVarTuple("Parts")

FLUSH_SECONDS = 7e-5
"""What deferring and flushing a known queue costs, over running its calls at once."""
_PATIENCE = 3
"""After a stretch has been too brief so often in a row, its calls run at once."""
_IN_A_LOOP = 3
"""A call that cannot be deferred is worth a fallback once it has been made this often."""
_ACCESSES_IN_A_LOOP = 24
_FEW_CALLS = 100
_STEADY = 96
"""So many calls of one loop end a disorder."""
_FREQUENT_ACCESS = (
    "this line may use an array or a clock every few calls, so the calls in between run at once: "
    "do that only every twenty steps or more"
)
_DISORDER = (
    "the calls around this line come in no repeating order, so they run at once: make the same "
    "calls in each step, and let a scalar switch a kernel's term on and off"
)


@dataclass(slots=True)
class _Tally:
    """What one cause has cost. It is counted here, because a cause is slow to hash."""

    cause: Fallback
    calls: int = 0
    accesses: int = 0
    stretch: int = 1
    """The most calls between two accesses."""
    reported: bool = False


class Admission:
    def __init__(self, log: CallLog, driver: Driver, runner: Runner) -> None:
        self._log, self._driver, self._runner = log, driver, runner
        self.disorder: _Tally | None = None
        """While it lasts, no call waits."""
        self._first: Call | None = None
        """Of the present stretch."""
        self._brief: dict[Call | None, int] = {}
        """By its first call, how often in a row a stretch was."""
        self._is_brief = False
        """Whether the present stretch is expected to be."""
        self._accounts = runner.accounts
        self._last_access: _Tally | None = None
        self._in_between = 0
        """The calls of the present stretch that were too few to be replayed."""
        self._accesses: dict[Call | None, _Tally] = {}
        """By the first call of the stretch that the access ends."""
        self._is_native = False
        """Whether it has a kernel that runs natively although it does not wait."""
        self._queued = 0
        """The calls of the present stretch that have waited."""
        self._cuts: dict[Call | None, _Tally] = {}
        """As `_accesses`, for those that end a short native run. They are no fallback."""
        self._tallies: dict[Hashable, _Tally] = {}
        self._beside: dict[Call, _Tally] = {}

    def admits(self, call: Call) -> bool:
        """Whether a call on arrays that the script cannot use may wait."""
        if call.stock.refusal:
            self.refuse(call, call, Fallback, call.stock.refusal, call.site)
            return False
        if not (call.count or call.may_wait):
            return False
        accounts = self._accounts
        if self.disorder:
            if self._log.in_loop < _STEADY:
                self.disorder.calls += 1
                return False
            self._take_in_gates()
            self.begin_anew()
        if not accounts[BEGUN]:
            accounts[BEGUN], self._first = 1, call
            self._is_brief = self._brief.get(call, 0) >= _PATIENCE or accounts[IN_STRETCH] > 0
        if self._is_brief:
            if (gain := call.gain) < accounts[BUDGET]:
                accounts[BUDGET] -= gain
                self._in_between += 1
                self._is_native = self._is_native or (call.is_heavy and call.may_run_alone)
                return False
            self._is_brief, self._brief[self._first], self._in_between = False, 0, 0
        if accounts[IN_STRETCH]:  # Those calls should have waited too.
            accounts[IN_STRETCH] = 0
            self._runner.drop_shortcuts()
        return True

    def begin_anew(self) -> None:
        """After calls that ran at once for another reason than a brief stretch."""
        self.disorder = None
        self._runner.set_budget(FLUSH_SECONDS)
        self._runner.drop_shortcuts()
        self._accounts[BEGUN] = self._accounts[IN_STRETCH] = self._accounts[CALLS] = 0

    def _end_stretch(self) -> None:
        accounts = self._accounts
        accounts[BEGUN] = accounts[IN_STRETCH] = self._in_between = self._queued = 0
        accounts[BUDGET], self._first, self._is_native = accounts[FULL_BUDGET], None, False

    def _take_in_gates(self) -> None:
        """Charge the calls that they have run to what last made calls run at once."""
        if tally := self.disorder or self._last_access:
            calls = int(self._accounts[CALLS])
            tally.accesses += calls // tally.stretch
            tally.calls += calls
        self._accounts[CALLS] = 0

    def note_queue(self, calls: int, is_brief: bool) -> None:
        """A queue of so many calls is about to run."""
        self._in_between = self._in_between + calls if is_brief else 0
        self._queued += calls
        if self._accounts[BEGUN]:
            self._brief[self._first] = self._brief.get(self._first, 0) + 1 if is_brief else 0

    def note_disorder(self, calls: int, rarest: Call) -> None:
        """A queue of so many calls made no loop. The `rarest` is likely to be in a branch."""
        key = _DISORDER, rarest.containers
        self._take_in_gates()
        self._runner.set_budget(math.inf)
        self.disorder = self._tally(key, Fallback, _DISORDER, rarest.site)
        self.disorder.calls += calls
        self._report(self.disorder)

    def note_host_access(self) -> None:
        if self._is_native:
            self._queued, self._in_between = self._queued + self._in_between, 0
        if self._in_between:
            self._charge(self._accesses, self._in_between, ran_at_once=True)
        elif 0 < self._queued <= _FEW_CALLS:
            self._charge(self._cuts, self._queued, ran_at_once=self._is_native)
        self._end_stretch()

    def _charge(self, known: dict[Call | None, _Tally], calls: int, ran_at_once: bool) -> None:
        """The script's present line has ended a stretch of so many calls."""
        if (tally := known.get(self._first)) is None:
            cause = Fallback(_FREQUENT_ACCESS, site := current_site())
            tally = self._tally(site, lambda: cause) if known is self._accesses else _Tally(cause)
            known[self._first] = tally
        tally.calls += calls
        tally.accesses += 1
        tally.stretch = max(tally.stretch, calls)
        if ran_at_once and tally.accesses > _PATIENCE and tally is not self._last_access:
            self._take_in_gates()
            self._last_access = tally

    @property
    def interruption(self) -> Interruption | None:
        cuts = (each for each in self._cuts.values() if each.accesses >= _ACCESSES_IN_A_LOOP)
        worst = max(cuts, key=lambda each: each.calls, default=None)
        site = worst and worst.cause.site
        return Interruption(site, worst.accesses, worst.calls) if worst and site else None

    def refuse(
        self, call: Call, key: Hashable, cause: Callable[[*Parts], Fallback], *parts: *Parts
    ) -> None:
        """Note a call that runs at once. It ends a stretch, as a host access does.

        `cause(*parts)` says why, and is asked once for each `key`.
        """
        tally = self._tallies.get(key) or self._tally(key, cause, *parts)
        tally.calls += 1 + self._in_between
        self._end_stretch()
        LESSON.clear()
        if not tally.reported and call.count >= _IN_A_LOOP:
            self._report(tally)

    def note_beside(self, call: Call, reason: str) -> None:
        """Note a call that runs at once and leaves the queue alone."""
        tally = self._beside.get(call)
        if tally is None:
            tally = self._beside[call] = _Tally(Fallback(reason, call.site))
        tally.calls += 1

    def settle(self, reports_beside: bool) -> None:
        """Hand the account so far to the driver's fallbacks."""
        fallbacks = self._driver.fallbacks
        self._take_in_gates()
        for tally in self._accesses.values():
            if tally.accesses >= _ACCESSES_IN_A_LOOP:
                fallbacks.report(tally.cause, strict=False)
        for call, tally in self._beside.items():
            if reports_beside and call.count > _IN_A_LOOP:
                fallbacks.report(tally.cause, strict=False)
        for tally in (*self._tallies.values(), *self._beside.values()):
            fallbacks.charge(tally.cause, tally.calls)
            tally.calls = 0

    def _tally(self, key: Hashable, cause: Callable[[*Parts], Fallback], *parts: *Parts) -> _Tally:
        return self._tallies.get(key) or self._tallies.setdefault(key, _Tally(cause(*parts)))

    def _report(self, tally: _Tally) -> None:
        tally.reported = True
        self._driver.fall_back(tally.cause, 0)
