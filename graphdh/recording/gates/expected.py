"""The calls that a loop is expected to make next, so that deferring one is counting down."""

from __future__ import annotations

from ctypes import c_int64
from threading import get_ident

from graphdh.recording.call import Call
from graphdh.recording.lock import CallLock

_FIRST_LAPS = 64


class ExpectedCalls:
    """While it is loaded, the call log and the counts of the calls lag behind it."""

    __slots__ = ("_period", "cycle", "left", "loaded", "lock", "shortcuts", "taken", "thread")

    def __init__(self, lock: CallLock) -> None:
        self.lock = lock
        self.loaded = 0
        """How many calls it had to begin with."""
        self.left = c_int64()
        """How many remain. The gates write this too."""
        self.taken = 0
        """Of all the loads before this one."""
        self.thread = 0
        """The one whose calls it takes."""
        self.cycle: list[Call] = []
        self.shortcuts: list[object] = []
        """For each call of the cycle, what a gate knows of it in this load."""
        self._period = 0

    def takes(self, call: Call) -> bool:
        """Defer the call, if it is the expected one. gate.hpp does the same."""
        left = self.thread == get_ident() and self.left.value
        if not left or self.cycle[-left % self._period] is not call:
            return False
        self.left.value = left - 1
        if call.swaps:
            names, first, second = call.swaps
            names[first], names[second] = names[second], names[first]
        return True

    def times_taken(self, call: Call) -> int:
        """In this load."""
        if not self.loaded:
            return 0
        laps, more = divmod(self.loaded - self.left.value, self._period)
        return laps * self.cycle.count(call) + self.cycle[:more].count(call)

    def load(self, cycle: list[Call], laps: int, seconds: float) -> None:
        """Expect up to `laps` iterations of a loop, for at most so many estimated `seconds`."""
        cost, period = sum(call.cost for call in cycle), len(cycle)
        # Loads grow, so that a loop soon gets the gates that are being compiled for it.
        laps = min(laps, int(seconds / cost), _FIRST_LAPS + self.taken // period)
        if laps > 0:
            self.cycle, self.shortcuts, self.thread = cycle, [None] * period, get_ident()
            self._period = period
            self.loaded = self.left.value = laps * period

    def unload(self) -> tuple[list[Call], int]:
        """The cycle, and how many calls were taken from it."""
        taken, self.left.value = self.loaded - self.left.value, 0
        cycle, self.cycle, self.loaded = self.cycle, [], 0
        self.shortcuts.clear()
        self.taken += taken
        return cycle, taken
