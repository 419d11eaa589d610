"""Where the time of a fast run went, for its summary."""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.recording.call import Call
from graphdh.recording.compiled_gates.running import SECONDS, Runner
from graphdh.recording.execution import Execution
from graphdh.recording.lock import CallLock
from graphdh.recording.solo import Solos
from graphdh.summary.replay import Seconds

_DISPATCH_SECONDS = 1e-6
"""The least that stock's own Python adds to a call."""
_LEAST_TIMED = 0.9
"""Of the calls' estimated work."""


class Timesheet:
    """All that graphdh does for a call happens under the recorder's lock. So its own time is what
    remains of that, once kernels, the compiler and stock's other work are taken off."""

    def __init__(self, lock: CallLock, execution: Execution, runner: Runner, solos: Solos) -> None:
        self._lock, self._execution, self._runner, self._solos = lock, execution, runner, solos
        self._in_calls_before, self._at_once_before = self._totals(lock.seconds)

    def seconds(self) -> Seconds:
        """Since it was made. The caller holds the lock."""
        driver, (in_calls, at_once) = self._solos.driver, self._totals(self._lock.seconds_so_far)
        stock = at_once - self._at_once_before - self._solos.seconds + driver.stock_seconds
        parts = driver.native_seconds, max(stock, 0), driver.allowance.waited
        return Seconds(*parts, max(in_calls - self._in_calls_before - sum(parts), 0))

    def _totals(self, under_lock: float) -> tuple[float, float]:
        by_gates = self._runner.accounts[SECONDS]
        return under_lock - self._lock.lent_seconds + by_gates, self._execution.seconds + by_gates


def seconds_on_stock(calls: Mapping[Call, int]) -> float | None:
    """What so many executions of each would take. None if too few of them were ever timed."""
    timed = {call: seconds for call in calls if (seconds := call.seconds) is not None}
    work = sum(times * call.cost for call, times in calls.items() if not call.swaps)
    if sum(calls[call] * call.cost for call in timed if not call.swaps) < _LEAST_TIMED * work:
        return None
    return sum(calls[call] * (seconds + _DISPATCH_SECONDS) for call, seconds in timed.items())
