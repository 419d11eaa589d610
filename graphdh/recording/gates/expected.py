"""The calls that a script is expected to make next, so that deferring one is counting down."""

from __future__ import annotations

from collections import Counter
from ctypes import c_int64
from threading import get_ident
from typing import NamedTuple

from graphdh.recording.call import Call, Items
from graphdh.recording.lock import CallLock

_FIRST_LAPS = 64


class Lap:
    """One iteration of a loop, or the rest of a queue. What gates learn of it lasts."""

    __slots__ = ("calls", "completes", "cost", "counts", "is_served", "shortcuts", "times")

    def __init__(self, calls: list[Call], completes: Items | None = None) -> None:
        self.calls = calls
        self.completes = completes
        """The whole queue, if this is the rest of one."""
        self.times: Counter[Call] = Counter()
        earlier = []
        for call in calls:
            earlier.append(self.times[call])
            self.times[call] += 1
        self.counts = [(n, self.times[call]) for n, call in zip(earlier, calls, strict=True)]
        """For each place: how often its call stands before it, and how often in all."""
        self.cost = sum([times * call.cost for call, times in self.times.items()])
        self.shortcuts: list[object] = [None] * len(calls)
        """For each place, what a gate knows of it."""
        self.is_served = False
        """Whether the gates were in place when it was last loaded."""


class Load(NamedTuple):
    """A new one for each loading. gate.hpp reads these fields by position."""

    shortcuts: list[object]
    counts: list[tuple[int, int]]
    calls: int


_NO_LAP = Lap([])


class ExpectedCalls:
    """While it is loaded, the call log and the counts of the calls lag behind it."""

    __slots__ = ("_period", "current", "lap", "left", "loaded", "lock", "taken", "thread")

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
        self.lap = _NO_LAP
        self.current: list[Load | None] = [None]
        """Where the gates find the load."""
        self._period = 0

    def takes(self, call: Call) -> bool:
        """Defer the call, if it is the expected one. gate.hpp does the same."""
        left = self.thread == get_ident() and self.left.value
        if not left or self.lap.calls[-left % self._period] is not call:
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
        lap, (laps, place) = self.lap, divmod(self.loaded - self.left.value, self._period)
        if lap.calls[place] is call:
            earlier, times = lap.counts[place]
            return laps * times + earlier
        return laps * lap.times[call] + lap.calls[:place].count(call)

    @property
    def seconds_taken(self) -> float:
        """The estimate for the calls that this load has counted."""
        return self.loaded and (self.loaded - self.left.value) / self._period * self.lap.cost

    def load(self, lap: Lap, laps: int) -> None:
        """Expect the lap's calls up to so many times."""
        self.lap, self.thread, self._period = lap, get_ident(), len(lap.calls)
        if laps > _FIRST_LAPS:
            # Loads grow, so that a loop soon gets the gates that are being compiled for it.
            laps = min(laps, _FIRST_LAPS + self.taken // self._period)
        self.loaded = self.left.value = laps * self._period
        self.current[0] = tuple.__new__(Load, (lap.shortcuts, lap.counts, self.loaded))

    def unload(self) -> tuple[Lap, int]:
        """The lap, and how many calls were taken from it."""
        taken, self.left.value = self.loaded - self.left.value, 0
        lap, self.lap, self.loaded, self.current[0] = self.lap, _NO_LAP, 0, None
        self.taken += taken
        return lap, taken
