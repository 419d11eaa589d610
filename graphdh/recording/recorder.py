"""The one path of every call: settle views, run or defer, append to the roller."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from sys import _getframe
from types import CodeType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from graphdh.ir.buffer import Operand
from graphdh.ir.ops import Site, Window
from graphdh.ir.program import Fallback
from graphdh.options import Options, UsageError
from graphdh.recording import gates
from graphdh.recording.call import Call, Scalars
from graphdh.recording.foreign import ForeignArrays, IndexList
from graphdh.recording.journal import Journal
from graphdh.recording.loans import Loan, Loans
from graphdh.recording.lock import SIGNAL_GUARD, CallLock
from graphdh.recording.lowering import executions
from graphdh.recording.shelves import Shelves
from graphdh.recording.signals import Agree
from graphdh.recording.sites import current_site, user_frame
from graphdh.recording.snapshot import Snapshot
from graphdh.recording.storage import Storage, Taken

if TYPE_CHECKING:
    from graphdh.recording.deferral import Deferral
    from graphdh.recording.sketch import Sketch


class NotCapturable(UsageError):
    """Something was done inside `dh.capture()` that cannot wait."""


RECORDERS: WeakSet[Recorder] = WeakSet()
"""Those that are recording."""


class Recorder:
    """Records the calls of one trace, or of one handling outside any trace."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.around_each_call: list[Callable[[], None]] = []
        self.lock = CallLock(self.around_each_call)
        self.thread = threading.get_ident()
        self.simulated = False
        self.journal = Journal(self.lock)
        self.shelves = Shelves()
        self.foreign = ForeignArrays(self.shelves.generations)
        self.loans = Loans()
        self.enclosed: Sequence[Storage] = ()
        """The arrays of the op that is running: a kernel called on these alone is part of it."""
        self.sketch: Sketch | None = None
        self.hot: dict[Hashable, Any] = {}
        """Calls by the instruction that makes them."""
        self.deferring = options.fast
        self.agree: Agree | None = None
        """Under MPI. All ranks must run a loop the same way, and equally far."""
        self._deferral: Deferral | None = None
        self._calls: dict[Hashable, Call] = {}
        self._codes: dict[int, CodeType] = {}
        self._retired: list[int] = []
        self._python_loops = 0
        RECORDERS.add(self)
        SIGNAL_GUARD.acquire()

    @property
    def recording(self) -> bool:
        return self.journal.is_open

    # Finding the call

    def again(self, subject: Hashable, given: Mapping[str, Any] | None) -> bool:
        """Submit the call that the caller's caller made last time, if there is one."""
        frame = _getframe(2)
        with self.lock:
            known = self.hot.get((frame.f_lasti, id(frame.f_code), subject))
            if known is None:
                return False
            if known.given != given:
                if not (given and known.takes_as_scalars(given)):
                    return False
                self.assign(known, given)
            if not (self.journal.tape.loaded and self.journal.tape.takes(known)):
                self._submit(known, None)
            return True

    def routine(self, subject: Hashable, make: Callable[[], Call]) -> None:
        """Submit a call without scalars, and let `again` know it."""
        with self.lock:
            call = self.hot.get(self.hot_key(subject)) or self.remember(subject, make())
            self._submit(call, None)

    def remember(self, subject: Hashable, call: Call) -> Call:
        self.hot[self.hot_key(subject)] = call
        return call

    def hot_key(self, subject: Hashable) -> Hashable:
        frame = user_frame()
        self._codes[id(frame.f_code)] = frame.f_code  # so that no other code gets its id
        return frame.f_lasti, id(frame.f_code), subject

    def intern(self, site: Site, key: Hashable, build: Callable[[], Call]) -> Call:
        """The one call that has this key at this line."""
        call = self._calls.get((site, key))
        if call is None:
            call = self._calls[site, key] = build()
            call.site = site
        return call

    def forget_instructions(self) -> None:
        """After a change of layouts or boundaries, the same line may mean another op."""
        self.flush()
        self.hot.clear()

    # Running it

    def assign(self, call: Call, scalars: Scalars) -> None:
        """Set the scalars of the call's next execution, and of those after it."""
        call.assign(scalars, self.journal.tape.pending(call))

    def submit(self, call: Call, lists: Mapping[IndexList, Any] | None = None) -> None:
        """Record a call that knows how to run, and run it now or later, with these index lists."""
        with self.lock:
            self._submit(call, lists)

    def _submit(self, call: Call, lists: Mapping[IndexList, Any] | None) -> None:
        journal = self.journal
        if journal.tape.loaded:
            if journal.tape.takes(call):
                return
            journal.rewind()
        if self.sketch is not None:
            self.sketch.add(call)
            return
        held = self.loans.settle(self, call.operands) if self.loans else ()
        if self.deferring and not self._python_loops and self.deferral.admits(call, held):
            if lists and self.deferral.shares_memory(lists):
                self.flush()
            self._defer(call)
            if lists:
                self.deferral.lists.update(lists)
            return
        if journal.waiting:
            self.flush()
        assert call.run
        if call.count < call.next_sample:
            call.run(call.scalars)
        else:
            call.timed(call.run, call.scalars)
        journal.append(call)
        if held:
            self.after(held)

    def perform(
        self,
        call: Call,
        action: Callable[[], Any] | None,
        scalars: Scalars | None = None,
        *,
        views: Iterable[Call] = (),
        reason: str | None = None,
    ) -> Any:
        """Run `action` now, and record it as `call`, after `views`.

        `reason` says why a call of a kind that could wait does not. Without one, it is a look.
        """
        with self.lock:
            self._catch_up(look=not reason)
            if reason and self.deferring and not self._python_loops:
                self.deferral.refuse(call, Fallback(reason, call.site))
            held = self.loans.settle(self, call.operands) if self.loans else ()
            for view in views:
                self.journal.append(view)
            deferring, self.deferring = self.deferring, False  # the action may call the handling
            try:
                result = action and (
                    action() if call.count < call.next_sample else call.timed(action)
                )
            finally:
                self.deferring = deferring
            if scalars:
                call.assign(scalars)
            self.journal.append(call)
            if held:
                self.after(held)
            return result

    def before(self, operands: Iterable[Operand] = ()) -> Sequence[Loan]:
        """Bring arrays and trace up to date for something that cannot wait."""
        with self.lock:
            self._catch_up()
            return self.loans.settle(self, operands) if self.loans else ()

    def _catch_up(self, look: bool = True) -> None:
        if self.sketch is not None:
            raise NotCapturable(
                "dh.capture() records calls without running them, so it can hold only kernel "
                "calls, exchanges, swaps, transfers and fills: move this line out of the block"
            )
        if self._retired:
            self._forget_retired()
        if self.journal.waiting:
            self.flush()
        if look and self._deferral:
            self._deferral.look()

    def after(self, held: Iterable[Loan]) -> None:
        if self.options.check:
            for loan in held:
                loan.remember_values()

    def _defer(self, call: Call) -> None:
        limit = self.deferral.limit
        if self.journal.is_full(limit):
            self.flush()
        self.journal.enqueue(call)
        cycle, laps = self.journal.cycle
        if cycle and self.loans.spare(self.shelves, cycle):
            self.journal.tape.load(cycle, laps, limit - self.journal.waiting)
            gates.follow(self.journal.tape, wait=self.options.compile == "always")

    def flush(self) -> None:
        """Run what is queued."""
        with self.lock:
            if self.journal.waiting:
                SIGNAL_GUARD.wrap_earlier_handlers()
                items, estimate = self.journal.dequeue()
                if items:
                    self.deferral.run(self.shelves, items, estimate)

    @property
    def deferral(self) -> Deferral:
        if self._deferral is None:
            from graphdh.recording.deferral import Deferral  # the optimiser is slow to import

            self._deferral = Deferral(self.options)
        return self._deferral

    def enclosing(
        self, storages: Sequence[Storage], action: Callable[[Any], object], array: Any
    ) -> None:
        before, self.enclosed = self.enclosed, storages
        try:
            action(array)
        finally:
            self.enclosed = before

    def lend(self, storage: Storage, window: Window | None = None, writable: bool = True) -> Any:
        """The array, or this view of it, for the script to keep as long as it likes."""
        with self.lock:
            self._catch_up()
            site = current_site()
            taken = Taken(self.shelves.bearer(storage) or storage.buffer.array, site, writable)
            lent = storage.lend(window, writable, taken)
            if self.journal.is_open:
                loan = self.loans.open(storage, site, writable, self.options.check)
                if writable and not window:
                    loan.lent = lent
            return lent

    @contextmanager
    def time_loop(self, loop: Any, keep_empty: bool) -> Iterator[None]:
        """Record what happens in the block as one run of a `TimeLoop`."""
        start, grouped = loop.time_steps_run, False
        try:
            with self.lock:
                self.before()
                grouped = self.journal.begin_group()
            yield
        finally:
            if grouped:
                with self.lock:
                    try:
                        self.before()
                    finally:
                        self.journal.end_group(loop, loop.time_steps_run - start, keep_empty)

    @contextmanager
    def python_loop(self, cause: Fallback, certain: bool) -> Iterator[None]:
        """Run the block's calls at once, since `cause` keeps a time loop from being replayed.

        If it is `certain` to make calls here, `strict` raises before the block.
        """
        if not (self.options.fast and self.recording):
            yield
            return
        replayer, start = self.deferral.replayer, None
        if certain:
            replayer.fall_back(cause, 0)
        try:
            with self.lock:
                self.flush()
                start = len(self.journal)
                self._python_loops += 1
            yield
        finally:
            if start is not None:
                with self.lock:
                    self._python_loops -= 1
                    made = executions(self.journal.since(start))
                    calls = sum(n for call, n in made.items() if not call.op.external)
                    replayer.fallbacks.charge(cause, calls)
        if calls:
            replayer.fall_back(cause, 0)

    # The end

    def retire(self, handling: int) -> None:
        """Let go of a dropped handling's arrays, now or at the next look.

        The collector calls this at any time: in another thread, or in the middle of a call.
        """
        self._retired.append(handling)
        if self.lock.is_free:
            with self.lock:
                self._forget_retired()

    def _forget_retired(self) -> None:
        retired, self._retired = self._retired, []
        try:
            self.flush()
        finally:
            for handling in retired:
                self.loans.forget(handling)
                self.shelves.clear(handling)

    def snapshot(self) -> Snapshot:
        """Everything recorded so far."""
        with self.lock:
            if self.sketch is None:
                self.before()
            items = self.journal.items()
            replay = self._deferral.account(items) if self._deferral else None
            return Snapshot(items, self.shelves.handlings, self.simulated, replay)

    def stop(self, finish: bool) -> None:
        """From now on, calls only run. Unless `finish`, the queue waits for a look."""
        with self.lock:
            try:
                if finish:
                    self.flush()
            finally:
                self.journal.is_open = self.deferring = False
                self.journal.rewind()
                self.loans.clear()
                RECORDERS.discard(self)
                SIGNAL_GUARD.release()
