"""How often each place is reached, and in which iterations of the loops around it.

A loop of the IR may run a billion times, so only three of its iterations are followed. The first
may begin anywhere in the script's loops, and the second may still feel that. From the third on,
each does the same to the cursor and adds the same to every number that is kept here, so that
change is multiplied by the iterations that are left.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from graphdh.ir.ops import Loop, Node
from graphdh.ir.structure.cursor import Cursor
from graphdh.ir.structure.placing import Place, Places

_FOLLOWED = 3


@dataclass
class Presence:
    """In which iterations of a loop a place is reached. Each says how often a number came up."""

    firsts: Counter[int] = field(default_factory=Counter)
    """For each run of the loop that reached it, the iterations before it did."""
    gaps: Counter[int] = field(default_factory=Counter)
    """From one iteration that reached it to the next."""
    tails: Counter[int] = field(default_factory=Counter)
    """For each run that reached it, the iterations after it last did."""

    @property
    def iterations(self) -> int:
        return self.firsts.total() + self.gaps.total()


class Counts:
    def __init__(self, places: Places) -> None:
        self.visits: Counter[Place] = Counter()
        self.lengths: defaultdict[Place, Counter[int]] = defaultdict(Counter)
        """For each loop, how many of its runs had each number of iterations."""
        self.presence: defaultdict[tuple[Place, Place], Presence] = defaultdict(Presence)
        """By loop and place."""
        counter = _Counter(places)
        counter.follow(places.body, 0)
        counter.finish()
        for (what, *about), times in counter.numbers.items():
            if what == "visits":
                self.visits[about[0]] = times
            elif what == "length":
                self.lengths[about[0]][about[1]] = times
            elif what in ("firsts", "gaps", "tails"):
                getattr(self.presence[about[0], about[1]], what)[about[2]] = times

    def iterations(self, loop: Place) -> int:
        """In all its runs."""
        return sum(length * runs for length, runs in self.lengths[loop].items())


class _Counter(Cursor):
    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self.numbers: dict[tuple[Any, ...], int] = {}
        """The counts, and by its depth each running loop's iteration and where it last reached
        each place."""
        self._before: list[dict[Hashable, int]] = []
        """For each iteration that is being measured, what the numbers that it changed were."""
        self._in_run: dict[int, set[Place]] = {}
        """By depth, the places that the running loop has reached."""

    def follow(self, body: Iterable[Node], index: int) -> int:
        """`index` is the position of the first op. Gives that of the one after the last."""
        for node in body:
            if isinstance(node, Loop):
                index = self._follow_loop(node, index)
            else:
                self.move(index)
                index += 1
        return index

    def _follow_loop(self, loop: Loop, index: int) -> int:
        for _ in range(min(loop.count, _FOLLOWED) - 1):
            self.follow(loop.body, index)
        self._before.append({})
        index = self.follow(loop.body, index)
        before: dict[Any, int] = self._before.pop()
        for key, old in before.items():
            if self._before:
                self._before[-1].setdefault(key, old)
            self.numbers[key] += (self.numbers[key] - old) * max(loop.count - _FOLLOWED, 0)
        return index

    def reached(self, place: Place, depth: int) -> None:
        self._add("visits", place)
        for at, reached in self._in_run.items():
            if at >= depth:
                break
            loop, now = self.stack[at].place, self.numbers["iteration", at]
            if place not in reached:
                reached.add(place)
                self._add("firsts", loop, place, now)
            elif gap := now - self.numbers["last", at, place]:
                self._add("gaps", loop, place, gap)
            self._set(("last", at, place), now)

    def entered(self) -> None:
        if self.stack[-1].place.counts:
            self._in_run[len(self.stack) - 1] = set()
            self._set(("iteration", len(self.stack) - 1), 0)

    def went_round(self, depth: int) -> None:
        self._add("iteration", depth)

    def leaving(self) -> None:
        loop, at = self.stack[-1].place, len(self.stack) - 1
        if loop.counts:
            now = self.numbers["iteration", at]
            self._add("length", loop, now + 1)
            for place in self._in_run.pop(at):
                self._add("tails", loop, place, now - self.numbers["last", at, place])

    def _add(self, *key: Hashable) -> None:
        self._set(key, self.numbers.get(key, 0) + 1)

    def _set(self, key: tuple[Hashable, ...], value: int) -> None:
        if self._before:
            self._before[-1].setdefault(key, self.numbers.get(key, 0))
        self.numbers[key] = value
