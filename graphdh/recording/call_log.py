"""The calls so far, rolled into loops. The last of them may still be waiting to run.

    │◄──────────── have run ────────────►│◄── waiting ──►│
      fill  ( exchange kernel swap ) × 500  (  ...  ) × 80  + those that `expected` has counted

The queue of deferred work is thus the log's own end, and is already rolled when it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from threading import get_ident
from typing import cast
from weakref import ref

from graphdh.ir.ops import Launch, Op
from graphdh.ir.rolling import Roller
from graphdh.recording.call import Call, Items, LoopRun, Symbol
from graphdh.recording.gaps import note_unrecorded_calls
from graphdh.recording.gates.expected import ExpectedCalls
from graphdh.recording.lock import CallLock
from graphdh.recording.sites import current_site

ROLLED_AT_ONCE = 509
"""A gate leaves the call that makes so many to Python, which may time it. A prime, so that each
call of a loop gets its turn."""


class CallLog:
    """Its callers hold the recorder's lock."""

    def __init__(self, lock: CallLock) -> None:
        self.is_open = True
        self.expected = ExpectedCalls(lock)
        self.waiting = 0.0
        """The estimated seconds of the calls that have not run."""
        self.on_external: Callable[[Op], None] | None = None
        """Hears of each view and host access."""
        self._roller: Roller[Symbol] = Roller()
        self.recent: list[Call] = []
        """The latest calls that have run. They are rolled in bulk, and gates add to them too."""
        self._executed = 0
        """How many of the roller's symbols have run, if any is waiting."""
        self._height = 0
        """That of the roller then."""
        self._outer: list[tuple[int, Roller[Symbol]]] = []
        """The thread and the roller around each time loop that is running."""
        self._loop_runs: dict[Hashable, list[LoopRun]] = {}

    def _rolled(self) -> Roller[Symbol]:
        if self.recent:
            self._roller.extend(cast("list[Symbol]", self.recent))
            self.recent.clear()
        return self._roller

    def __len__(self) -> int:
        """The calls since the innermost time loop began, or else all."""
        return len(self._rolled())

    @property
    def in_loop(self) -> int:
        """How many of the calls that were rolled last are those of one loop."""
        return self._roller.in_open_loop

    def since(self, length: int) -> Items:
        """The calls made since it had this length."""
        return self._rolled().last(max(len(self._rolled()) - length, 0))

    def items(self) -> Items:
        rollers = [*(roller for _, roller in self._outer), self._rolled()]
        return tuple(item for roller in rollers for item in roller.items())

    @property
    def is_in_loop_run(self) -> bool:
        return bool(self._outer)

    def clear(self) -> None:
        """Nothing may be waiting, and no time loop running."""
        self._roller, self._loop_runs = Roller(), {}
        self.recent.clear()

    def close(self) -> None:
        """From now on, calls are only counted."""
        self.is_open = False
        self.stop_expecting()

    # Calls that have run. Nothing may be waiting.

    def append(self, call: Call) -> None:
        if self.on_external and call.op.external:
            self.on_external(call.op)
        if not self.is_open:
            note_unrecorded_calls(isinstance(call.op, Launch))
        else:
            self.recent.append(call)
            if len(self.recent) >= ROLLED_AT_ONCE:
                self._rolled()
        call.count += 1

    def append_loop(self, body: tuple[Call, ...], count: int, steps: int | None) -> None:
        if body:
            self._rolled().repeat(body, count, steps)
        for call in body:
            call.count += count

    def begin_loop_run(self) -> bool:
        """False if another thread's time loop is running, which then gets the calls."""
        if not self.is_open or (self._outer and self._outer[-1][0] != get_ident()):
            return False
        self._outer.append((get_ident(), self._rolled()))
        self._roller = Roller()
        return True

    def end_loop_run(self, loop: object, steps: int, keep_empty: bool) -> None:
        items, self._roller = self._rolled().items(), self._outer.pop()[1]
        if items or keep_empty:
            # A library may make a new loop for each run. Such runs must be one symbol to roll.
            site = current_site()
            alike = self._loop_runs.setdefault((site.place, items, steps), [])
            run = next((each for each in alike if id(each.loop()) in (id(loop), id(None))), None)
            if run is None:
                alike.append(run := LoopRun(items, steps, site, ref(loop)))
            run.loop = ref(loop)
            self._rolled().append(run)

    # Calls that wait

    def is_full(self, limit: float, unrolled: float) -> bool:
        """Whether it has so many estimated seconds, or so many calls and loops side by side.

        A queue may grow to an even number of whole iterations. It is then one clean loop, and the
        next one mostly has the same buffers and the same plan.
        """
        if self._roller.height - self._height > unrolled:
            return True
        if not limit <= self.waiting < 2 * limit:
            return self.waiting >= limit
        if cycle := self._roller.expected[0]:
            return (len(self._roller) - self._executed) // len(cycle) % 2 == 0
        return not self._roller.mid_iteration

    def enqueue(self, call: Call) -> None:
        """A swap acts at once, since it moves no value and later calls look names up."""
        if not self.waiting:
            self._executed, self._height = len(self._rolled()), self._roller.height
        self._roller.append(call)
        call.count += 1
        self.waiting += call.cost
        if call.swaps:
            names, first, second = call.swaps
            names[first], names[second] = names[second], names[first]

    @property
    def next_iteration(self) -> tuple[list[Call], int]:
        """The calls of a loop's next iteration, and how often they may follow.

        There are none unless a whole iteration is waiting, which shows that they may wait again.
        """
        cycle, laps = self._roller.expected
        waits = len(cycle) <= len(self._roller) - self._executed
        return cast("list[Call]", cycle if waits else []), laps

    def stop_expecting(self) -> Items | None:
        """Take in the calls that `expected` has only counted.

        Gives the whole queue, if those were the rest of a known one.
        """
        if not self.expected.loaded:
            return None
        lap, taken = self.expected.unload()
        laps, more = divmod(taken, len(lap.calls))
        for call, times in lap.times.items():
            call.count += laps * times
        self.waiting += laps * lap.cost
        for call in lap.calls[:more]:
            call.count += 1
            self.waiting += call.cost
        if lap.completes:
            self._roller.extend(cast("list[Symbol]", lap.calls if laps else lap.calls[:more]))
        elif taken:
            self._roller.advance(taken)
        return lap.completes if laps else None

    def dequeue(self) -> Items:
        """The waiting calls, which the caller must now run."""
        known = self.stop_expecting()
        waiting, self.waiting = self.waiting, 0.0
        return known or (self.since(self._executed) if waiting else ())
