"""Under `fast`: running the calls that have waited, in the cheapest way that serves.

    queue ─┬─ has run natively on these arrays ──► run that again          known_queue.py
           ├─ too many different calls ──────────► each piece, in this way
           ├─ a plan would pay ──────────────────► lower it for the driver   fragment.py
           └─ otherwise ─────────────────────────► call the stock kernels    execution.py

Whether a plan pays is not known beforehand, since the queue may never come again. So it runs on
stock kernels until that has forgone about as much as handing it to the driver costs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from time import perf_counter
from weakref import ref

from graphdh.arrays import Array, may_share_memory
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.ops import Launch
from graphdh.ir.renaming import inverse
from graphdh.ir.rolling import Repeat, unroll
from graphdh.options import Options
from graphdh.planning.pieces import PIECE
from graphdh.recording.admission import FLUSH_SECONDS, Admission
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, Items, Symbol
from graphdh.recording.call_log import CallLog
from graphdh.recording.captured_body import foreign_arrays
from graphdh.recording.compiled_gates.installation import GATES
from graphdh.recording.compiled_gates.running import Runner
from graphdh.recording.execution import Execution
from graphdh.recording.foreign import IndexList
from graphdh.recording.fragment import as_program
from graphdh.recording.gates.expected import Lap
from graphdh.recording.known_queue import Foreign, KnownQueue
from graphdh.recording.lowering import executions
from graphdh.recording.solo import Solos
from graphdh.recording.timesheet import Timesheet, seconds_on_stock
from graphdh.runtime.driver import Driver
from graphdh.summary.replay import Replay

_QUEUED_SECONDS = 0.8
_MOST_UNROLLED = 256
"""A queue that holds so many calls outside loops is full."""
_HANDING_OVER_SECONDS = 1e-3
_MOST_FAILURES = 4
"""Each time that the driver does not run a queue natively, it gets it half as often."""
_A_LOOP_OF_CALLS = 24
_A_LOOP_OF_SECONDS = 1e-3
"""A new queue of so many calls or so much work gets a plan at once, if there is time to spare."""
_LONGEST_LAP = 1024
_KEPT = 256
"""Queues, and laps."""
_WORTH_A_SAMPLE = 1000
_FIRST_LOOP_WORTH_A_SAMPLE = 8
"""Executions of any call, and those of a heavy one in its first loop."""


class Deferral:
    """The queue of one recorder, and the driver that runs it."""

    def __init__(
        self, options: Options, buffers: Buffers, log: CallLog, execution: Execution, runner: Runner
    ) -> None:
        self.driver = Driver(options)
        self.admission = Admission(log, self.driver, runner)
        self._buffers, self._log, self._execution = buffers, log, execution
        self._solos = Solos(self.driver, buffers)
        self._timesheet = Timesheet(log.expected.lock, execution, runner, self._solos)
        self._limit = _QUEUED_SECONDS
        """Of the queue, in estimated seconds; corrected by how long the last one took."""
        self._lists: dict[IndexList, Array] = {}
        """The index lists that the queue reads, each with its array."""
        self.bare: dict[Buffer, Array] = {}
        """The arrays of the script's own that the queue uses, each with all of its cells."""
        self._already_run: set[Call] = set()
        """Calls that stand in the queue only to keep their place in the trace."""
        self._queues: dict[Items, KnownQueue] = {}
        self._begun_by: dict[Symbol, KnownQueue] = {}
        """For a call, the last queue that began with it and had come before."""
        self._awaited: KnownQueue | None = None
        self._loop_laps: dict[tuple[Call, ...], Lap] = {}
        self.reconfigure(options)

    def reconfigure(self, options: Options) -> None:
        self._options = options
        self._insists = options.compile == "always" or options.strict
        self._most_unrolled = math.inf if self._insists else _MOST_UNROLLED
        self.driver.reconfigure(options)
        self._execution.forget()
        self._execution.natively = None
        if options.fast and not options.mpi:
            self.admission.begin_anew()
            if not (options.verify or options.strict):
                self._execution.natively = self._solos.in_place_of
        self.forget()

    def forget(self) -> None:
        """The same line may mean another call from now on."""
        for known in (self._queues, self._begun_by, self._loop_laps):
            known.clear()
        self._awaited = None

    # Filling the queue

    def has_room_for(self, call: Call, passed: Mapping[str, Array]) -> bool:
        if self._log.is_full(self._limit, self._most_unrolled):
            return False
        # The script may change an index list while calls on it wait, so the queue keeps its lists.
        # Of two that overlap, only one could be put back.
        lists = self._lists_of(call, passed) if passed else {}
        new = [array for each, array in lists.items() if each not in self._lists]
        return not (new and any(may_share_memory(a, b) for a in new for b in self._lists.values()))

    def keep_lists(self, call: Call, passed: Mapping[str, Array]) -> None:
        self._lists.update(self._lists_of(call, passed))

    def _lists_of(self, call: Call, passed: Mapping[str, Array]) -> dict[IndexList, Array]:
        owned = (
            (self._buffers.owner(b), a) for b, a in foreign_arrays(call, passed, self._buffers)
        )
        return {owner: array for owner, array in owned if isinstance(owner, IndexList)}

    def leave_out(self, calls: Iterable[Call]) -> None:
        """These join the queue, but have run already."""
        self._already_run.update(calls)

    def expect_rest(self, first: Call, may_wait: Callable[[Collection[Call]], bool]) -> None:
        """The queue has just begun. Expect the calls that followed `first` last time."""
        queue = self._begun_by.get(first)
        if queue is None or not may_wait(queue.lap.times):
            return
        if queue.lists or queue.bare:  # The calls that are only counted will not bring these.
            owners = [owner for weak in queue.lists if (owner := weak())]
            lists = {each: array for each in owners if (array := each.array()) is not None}
            bare = {b: array for b, weak in queue.bare.items() if (array := weak()) is not None}
            if len(lists) < len(queue.lists) or len(bare) < len(queue.bare):
                return
            self._lists, self.bare = lists | self._lists, bare | self.bare
        self._awaited = queue
        self._expect(queue.lap, 1)

    def expect_loop(self, cycle: list[Call], laps: int) -> None:
        """A whole iteration is waiting. Expect up to so many more."""
        if (lap := self._loop_laps.get(key := tuple(cycle))) is None:
            if len(self._loop_laps) >= _KEPT:
                self._loop_laps.clear()
            lap = self._loop_laps[key] = Lap(cycle)
        self._expect(lap, min(laps, int((self._limit - self._log.waiting) / lap.cost)))

    def _expect(self, lap: Lap, laps: int) -> None:
        if laps > 0:
            self._log.expected.load(lap, laps)
            start, waits = perf_counter(), self._options.compile == "always" and not lap.is_served
            GATES.serve(self._log.expected, waits)
            if waits:
                self.driver.allowance.spend(waiting=perf_counter() - start)

    # Running it

    def run(self, items: Items) -> None:
        """Run the queue. Its swaps have acted already, and its calls are counted."""
        queue = self._awaited
        if queue is None or queue.items is not items:
            queue = self._known(items)
            if queue.seen and 2 < queue.length <= _LONGEST_LAP and queue.cost < self._limit:
                symbols: Iterator[Symbol] = unroll(items)
                self._begun_by[next(symbols)] = queue
        foreign, lists, self.bare, self._lists = self.bare, self._lists, {}, {}
        if foreign or lists:
            queue.lists, queue.bare = [*map(ref, lists)], {b: ref(a) for b, a in foreign.items()}
            foreign.update([(each.buffer, array) for each, array in lists.items()])
        if not queue.length:
            return
        is_brief = queue.gain < FLUSH_SECONDS and not self._insists
        self.admission.note_queue(queue.length, is_brief)
        restore = [each.rewind(array) for each, array in lists.items()] if lists else ()
        start = perf_counter()
        try:
            self._run(queue, foreign)
        finally:
            for action in restore:
                action()
        if queue.cost > self._limit / 8:
            corrected = queue.cost * _QUEUED_SECONDS / (perf_counter() - start)
            self._limit = min(16 * self._limit, corrected)

    def run_whole(self, loop: Repeat[Symbol], foreign: Foreign) -> None:
        """Run a loop that is counted but never waited, with no way to interrupt it."""
        queue = self._known((loop,))
        self._buffers.rename(queue.renaming)
        self._run(queue, foreign)

    def _known(self, items: Items) -> KnownQueue:
        queue = self._queues.get(items)
        if queue is None:
            if len(self._queues) >= _KEPT:
                self._queues.clear()
                self._begun_by.clear()
            queue = self._queues[items] = KnownQueue(items, self._buffers, self._already_run)
        return queue

    def _run(self, queue: KnownQueue, foreign: Foreign, is_piece: bool = False) -> None:
        queue.seen = seen = queue.seen + 1
        asks = not is_piece and not (seen & (seen - 1))  # the first time, and ever more seldom
        if asks and self.wants_samples(queue.times) and not queue.scattered:
            head, rest = queue.split_for_samples()
            self._buffers.rename(inverse(rest.renaming))
            self._run_on_stock(head, foreign)
            self._buffers.rename(rest.renaming)
            if rest.length:
                self._run(rest, foreign, is_piece=True)
        elif rerun := queue.ready(foreign):
            if journal := self._execution.journal:
                journal.before_program(*queue.lowered(foreign))
            self.driver.run_again(rerun)
        elif self._insists:
            self._hand_over(queue, foreign)
        elif queue.scattered and not is_piece:
            self._run_scattered(queue, foreign)
        elif self._is_due(queue, is_new=queue.seen == 1 and (queue.length > PIECE or not is_piece)):
            self._hand_over(queue, foreign)
        else:
            self._run_on_stock(queue, foreign)

    def wants_samples(self, calls: Mapping[Call, int], is_counted: bool = True) -> bool:
        """Whether so many executions should begin on stock kernels, to tell what replay gains."""
        if self._insists or self._options.verify or not self._options.fast:
            return False
        due = any(_is_worth_a_sample(call, times, is_counted) for call, times in calls.items())
        return due and all(each.side is Side.HOST for call in calls for each in call.operands)

    def _is_due(self, queue: KnownQueue, is_new: bool) -> bool:
        """Whether to hand it to the driver this time."""
        if queue.gain < FLUSH_SECONDS:
            return False
        if queue.length >= _A_LOOP_OF_CALLS or queue.cost >= _A_LOOP_OF_SECONDS:
            # The passes remove most transfers, and `verify` should have something to compare.
            if queue.has_transfers or self._options.verify:
                return True
            if is_new and self.driver.allowance.has_spare:
                return True
        return queue.forgone + queue.worth >= _HANDING_OVER_SECONDS * (1 << queue.failures)

    def _hand_over(self, queue: KnownQueue, foreign: Foreign) -> None:
        start = perf_counter()
        program, resources = queue.lowered(foreign)
        self.driver.allowance.spend(planning=perf_counter() - start)
        if journal := self._execution.journal:
            journal.before_program(program, resources)
        rerun, queue.refused = self.driver.run(program, resources)
        if rerun:
            queue.keep(rerun)
            queue.failures = 0
        else:
            queue.forgone, queue.failures = 0.0, min(queue.failures + 1, _MOST_FAILURES)

    def _run_on_stock(self, queue: KnownQueue, foreign: Foreign) -> None:
        start = perf_counter()
        queue.run_as_recorded(self._execution, foreign)
        queue.forgone += queue.worth
        if queue.gain >= FLUSH_SECONDS:  # It counts towards starting the compiler.
            self.driver.allowance.spend(on_stock=perf_counter() - start)
        for cause, calls in queue.refused.items():
            self.driver.fallbacks.charge(cause, calls)

    def _run_scattered(self, queue: KnownQueue, foreign: Foreign) -> None:
        # A set-up makes many different calls, and a disorder makes a few again and again.
        if queue.seen == 1 and queue.scattered >= max(_MOST_UNROLLED / 2, 4 * len(queue.times)):
            loose = [piece.length for piece in queue.pieces if piece.length <= PIECE]
            if 2 * sum(loose) > queue.length:
                rarest = min(queue.times, key=lambda call: (call.count < 8, queue.times[call]))
                self.admission.note_disorder(sum(loose), rarest)
        self._buffers.rename(inverse(queue.renaming))
        for piece in queue.pieces:
            self._buffers.rename(piece.renaming)
            self._run(piece, foreign, is_piece=True)

    def repeat(self, loop: Repeat[Symbol], foreign: Foreign, stop: Callable[[], bool]) -> int:
        """Run a loop that is not recorded yet, until it ends or `stop`; give the iterations run."""
        first = {call: call.count for call in executions(loop.body)}
        program, resources = as_program(self._buffers, (loop,), first, {}, foreign)
        if journal := self._execution.journal:
            journal.before_program(program, resources)
        done = self.driver.repeat(program, resources, stop)
        if journal:
            journal.after_iterations(program, done)
        return done

    def account(self, recorded: Items) -> Replay:
        driver = self.driver
        # Beside a container, such calls are helpers, which `strict` does not hold against its loop.
        has_container = self._buffers.containers > 1
        self.admission.settle(reports_beside=not (self._options.strict and has_container))
        calls = {call: n for call, n in executions(recorded).items() if not call.op.external}
        launches = (n for call, n in calls.items() if isinstance(call.op, Launch))
        return Replay(
            driver.correction,
            tuple(driver.fallbacks.listed(0 if self._options.strict else sum(launches))),
            tuple((loop.site, loop.calls, str(loop.strategy)) for loop in driver.native),
            self._options,
            replace(driver.compared),
            driver.outran_compiler,
            self._timesheet.seconds(),
            seconds_on_stock(calls),
            sum(calls.values()),
            self.admission.interruption,
        )


def _is_worth_a_sample(call: Call, times: int, is_counted: bool) -> bool:
    if call.swaps or call.next_sample:
        return False
    earlier = call.count - times if is_counted else call.count
    is_first_loop = not earlier and times >= _FIRST_LOOP_WORTH_A_SAMPLE
    return earlier + times >= _WORTH_A_SAMPLE or (is_first_loop and call.is_heavy)
