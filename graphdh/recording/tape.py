"""The calls that a loop is expected to make next, so that deferring one is following a link."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from sys import _getframe
from typing import Any, NoReturn, TypeAlias

from graphdh.ir.rolling import Roller
from graphdh.recording.call import Call, Symbol

_Link: TypeAlias = tuple[Call, Any, int]
"""A call, the link after it, and how many calls are left from this one on."""

_LONGEST = 8192


def _never(*_: object) -> NoReturn:
    raise AssertionError("the end of the tape is no call")


_END: _Link = Call(frozenset(), (), _never, _never), None, 0


class Tape:
    """While it is loaded, the roller lags behind it until `rewind`."""

    __slots__ = ("_chain", "_cost", "_next", "loaded")

    def __init__(self) -> None:
        self.loaded = 0
        """How many calls it had to begin with."""
        self._next = _END
        self._cost = 0.0
        self._chain = lru_cache(maxsize=16)(lambda cycle: [_END])
        """For a loop body, the first link of 0, 1, 2, ... iterations."""

    def takes(self, subject: object, given: Mapping[str, Any] | None) -> bool:
        """Defer the expected call, if the caller's caller is making it.

        This is all that a deferred call costs, so each word of it shows in a benchmark. It calls
        nothing after its first line, so neither Ctrl-C nor a thread can find it half done.
        """
        frame = _getframe(2)
        call, rest, _ = self._next
        if (
            call.lasti == frame.f_lasti
            and call.code is frame.f_code
            and call.subject == subject
            and call.given == given
        ):
            self._next = rest
            call.count += 1
            if call.swaps:
                shelf, first, second = call.swaps
                shelf[first], shelf[second] = shelf[second], shelf[first]
            return True
        return False

    def takes_call(self, call: Call) -> bool:
        """Defer a call that is known already, if it is the expected one."""
        expected, rest, _ = self._next
        if expected is not call or call.swaps:
            return False
        self._next = rest
        call.count += 1
        return True

    def load(self, cycle: list[Call], seconds: float) -> None:
        """Expect iterations of the roller's open loop, for that many estimated `seconds`."""
        cost, chain = sum(call.cost for call in cycle), self._chain(tuple(cycle))
        # The chain grows as the loop goes on, so that a short loop does not pay for a long one.
        laps = max(0, min(int(seconds / cost), _LONGEST // len(cycle), 2 * len(chain)))
        while len(chain) <= laps:
            link = chain[-1]
            for call in reversed(cycle):
                link = call, link, link[2] + 1
            chain.append(link)
        self._next, self.loaded, self._cost = chain[laps], chain[laps][2], cost / len(cycle)

    def rewind(self, roller: Roller[Symbol]) -> float:
        """Give the calls taken to the roller, and unload. Returns their estimated cost."""
        taken, self._next, self.loaded = self.loaded - self._next[2], _END, 0
        if taken:
            roller.advance(taken)
        return taken * self._cost
