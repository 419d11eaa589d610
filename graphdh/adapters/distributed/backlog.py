"""Under `fast`: the calls of a plain loop that a rank has made, and not yet run.

A serial queue runs whenever its script needs the values. On ranks that is no common decision: one
may read its block or a clock while the others do not, or hold a view and let no call wait at all.
So the ranks agree on nothing as they put calls off. Each works through its backlog in order, and
comes to the very meetings to which it would have come at once. There it *offers* the loop that its
backlog begins with, and as many iterations as all can offer run as one replay:

    rank 0   (exchange kernel swap) × 40, and then it reads      offers 40 ─┬─► 40 are replayed
    rank 1   (exchange kernel swap) × 900                        offers 900 ╯   rank 1 offers 860

A rank whose script waits elsewhere would keep the others waiting for its calls. So a thread works
through a backlog that has stopped growing (requests.py).
"""

from __future__ import annotations

import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeAlias
from zlib import crc32

from graphdh.adapters.distributed.borrowing import Borrowing, has_common_scalars
from graphdh.arrays import Array
from graphdh.ir.buffer import Operand, Side
from graphdh.ir.ops import Exchange, Fill, Inserted, Site
from graphdh.ir.printer import format_site
from graphdh.ir.program import Fallback
from graphdh.ir.renaming import Renaming, inverse
from graphdh.ir.rolling import Repeat
from graphdh.mpi.freshness import Need
from graphdh.mpi.meetings import MEETINGS, NO_OFFER, Offer, highest
from graphdh.mpi.world import HAS_THREADS, SIZE
from graphdh.recording.call import Call, Scalars, Symbol
from graphdh.recording.call_path import NO_ARRAYS
from graphdh.recording.captured_body import CapturedBody
from graphdh.recording.fragment import net_renaming
from graphdh.recording.recorder import Recorder
from graphdh.recording.sites import current_site

_MOST_SECONDS = 3.0
"""By `Call.cost`, which is several times what a replay takes."""
_MOST_CALLS = 20_000
_LONGEST_STEP = 128
"""In calls."""
_LEAST_ITERATIONS = 4
_LOOP_OF_CALLS, _LOOP_OF_SECONDS = 90, 0.02
"""A loop must have so many calls or so much work, to repay what the ranks settle before it."""
_WORTH_A_FALLBACK = 200
_NO_LOOP = (
    "the calls around this line make no loop that all ranks can replay, so they run one by one: "
    "make the same calls in each step, and use arrays or a clock only every thirty steps or more"
)


class Requirement(NamedTuple):
    """A meeting that is no call, as before the kernels that only some ranks have of a boundary."""

    needs: tuple[Need, ...]
    what: str
    site: Site


_Subject: TypeAlias = Call | Requirement


class _Loop(NamedTuple):
    """In `_subjects`, up to `stop`, each equals the one that is `period` before it."""

    period: int
    stop: int


class Backlog:
    """The `Distribution` of one recorder, whose lock its callers hold."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.borrowing = Borrowing(recorder)
        self._subjects: list[_Subject] = []
        self._values: list[tuple[Scalars, Mapping[str, Array]]] = []
        """The scalars and the index lists of each."""
        self._lists: dict[int, Array] = {}
        """What calls read in place of each list, since the script goes on beside the thread."""
        self._admitted: set[Call] = set()
        self._done = self._ran_singly = 0
        self._loop = _Loop(1, 0)
        self.waiting = 0.0
        self.made = 0
        """How many calls it has ever taken."""
        self.since = 0.0
        """When the oldest of those that wait was made, by `time.monotonic`."""
        self.is_running = False
        self._failure: Exception | None = None
        self._one_by_one = Counter[Fallback]()

    # Putting calls off

    def may_take(self, call: Call, passed: Mapping[str, Array]) -> bool:
        """If so, there is room for it."""
        if call not in self._admitted:
            is_refresh = isinstance(call.op, Exchange) and call.op.inserted is Inserted.FOR_READ
            if is_refresh or call.stock.refusal or not (call.may_wait and _may_wait(call.operands)):
                return False
            self._admitted.add(call)
        if passed and not all(map(self._recorder.foreign.known_list, passed.values())):
            return False
        self._make_room()
        return True

    def _make_room(self) -> None:
        if WAITING and WAITING[0] is not self:  # All ranks must run their calls in one order.
            run_waiting()
        if self.waiting > _MOST_SECONDS or len(self._subjects) > _MOST_CALLS:
            self.flush(leaves_rest=True)
            self._recorder.quiet.let_collector_run()

    def take(self, subject: _Subject, passed: Mapping[str, Array] = NO_ARRAYS) -> None:
        """A swap acts at once, since later calls look names up."""
        if not self._subjects:
            WAITING[:], self.since = [self], time.monotonic()
        self.made += 1
        self._subjects.append(subject)
        if isinstance(subject, Requirement):
            self._values.append(({}, passed))
            return
        self._values.append((subject.scalars, passed))
        self.waiting += subject.cost
        if subject.swaps:
            self._recorder.execution.run(subject, {}, NO_ARRAYS)

    def require(self, needs: Sequence[Need], what: str) -> None:
        """As `Borrowing.require`, now or in its turn."""
        recorder, operands = self._recorder, [need.operand for need in needs]
        requirement = Requirement(tuple(needs), what, current_site())
        if may_wait := recorder.uses_backlog and _may_wait(operands):
            self._make_room()
        if may_wait and not recorder.settle_leases(operands, watch=True):
            self.take(requirement)
        else:
            self.flush()
            self.borrowing.require(*requirement)

    def before(self, call: Call) -> None:
        self.flush()
        self.borrowing.before(call)

    def before_loop(
        self, body: CapturedBody, count: int
    ) -> tuple[CapturedBody, Callable[[int], None]]:
        self.flush()
        return self.borrowing.before_loop(body, count)

    def note_one_by_one(self, cause: Fallback, calls: int = 1) -> None:
        fallbacks = self._recorder.deferral.driver.fallbacks
        fallbacks.charge(cause, calls)
        self._one_by_one[cause] += calls
        if self._one_by_one[cause] >= _WORTH_A_FALLBACK:
            fallbacks.report(cause, strict=False)

    # Running them

    def flush(self, leaves_rest: bool = False) -> None:
        """With `leaves_rest` it stops after a loop, so that ranks stay in step although their
        backlogs were full at slightly different calls."""
        if self.is_running:
            return
        if failure := self._failure:
            self._failure = None
            raise failure
        if self._subjects:
            with self._recorder.deferral.driver.fallbacks.raising_later(), self._rewound():
                while self._done < len(self._subjects):
                    is_loop = self._run_next()
                    if is_loop and leaves_rest and 2 * self._done > len(self._subjects):
                        break
                singly, self._ran_singly = self._ran_singly, 0
                self.note_one_by_one(Fallback(_NO_LOOP, self._subjects[0].site), singly)

    def flush_in_thread(self) -> None:
        """The script gets any error at its next use of the arrays."""
        if self._recorder.lock.is_free and not self._failure:
            with self._recorder.lock:
                try:
                    self.flush()
                except Exception as error:
                    self._failure = error

    def flush_under_lock(self) -> None:
        with self._recorder.lock:
            self.flush()

    @contextmanager
    def _rewound(self) -> Iterator[None]:
        """Names, scalars and index lists are as they were at the first call that waits."""
        recorder = self._recorder
        latest = {c: (c.scalars, c.keywords) for c in set(self._subjects) if isinstance(c, Call)}
        lists = {id(each): each for _, passed in self._values for each in passed.values()}
        for key, entries in lists.items():
            known = recorder.foreign.known_list(entries)
            self._lists[key] = known.as_seen(entries) if known else entries
        recorder.buffers.rename(inverse(self._renaming_left()))
        self.is_running = True
        try:
            yield
        except BaseException:
            self._subjects, self._values = [], []  # The ranks cannot run these together.
            raise
        finally:
            recorder.buffers.rename(self._renaming_left())
            del self._subjects[: self._done], self._values[: self._done]
            self.is_running, self._done, self._loop, self._lists = False, 0, _Loop(1, 0), {}
            self.waiting = sum(map(_cost, self._subjects))
            WAITING[:], self.since = [self] * bool(self._subjects), time.monotonic()
            for call, (scalars, keywords) in latest.items():
                call.assign(scalars, 0, keywords)

    def _lists_at(self, at: int) -> Mapping[str, Array]:
        return {field: self._lists[id(entries)] for field, entries in self._values[at][1].items()}

    def _renaming_left(self) -> Renaming:
        """Each run of one swap is taken at once, as is all of a loop that has only one."""
        left = self._subjects[self._done :]
        swaps = groupby(each for each in left if isinstance(each, Call) and each.swaps)
        return net_renaming(tuple(Repeat(len(list(run)), (swap,)) for swap, run in swaps))

    def _run_next(self) -> bool:
        """Run one call, or the loop that begins with it. Tells whether it was a loop."""
        offer = self._offer()
        iterations = (SIZE == 1 and offer.iterations) or self._run_one(offer)
        if iterations and not self._replay(iterations):
            for _ in range(iterations * self._loop.period):
                self._run_one(NO_OFFER)
        return bool(iterations)

    def _run_one(self, offer: Offer) -> int:
        """Unless all ranks make the same offer. It then gives the iterations that all have."""
        recorder, subject = self._recorder, self._subjects[self._done]
        scalars, _ = self._values[self._done]
        with MEETINGS.standing_at(partial(format_site, subject.site)):
            if isinstance(subject, Requirement):
                iterations = self.borrowing.require(*subject, offer=offer)
            else:
                if subject.scalars is not scalars:
                    subject.assign(scalars)
                if not (iterations := self.borrowing.before(subject, offer)):
                    recorder.run_now(subject, self._lists_at(self._done))
                    self._ran_singly += 1
        self._done += not iterations
        return iterations

    def _offer(self) -> Offer:
        subjects, start = self._subjects, self._done
        if SIZE > 1 and not self._meets(subjects[start]):
            return NO_OFFER
        if self._loop.stop <= start + self._loop.period:
            self._loop = _longest_loop(subjects, start)
        period, stop = self._loop
        step, iterations = subjects[start : start + period], (stop - start) // period
        options = self._recorder.options
        pays = (
            iterations * period >= _LOOP_OF_CALLS
            or iterations * sum(map(_cost, step)) >= _LOOP_OF_SECONDS
            or options.compile == "always"
            or options.strict
        )
        if iterations < _LEAST_ITERATIONS or not pays:
            return NO_OFFER
        return Offer(sum(map(self._meets, step)), iterations)

    def _meets(self, subject: _Subject) -> bool:
        return isinstance(subject, Requirement) or self.borrowing.is_collective(subject)

    def _replay(self, iterations: int) -> bool:
        """Of the loop that was offered. False if a rank cannot, and then nothing has run."""
        recorder, start, period = self._recorder, self._done, self._loop.period
        with recorder.taking_calls() as body:
            for at in range(start, start + period):
                if isinstance(subject := self._subjects[at], Requirement):
                    self.borrowing.require(*subject)
                else:
                    recorder.submit(subject, self._lists_at(at))
        refusals = list(body.refusals(beside_threads=False))
        for cause in refusals:
            self.note_one_by_one(cause, iterations * period)
        if highest(bool(refusals)):
            return False
        with MEETINGS.standing_at(partial(format_site, self._subjects[start].site)):
            body, advance = self.borrowing.before_loop(body, *self._assign_ahead(iterations))
            loop: Repeat[Symbol] = Repeat(iterations, body.calls)
            done = recorder.deferral.repeat(loop, body.foreign, lambda: False)
        recorder.buffers.rename(net_renaming((Repeat(done, body.calls),)))
        recorder.log.append_loop(body.calls, done, None)
        advance(done)
        self._done += done * period
        for call in body.calls if done < iterations else ():  # Their scalars are too far on.
            call.assign(dict(call.scalars))
        return True

    def _assign_ahead(self, iterations: int) -> tuple[int, int]:
        """Give each call the scalars of all its executions in the loop.

        Returns checksums of those that must be the same on all ranks, and of those of fills.
        """
        executions, common, fills = Counter[Call](), array("d"), array("d")
        for at in range(self._done, self._done + iterations * self._loop.period):
            call, (scalars, _) = self._subjects[at], self._values[at]
            if isinstance(call, Call) and scalars:
                if call.scalars is not scalars:
                    call.assign(scalars, executions[call])
                executions[call] += 1
                common.extend(scalars.values() if has_common_scalars(call) else ())
                fills.extend(scalars.values() if isinstance(call.op, Fill) else ())
        return crc32(common), crc32(fills)


WAITING: list[Backlog] = []
"""The one that has calls, if any has."""


def run_waiting() -> None:
    """Before any other collective call, so that all ranks make theirs in the script's order."""
    for backlog in list(WAITING):
        backlog.flush_under_lock()


def _may_wait(operands: Sequence[Operand]) -> bool:
    """Calls on a device do not, since they belong to the stream that is current now."""
    return HAS_THREADS and all(each.side is Side.HOST for each in operands)


def _cost(subject: _Subject) -> float:
    return subject.cost if isinstance(subject, Call) else 0


def _longest_loop(subjects: Sequence[_Subject], start: int) -> _Loop:
    """Of those that begin at `start`. Among equally long ones, that with the shortest step."""
    best, end = _Loop(1, start + 1), len(subjects)
    for period in range(1, min(_LONGEST_STEP, (end - start) // 2) + 1):
        is_within_best = period % best.period == 0 and start + period < best.stop
        if subjects[start + period] == subjects[start] and not is_within_best:
            pairs = range(start + period, end)
            stop = next((at for at in pairs if subjects[at] != subjects[at - period]), end)
            if stop > best.stop and stop >= start + 2 * period:
                best = _Loop(period, stop)
    return best
