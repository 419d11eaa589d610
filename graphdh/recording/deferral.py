"""Under `fast`: which calls may wait, and running those that have waited.

Waiting pays only if many calls come between two host accesses. After a few short queues in a row,
calls therefore run at once, until a stretch of them goes by without an access.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TypeVarTuple

from graphdh.arrays import Array, may_share_memory
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Launch
from graphdh.ir.program import Fallback
from graphdh.ir.renaming import inverse
from graphdh.ir.rolling import Repeat
from graphdh.ir.totals import counts
from graphdh.options import Options
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, Items, Symbol
from graphdh.recording.captured_body import foreign_arrays
from graphdh.recording.foreign import IndexList
from graphdh.recording.fragment import as_program, net_renaming
from graphdh.recording.gates.expected import ExpectedCalls
from graphdh.recording.gates.installation import GATES
from graphdh.recording.lowering import executions, only
from graphdh.recording.non_finite.journal import Journal
from graphdh.recording.sites import current_site
from graphdh.recording.snapshot import Replay
from graphdh.runtime.driver import Driver

Parts = TypeVarTuple("Parts")

_QUEUED_SECONDS = 0.8
_SHORT = 24
_SHORT_SECONDS = 1e-3
"""A queue of fewer calls, and less work, runs on stock kernels: planning would not pay."""
_PATIENCE = 3
"""After so many short queues in a row, calls run at once."""
_IN_A_LOOP = 3
"""A call that cannot be deferred is worth a fallback once it has been made this often."""
_ACCESSES_IN_A_LOOP = 32
_FREQUENT_ACCESS = (
    "this line uses an array every few calls, so the calls in between run at once: do that only "
    "every few hundred steps"
)


@dataclass(slots=True)
class _Tally:
    """What one cause has cost. It is counted here, because a cause is slow to hash."""

    cause: Fallback
    calls: int = 0
    accesses: int = 0
    reported: bool = False


class Deferral:
    """The queue of one recorder, and the driver that runs it."""

    def __init__(self, options: Options, buffers: Buffers, journal: Journal | None) -> None:
        self.driver = Driver(options)
        self.limit = _QUEUED_SECONDS
        """Of the queue, in estimated seconds; corrected by how long the last one took."""
        self._options, self._buffers, self._journal = options, buffers, journal
        self._handed_over: Counter[str] = Counter()
        """The recorded totals of all that the driver was given."""
        self._lists: dict[IndexList, Array] = {}
        """The index lists that the queue reads, each with its array."""
        self.bare: dict[Buffer, Array] = {}
        """The arrays of the script's own that the queue uses, each with all of its cells."""
        self._already_run: set[Call] = set()
        """Calls that stand in the queue only to keep their place in the trace."""
        self._short_queues = 0
        self._eager = 0
        """How many of the next calls run at once."""
        self._in_between = 0
        """The calls since the last access or refused call that were too few to be replayed."""
        self._tallies: dict[Hashable, _Tally] = {}
        self._beside: dict[Call, _Tally] = {}

    def reconfigure(self, options: Options, journal: Journal | None) -> None:
        self._options, self._journal = options, journal
        self.driver.reconfigure(options)

    # Which calls wait

    def admits(self, call: Call) -> bool:
        """Whether a call on arrays that the script does not hold may wait."""
        if call.stock.refusal:
            self.refuse(call, call, Fallback, call.stock.refusal, call.site)
            return False
        if not (call.count or call.may_wait):
            return False
        if self._eager:
            self._eager -= 1
            self._in_between += 1
            return False
        return True

    def refuse(
        self, call: Call, key: Hashable, cause: Callable[[*Parts], Fallback], *parts: *Parts
    ) -> None:
        """Note a call that runs at once. It cuts the queue short, as a host access does.

        `cause(*parts)` says why, and is asked once for each `key`.
        """
        self._eager = self._eager and _SHORT
        tally = self._tallies.get(key) or self._tallies.setdefault(key, _Tally(cause(*parts)))
        tally.calls += 1 + self._in_between
        self._in_between = 0
        if not tally.reported and call.count >= _IN_A_LOOP:
            self._report(tally)

    def note_beside(self, call: Call, reason: str) -> None:
        """Note a call that runs at once and leaves the queue alone."""
        tally = self._beside.get(call)
        if tally is None:
            tally = self._beside[call] = _Tally(Fallback(reason, call.site))
        tally.calls += 1

    def leave_out(self, calls: Iterable[Call]) -> None:
        """These join the queue, but have run already."""
        self._already_run.update(calls)

    def note_host_access(self) -> None:
        self._eager = self._eager and _SHORT
        if self._in_between:
            site = current_site()
            tally = self._tallies.get(id(site))
            if tally is None:
                tally = self._tallies[id(site)] = _Tally(Fallback(_FREQUENT_ACCESS, site))
            tally.calls += self._in_between
            tally.accesses += 1
            self._in_between = 0
            if tally.accesses == _ACCESSES_IN_A_LOOP:
                self._report(tally)

    def _report(self, tally: _Tally) -> None:
        tally.reported = True
        self.driver.fall_back(tally.cause, 0)

    def open_gates(self, expected: ExpectedCalls) -> None:
        GATES.serve(expected, wait=self._options.compile == "always")

    # The script may change an index list while calls on it wait, so the queue keeps its lists.

    def lists_clash(self, call: Call, passed: Mapping[str, Array]) -> bool:
        """Whether a list that is new to the queue overlaps one in it: only one can be put back."""
        lists = self._lists_of(call, passed)
        new = [array for each, array in lists.items() if each not in self._lists]
        return any(may_share_memory(a, queued) for a in new for queued in self._lists.values())

    def keep_lists(self, call: Call, passed: Mapping[str, Array]) -> None:
        self._lists.update(self._lists_of(call, passed))

    def _lists_of(self, call: Call, passed: Mapping[str, Array]) -> dict[IndexList, Array]:
        owned = (
            (self._buffers.owner(b), a) for b, a in foreign_arrays(call, passed, self._buffers)
        )
        return {owner: array for owner, array in owned if isinstance(owner, IndexList)}

    # Running them

    def run(self, items: Items, estimate: float) -> None:
        """Run the queue. Its swaps have acted already, and its calls are counted."""
        bare, self.bare = self.bare, {}
        if done := self._already_run:
            estimate -= sum(n * call.cost for call, n in executions(items).items() if call in done)
            if not (items := only(items, lambda call: call not in done)):
                return
        times, (lists, self._lists) = executions(items), (self._lists, {})
        insists = self._options.compile == "always" or self._options.strict
        short = times.total() < _SHORT and estimate < _SHORT_SECONDS and not insists
        self._short_queues = self._short_queues + 1 if short else 0
        self._in_between = self._in_between + times.total() if short else 0
        if self._short_queues >= _PATIENCE:
            self._eager = _SHORT
        restore = [each.rewind(array) for each, array in lists.items()]
        start = perf_counter()
        try:
            first = {call: call.count - count for call, count in times.items()}
            foreign = bare | {each.buffer: array for each, array in lists.items()}
            undo = inverse(net_renaming(items))
            program, resources = as_program(self._buffers, items, first, undo, foreign)
            self._handed_over.update(counts(program.body))
            if self._journal:
                self._journal.before_program(program, resources)
            self.driver.run(program, resources, plan=not short)
        finally:
            for action in restore:
                action()
        if estimate > self.limit / 8:
            self.limit = min(16 * self.limit, estimate * _QUEUED_SECONDS / (perf_counter() - start))

    def repeat(
        self, loop: Repeat[Symbol], foreign: Mapping[Buffer, Array], stop: Callable[[], bool]
    ) -> int:
        """Run a loop that is not recorded yet, until it ends or `stop`; give the iterations run."""
        first = {call: call.count for call in executions(loop.body)}
        program, resources = as_program(self._buffers, (loop,), first, {}, foreign)
        if self._journal:
            self._journal.before_program(program, resources)
        done = self.driver.repeat(program, resources, stop)
        if self._journal:
            self._journal.after_iterations(program, done)
        for key, count in counts(program.body).items():
            self._handed_over[key] += count // loop.count * done
        return done

    def account(self, recorded: Items) -> Replay:
        driver = self.driver
        # Beside a container, such calls are helpers, which `strict` does not hold against its loop.
        if not (self._options.strict and self._buffers.containers > 1):
            for call, tally in self._beside.items():
                if call.count > _IN_A_LOOP:
                    driver.fallbacks.report(tally.cause, strict=False)
        for tally in (*self._tallies.values(), *self._beside.values()):
            driver.fallbacks.charge(tally.cause, tally.calls)
            tally.calls = 0
        correction = Counter(driver.executed)
        correction.subtract(self._handed_over)
        launches = (n for call, n in executions(recorded).items() if isinstance(call.op, Launch))
        return Replay(
            correction,
            tuple(driver.fallbacks.listed(0 if self._options.strict else sum(launches))),
            tuple((loop.site, loop.calls, str(loop.strategy)) for loop in driver.native),
            self._options,
            replace(driver.compared),
            driver.outran_compiler,
        )
