"""Finds the fastest strategy by trying them on the run's own steps.

A machine's speed drifts, so only neighbouring measurements are compared: a challenger takes over
once it has beaten the best twice in a row. What is remembered on disk is who won, not by how much.
"""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from contextlib import suppress
from dataclasses import astuple, fields
from functools import cache

from graphdh.exporters.files import write_atomically
from graphdh.options import UsageError
from graphdh.planning.choices import Choices
from graphdh.planning.strategy import Strategy
from graphdh.runtime.cache import readable_folders, writable_folder

_TRIAL_SECONDS = 0.006
_MARGIN = 0.97
_ROUT = 3.0
_USUAL_BANDWIDTH = 2e10
_FIRST_TOUCH_BANDWIDTH = 2e9
_PADDED_CODE_SECONDS = 0.005
"""For printing and loading the kernels with padded strides."""
_FOR_NEW_CHALLENGERS = 0.05
"""The share of the run's time that may be lost to them."""
_FOR_REMATCHES = 0.005
_FAIR_SHARE = 0.7
"""With less of their cores' time, threads wait for each other: another program wants them."""
_EXPECTED_LOSS = 0.3
"""Of a challenger's time."""


class Tuner:
    def __init__(self, name: str, choices: Choices, cells: int, is_lone: bool = False) -> None:
        """A run that `is_lone` sweeps its arrays only once or twice."""
        self._usual_threads = choices.guess().threads if is_lone else 0
        self._name, self._choices = name + ".json", choices
        self.best, self._beaten = self._recall() or (choices.guess(), [])
        self.rate = max(choices.nbytes / cells, 1) / _USUAL_BANDWIDTH
        """The seconds that the best takes for a unit of work."""
        self._around = cache(choices.around)
        self._starved = False
        self._unusable: set[Strategy] = set()
        self._work, self._seconds = 0, 0.0
        self._total = self._lost = self._trial_seconds = 0.0
        self._contest = self._matches()
        self.strategy = next(self._contest)
        """What to run now."""

    @property
    def budget(self) -> int:
        """The work after which to report."""
        return int(1.2 * _TRIAL_SECONDS / self.rate) + 1

    def report(self, work: int, seconds: float, busy: float) -> None:
        """`strategy` did so much, using the cores for `busy` seconds. It may be another then."""
        self._starved = busy < _FAIR_SHARE * seconds * self.strategy.threads
        self._work += work
        self._seconds += seconds
        if self._seconds >= _TRIAL_SECONDS:
            self._total += self._seconds
            if self.strategy == self.best:
                self.rate, self._trial_seconds = self._seconds / self._work, self._seconds
            else:
                self._lost += max(self._seconds - self._work * self.rate, 0)
            rate, self._work, self._seconds = self._seconds / self._work, 0, 0.0
            self.strategy = self._contest.send(rate)

    def pass_over(self, work: int, seconds: float) -> None:
        """`strategy` cannot run now, and another did so much. The next run may try it again."""
        self.rate = seconds / work
        if self.strategy != self.best:
            self._unusable.add(self.strategy)
            self._contest = self._matches()
            self.strategy = next(self._contest)

    def charge(self, seconds: float) -> None:
        """Time went on changing from one strategy to another."""
        self._lost += seconds

    def _matches(self) -> Generator[Strategy, float, None]:
        yield self.best  # The first steps find cold caches.
        while True:
            before = yield self.best
            if challenger := self._challenger():
                won = (yield challenger) < self._margin(challenger) * before
                if won:
                    between = yield self.best
                    won = (yield challenger) < self._margin(challenger) * between
                self._settle(challenger, won)

    def _margin(self, challenger: Strategy) -> float:
        """A lone run finds its rows in the caches of the threads that other plans gave them to.

        Whichever count those use would win a fair match, so only a rout moves it from the usual.
        """
        best, other = self.best.threads, challenger.threads
        if best < other <= self._usual_threads:
            return _ROUT
        return 1 / _ROUT if other < best <= self._usual_threads else _MARGIN

    def _challenger(self) -> Strategy | None:
        around = [each for each in self._around(self.best) if each not in self._unusable]
        new = [each for each in around if each not in self._beaten]
        if self._starved:  # Then no other match says anything.
            new = around = [each for each in around if each.threads < self.best.threads]
        share = _FOR_NEW_CHALLENGERS if new else _FOR_REMATCHES
        waiting = new or [each for each in self._beaten if each in around]
        seconds = self._trial_seconds - 2 * _TRIAL_SECONDS * bool(new)
        spare = share * self._total - self._lost
        return next((each for each in waiting if self._stake(each, seconds) <= spare), None)

    def _stake(self, challenger: Strategy, seconds: float) -> float:
        """The expected seconds lost by trying this strategy, where the best takes `seconds`."""
        slower = 0 if self._starved else max(self.best.threads / challenger.threads - 1, 0)
        copies = challenger.padded and not self.best.padded
        copying = copies * (_PADDED_CODE_SECONDS + self._choices.nbytes / _FIRST_TOUCH_BANDWIDTH)
        return (_EXPECTED_LOSS + slower) * seconds + copying

    def _settle(self, challenger: Strategy, won: bool) -> None:
        news = won or challenger not in self._beaten
        if won:
            self.best, self._beaten = challenger, [self.best]
        else:
            self._beaten = [*(each for each in self._beaten if each != challenger), challenger]
        if news:
            text = json.dumps([astuple(each) for each in (self.best, *self._beaten)])
            with suppress(OSError):
                write_atomically(writable_folder() / self._name, text, durable=False)

    def _recall(self) -> tuple[Strategy, list[Strategy]] | None:
        for folder in readable_folders():
            with suppress(OSError, ValueError, TypeError, OverflowError, RecursionError):
                saved = json.loads((folder / self._name).read_bytes())
                best, *beaten = (
                    Strategy(int(threads), int(depth), int(rows), int(tile), bool(padded))
                    for threads, depth, rows, tile, padded in saved
                )
                if self._choices.allows(best):
                    # More threads may have lost only because the machine was busy then.
                    return best, [each for each in beaten if each.threads <= best.threads]
        return None


def forced() -> Strategy | None:
    """What GRAPHDH_STRATEGY asks for, as in "threads=2,depth=7,rows=1,tile=32,padded=1"."""
    text = os.environ.get("GRAPHDH_STRATEGY")
    if not text:
        return None
    names = [each.name for each in fields(Strategy)]
    given = {name.strip(): n.strip() for name, _, n in (p.partition("=") for p in text.split(","))}
    if not all(name in names and n.isdecimal() and len(n) < 5 for name, n in given.items()):
        wanted = ",".join(f"{name}=N" for name in names)
        raise UsageError(f"GRAPHDH_STRATEGY is {text!r}; give some of {wanted}, below 10000")
    threads, depth, rows, tile, padded = (int(given.get(name, 0)) for name in names)
    return Strategy(max(threads, 1), depth, rows, tile, bool(padded))
