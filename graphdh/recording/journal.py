"""The calls so far, rolled. The last of them may still be waiting to run."""

from __future__ import annotations

from collections.abc import Hashable
from threading import get_ident
from typing import Any, cast
from weakref import ref

from graphdh.ir.rolling import Roller
from graphdh.recording.call import Call, Group, Items, Symbol
from graphdh.recording.lock import CallLock
from graphdh.recording.sites import current_site
from graphdh.recording.tape import Tape


class Journal:
    """Its callers hold the recorder's lock."""

    def __init__(self, lock: CallLock) -> None:
        self.is_open = True
        self.tape = Tape(lock)
        self.waiting = 0.0
        """The estimated seconds of the calls that have not run."""
        self._roller: Roller[Symbol] = Roller()
        self._executed = 0
        """How many of the roller's symbols have run, if any is waiting."""
        self._outer: list[tuple[int, Roller[Symbol]]] = []
        """The thread and the roller around each time loop that is running."""
        self._groups: dict[Hashable, list[Group]] = {}

    def __len__(self) -> int:
        """The calls since the innermost time loop began, or else all."""
        return len(self._roller)

    def since(self, length: int) -> Items:
        """The calls made since it had this length."""
        return self._roller.last(max(len(self._roller) - length, 0))

    def items(self) -> Items:
        rollers = [*(roller for _, roller in self._outer), self._roller]
        return tuple(item for roller in rollers for item in roller.items())

    # Calls that have run. Nothing may be waiting.

    def append(self, call: Call) -> None:
        if self.is_open and not self._roller.follows(call):
            self._roller.append(call)
        call.count += 1

    def append_loop(self, body: tuple[Call, ...], count: int, steps: int | None) -> None:
        self._roller.repeat(body, count, steps)
        for call in body:
            call.count += count

    def begin_group(self) -> bool:
        """False if another thread's time loop is running, which then gets the calls."""
        if not self.is_open or (self._outer and self._outer[-1][0] != get_ident()):
            return False
        self._outer.append((get_ident(), self._roller))
        self._roller = Roller()
        return True

    def end_group(self, loop: Any, steps: int, keep_empty: bool) -> None:
        items, self._roller = self._roller.items(), self._outer.pop()[1]
        if items or keep_empty:
            # lbmpy makes a new loop for each run. Such runs must be equal in order to roll.
            alike = self._groups.setdefault((site := current_site(), items, steps), [])
            group = next((each for each in alike if each.timeloop() in (loop, None)), None)
            if group is None:
                alike.append(group := Group(items, steps, site, ref(loop)))
            group.timeloop = ref(loop)
            self._roller.append(group)

    # Calls that wait

    def is_full(self, limit: float) -> bool:
        """A queue may grow to an even number of whole iterations.

        It is then one clean loop, and the next one mostly has the same buffers and the same plan.
        """
        if not limit <= self.waiting < 2 * limit:
            return self.waiting >= limit
        if cycle := self._roller.expected[0]:
            return (len(self._roller) - self._executed) // len(cycle) % 2 == 0
        return not self._roller.mid_iteration

    def enqueue(self, call: Call) -> None:
        if not self.waiting:
            self._executed = len(self._roller)
        self._roller.append(call)
        call.count += 1
        self.waiting += call.cost
        if call.swaps:
            shelf, first, second = call.swaps
            shelf[first], shelf[second] = shelf[second], shelf[first]

    @property
    def cycle(self) -> tuple[list[Call], int]:
        """The calls of a loop's next iteration, and how often they may follow.

        There are none unless a whole iteration is waiting, which shows that they may wait again.
        """
        cycle, laps = self._roller.expected
        waits = len(cycle) <= len(self._roller) - self._executed
        return cast("list[Call]", cycle if waits else []), laps

    def rewind(self) -> None:
        """Catch up with the tape."""
        if self.tape.loaded:
            self.waiting += self.tape.rewind(self._roller)

    def dequeue(self) -> tuple[Items, float]:
        """The waiting calls, which the caller must now run, and their estimated seconds."""
        self.rewind()
        estimate, self.waiting = self.waiting, 0.0
        return self._roller.last(len(self._roller) - self._executed) if estimate else (), estimate
