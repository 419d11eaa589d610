"""Under `fast`, calls are recorded at once and run when the host next looks.

The queue is the end of the recorder's own roller, so that it is already rolled when it runs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.ops import Launch
from graphdh.ir.program import Fallback
from graphdh.ir.rates import moved_bytes
from graphdh.ir.renaming import Renaming, inverse
from graphdh.ir.rolling import Repeat, unroll
from graphdh.ir.totals import counts
from graphdh.options import Options
from graphdh.recording import fragment
from graphdh.recording.call import Call, Items
from graphdh.recording.foreign import IndexList
from graphdh.recording.loans import Loan
from graphdh.recording.lowering import executions
from graphdh.recording.shelves import Shelves
from graphdh.recording.sites import current_site
from graphdh.recording.snapshot import Replay
from graphdh.recording.storage import overlap
from graphdh.runtime.driver import Driver

_QUEUED_SECONDS = 0.8
_SHORT = 24
_SHORT_SECONDS = 1e-3
"""A queue of fewer calls, and less work, runs on stock kernels: planning would not pay."""
_PATIENCE = 3
"""After so many short queues in a row, calls run at once until the script stops looking."""
_IN_A_LOOP = 3
"""A call that cannot be deferred is worth a fallback once it has been made this often."""
_LOOKS_IN_A_LOOP = 32
_LOOKING = (
    "this line uses an array every few calls, so the calls in between run at once: do that only "
    "every few hundred steps"
)


class Deferral:
    """The queue of one recorder, and the replayer that runs it."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.replayer = Driver(options)
        self.handed_over: Counter[str] = Counter()
        """The recorded totals of all that the replayer was given."""
        self.lists: dict[IndexList, Any] = {}
        """The index lists that the queue reads, each with its array."""
        self.limit = _QUEUED_SECONDS
        """Of the queue, in estimated seconds; corrected by how long the last one took."""
        self.eager = 0
        """How many of the next calls run at once."""
        self._short_queues = 0
        self._in_between = 0
        """The calls since the last access or refused call that were too few to be replayed."""
        self._looks: Counter[Fallback] = Counter()
        self._refused: set[Fallback] = set()

    def admits(self, call: Call, held: Sequence[Loan]) -> bool:
        """Whether the call may wait. If it may not, says why when that matters."""
        if held or call.refusal:
            self.refuse(call, Fallback(call.refusal, call.site) if call.refusal else _kept(held[0]))
            return False
        if not (call.proven or call.count):
            return False
        if self.eager:
            self.eager -= 1
            self._in_between += 1
            return False
        call.cost = call.cost or _estimate(call)
        return True

    def refuse(self, call: Call, cause: Fallback) -> None:
        """Note a call that runs at once. It cuts the queue short, as a host access does."""
        if self.eager:
            self.eager = _SHORT
        calls, self._in_between = 1 + self._in_between, 0
        if call.count >= _IN_A_LOOP and cause not in self._refused:
            self._refused.add(cause)
            self.replayer.fall_back(cause, calls)
        else:
            self.replayer.fallbacks.charge(cause, calls)

    def shares_memory(self, lists: Mapping[IndexList, Any]) -> bool:
        """Whether a list that is new to the queue overlaps one in it: only one can be put back."""
        new = [array for each, array in lists.items() if each not in self.lists]
        return any(overlap(array, queued) for array in new for queued in self.lists.values())

    def account(self, recorded: Items) -> Replay:
        replayer = self.replayer
        correction = Counter(replayer.executed)
        correction.subtract(self.handed_over)
        native = tuple((loop.site, loop.calls, str(loop.strategy)) for loop in replayer.native)
        launches = (n for call, n in executions(recorded).items() if isinstance(call.op, Launch))
        fallbacks = tuple(replayer.fallbacks.listed(0 if self.options.strict else sum(launches)))
        outran = replayer.outran_compiler
        return Replay(
            correction, fallbacks, native, self.options, replace(replayer.compared), outran
        )

    def look(self) -> None:
        """The host looks at an array. While it keeps doing so, deferring gains nothing."""
        if self.eager:
            self.eager = _SHORT
        if self._in_between:
            cause, calls, self._in_between = Fallback(_LOOKING, current_site()), self._in_between, 0
            self._looks[cause] += 1
            if self._looks[cause] == _LOOKS_IN_A_LOOP:
                self.replayer.fall_back(cause, calls)
            else:
                self.replayer.fallbacks.charge(cause, calls)

    def run(self, shelves: Shelves, items: Items, estimate: float) -> None:
        times = executions(items)
        first = {call: call.count - count for call, count in times.items()}
        undo = inverse(fragment.renaming(items))
        lists, self.lists = self.lists, {}
        insists = self.options.compile == "always" or self.options.strict
        short = times.total() < _SHORT and estimate < _SHORT_SECONDS and not insists
        self._short_queues = self._short_queues + 1 if short else 0
        self._in_between = self._in_between + times.total() if short else 0
        if self._short_queues >= _PATIENCE:
            self.eager = _SHORT
        restore = [each.rewind(array) for each, array in lists.items()]
        start = perf_counter()
        try:
            if short:
                _run_on_stock(shelves, items, first, undo)
            else:
                others = {each.buffer: array for each, array in lists.items()}
                program, resources = fragment.bound(shelves, items, first, undo, others)
                self.handed_over.update(counts(program.body))
                self.replayer.run(program, resources)
        finally:
            for action in restore:
                action()
        if estimate > self.limit / 8:
            self.limit = min(16 * self.limit, estimate * _QUEUED_SECONDS / (perf_counter() - start))

    def repeat(
        self,
        shelves: Shelves,
        loop: Repeat[Any],
        others: dict[Buffer, Any],
        stop: Callable[[], bool],
    ) -> int:
        """Run a loop that is not recorded yet, until it ends or `stop`; give the iterations run."""
        first = {call: call.count for call in executions(loop.body)}
        program, resources = fragment.bound(shelves, (loop,), first, {}, others)
        done = self.replayer.repeat(program, resources, stop)
        for key, count in counts(program.body).items():
            self.handed_over[key] += count // loop.count * done
        return done


def _run_on_stock(shelves: Shelves, items: Items, first: dict[Call, int], undo: Renaming) -> None:
    shelves.rename(undo)
    for call in unroll(items):
        assert isinstance(call, Call) and call.run
        call.run(call.scalars_at(first[call]))
        first[call] += 1


def _estimate(call: Call) -> float:
    """Seconds on a slowish core, within a factor that the first full queue corrects."""
    op = call.op
    seconds = (moved_bytes(op) or 8 * sum(e.may_write.size for e in op.effects)) / 4e9
    if isinstance(op, Launch):
        seconds = max(seconds, op.visits * (op.kernel.operations or 0) / 2e9)
    return seconds + 1e-6


def _kept(loan: Loan) -> Fallback:
    """Why calls on the array cannot wait, at the line that gave it to the script."""
    storage = loan.storage
    name, taken = storage.buffer.array, storage.holder
    if storage.buffer.origin is Origin.FOREIGN:
        return Fallback(
            f"{name!r} is an array of the script's own, so calls on it run at once: copy its "
            f"values instead, with dh.cpu_arrays[{name!r}][...] = values",
            storage.site,
        )
    if storage.exposed or taken is None:
        why, cure = "was once taken from gpu_arrays", "use to_cpu and to_gpu instead"
        if isinstance(storage.memory, np.ndarray):
            why, cure = "was made read-only", "leave it writable"
        return Fallback(f"{name!r} {why}, so calls on it run at once: {cure}", loan.site)
    cure = "keep a copy instead, or delete the view before the loop"
    if taken.writable:
        cure = "take it again wherever you write to it; to read it later, keep a copy instead"
    return Fallback(
        f"the script still holds the {taken.name!r} that it took here, so calls on that memory run "
        f"at once, under whichever name a swap gives it: {cure}",
        taken.site,
    )
