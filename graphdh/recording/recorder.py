"""The one path of every call: settle views, run or defer, append to the roller."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from sys import _getframe
from types import CodeType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

from graphdh.ir.buffer import Name, Operand, Side
from graphdh.ir.ops import Site, Window
from graphdh.ir.rolling import Roller
from graphdh.options import Options, UsageError
from graphdh.recording.call import Call, Group, Items, Scalars, Shelf, Symbol
from graphdh.recording.foreign import ForeignArrays, Generations, IndexList
from graphdh.recording.fragment import Renaming
from graphdh.recording.loans import Loan, Loans
from graphdh.recording.signals import Agree, held_signals
from graphdh.recording.sites import current_site, user_frame
from graphdh.recording.snapshot import Snapshot
from graphdh.recording.storage import Storage
from graphdh.recording.tape import Tape

if TYPE_CHECKING:
    from graphdh.recording.deferral import Deferral
    from graphdh.recording.sketch import Sketch
    from graphdh.replay.replayer import Replayer


class NotCapturable(UsageError):
    """Something was done inside `dh.capture()` that cannot wait."""


RECORDERS: WeakSet[Recorder] = WeakSet()
"""Those that are recording."""


class Recorder:
    """Records the calls of one trace, or of one handling outside any trace."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.lock = threading.RLock()
        self.thread = threading.get_ident()
        self.recording = True
        self.simulated = False
        self.shelves: dict[tuple[int, Side], Shelf] = {}
        self.fields: list[Mapping[str, Any]] = []
        """Of each handling, in the order in which they were made."""
        self.generations = Generations()
        self.foreign = ForeignArrays(self.generations)
        self.loans = Loans()
        self.enclosed: Sequence[Storage] = ()
        """The arrays of the op that is running: a kernel called on these alone is part of it."""
        self.sketch: Sketch | None = None
        self.epoch = 0
        """Counts the changes after which the same line may mean another op."""
        self.hot: dict[Hashable, Any] = {}
        """Calls by the instruction that makes them, for this epoch."""
        self.deferring = options.fast
        self.tape = Tape()
        self.replayer: Replayer | None = None
        """Set before the first call to replay with another than the serial one."""
        self.agree: Agree | None = None
        """Under MPI. All ranks must run a loop the same way, and equally far."""
        self._deferral: Deferral | None = None
        self._roller: Roller[Symbol] = Roller()
        self._executed = 0
        """How many of the roller's symbols have run, if any is queued."""
        self._queued = 0.0
        """The estimated seconds of those that have not."""
        self._flushing = False
        self._outer: list[tuple[int, Roller[Symbol]]] = []
        """The thread and the roller around each time loop that is running."""
        self._symbols: dict[Hashable, Any] = {}
        self._codes: dict[int, CodeType] = {}
        self._retired: list[int] = []
        RECORDERS.add(self)

    # Finding the call

    def again(self, subject: Hashable, given: Mapping[str, Any] | None) -> bool:
        """Submit the call that the caller's caller made last time, if there is one."""
        frame = _getframe(2)
        known = self.hot.get((frame.f_lasti, id(frame.f_code), subject))
        if known is None or not (known.given == given or known.reassign(given)):
            return False
        self.submit(known)
        return True

    def routine(self, subject: Hashable, make: Callable[[], Call]) -> None:
        """Submit a call without scalars, and let `again` know it."""
        self.submit(self.hot.get(self.hot_key(subject)) or self.remember(subject, make()))

    def remember(self, subject: Hashable, call: Call) -> Call:
        frame = user_frame()
        call.code, call.lasti, call.subject = frame.f_code, frame.f_lasti, subject
        self.hot[self.hot_key(subject)] = call
        return call

    def hot_key(self, subject: Hashable) -> Hashable:
        frame = user_frame()
        self._codes[id(frame.f_code)] = frame.f_code  # so that no other code gets its id
        return frame.f_lasti, id(frame.f_code), subject

    def intern(self, site: Site, key: Hashable, build: Callable[[], Call]) -> Call:
        """The one call that has this key at this line."""
        call: Call | None = self._symbols.get((site, key))
        if call is None:
            call = self._symbols[site, key] = build()
            call.site = site
        return call

    def new_epoch(self) -> None:
        self.flush()
        self.hot.clear()
        self.epoch += 1

    # Running it

    def submit(self, call: Call, lists: Mapping[IndexList, Any] | None = None) -> None:
        """Record a call that knows how to run, and run it now or later, with these index lists."""
        with self.lock:
            if self.tape.loaded:
                if self.tape.takes_call(call):
                    return
                with held_signals():
                    self._queued += self.tape.rewind(self._roller)
            if self.sketch is not None:
                self.sketch.add(call)
                return
            held = self.loans.settle(self, call.operands) if self.loans else ()
            if self.deferring and self.deferral.admits(call, held):
                self._defer(call)
                if lists:
                    self.deferral.lists.update(lists)
                return
            if self._queued:
                self.flush()
            assert call.run
            if call.count < call.next_sample:
                call.run(call.scalars)
            else:
                call.timed(call.run, call.scalars)
            self.append(call)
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
            if reason and self.deferring:
                self.deferral.refuse(call, lambda: reason)
            held = self.loans.settle(self, call.operands) if self.loans else ()
            for view in views:
                self.append(view)
            result = action and (action() if call.count < call.next_sample else call.timed(action))
            if scalars:
                call.assign(scalars)
            self.append(call)
            if held:
                self.after(held)
            return result

    def before(self, operands: Iterable[Operand] = ()) -> Sequence[Loan]:
        """Bring arrays and trace up to date for something that cannot wait."""
        self._catch_up()
        return self.loans.settle(self, operands) if self.loans else ()

    def _catch_up(self, look: bool = True) -> None:
        if self.sketch is not None:
            raise NotCapturable(
                "dh.capture() records calls without running them, so it can hold only kernel "
                "calls, exchanges, swaps, transfers and fills: move this line out of the block"
            )
        if self._queued or self._retired:
            self.flush()
        if look and self._deferral:
            self._deferral.look()

    def after(self, held: Iterable[Loan]) -> None:
        if self.options.check:
            for loan in held:
                loan.remember_values()

    def append(self, call: Call) -> None:
        """Record a call that has run. Nothing may be queued."""
        if self.recording and not self._roller.follows(call):
            with held_signals():  # the roller rearranges itself, which Ctrl-C must not cut short
                self._roller.append(call)
                call.count += 1
        else:
            call.count += 1

    def append_loop(self, body: tuple[Call, ...], count: int, steps: int | None) -> None:
        self._roller.repeat(body, count, steps)
        for call in body:
            call.count += count

    def _defer(self, call: Call) -> None:
        limit = self.deferral.limit
        # A queue that ends with an iteration is one clean loop.
        if self._queued >= (2 * limit if self._roller.mid_iteration else limit):
            self.flush()
        if not self._queued:
            self._executed = len(self._roller)
        with nullcontext() if self._roller.expects(call) else held_signals():
            self._roller.append(call)
            call.count += 1
            self._queued += call.cost
            if call.swaps:
                shelf, first, second = call.swaps
                shelf[first], shelf[second] = shelf[second], shelf[first]
        cycle: list[Any] = self._roller.expected
        # Having been deferred once in this queue, the calls may all be deferred again.
        if 0 < len(cycle) <= len(self._roller) - self._executed and self.loans.spare(self, cycle):
            self.tape.load(cycle, limit - self._queued)

    def flush(self) -> None:
        """Run what is queued."""
        if self._queued:
            with self.lock, held_signals():
                estimate, self._queued = self._queued + self.tape.rewind(self._roller), 0.0
                items = self._roller.last(len(self._roller) - self._executed)
                self._flushing = True
                try:
                    if estimate:
                        self.deferral.run(self, items, estimate)
                finally:
                    self._flushing = False
        while self._retired:
            self._forget(self._retired.pop())

    @property
    def deferral(self) -> Deferral:
        if self._deferral is None:
            from graphdh.recording.deferral import Deferral  # the optimiser is slow to import

            self._deferral = Deferral(self.options, self.replayer)
        return self._deferral

    def enclosing(
        self, storages: Sequence[Storage], action: Callable[[Any], object], array: Any
    ) -> None:
        before, self.enclosed = self.enclosed, storages
        try:
            action(array)
        finally:
            self.enclosed = before

    def fall_back(self, reason: str, site: Site | None) -> None:
        if self.options.fast and self.recording:
            self.deferral.replayer.fall_back(reason, site)

    def lend(self, storage: Storage, window: Window | None = None, writable: bool = True) -> Any:
        """The array, or this view of it, for the script to keep as long as it likes."""
        with self.lock:
            self._catch_up()
            if self.recording:
                self.loans.open(storage, current_site(), writable, self.options.check)
            return storage.lend(window, writable)

    @contextmanager
    def time_loop(self, loop: Any, keep_empty: bool, obstacle: str | None) -> Iterator[None]:
        """Record what happens in the block as one run of a `TimeLoop`.

        `obstacle` is what keeps the loop from being replayed. Its calls then run at once.
        """
        if not self._open_group():  # another thread's loop gets the calls; the order is right
            yield
            return
        start, deferring = loop.time_steps_run, self.deferring
        self.deferring = deferring and not obstacle
        try:
            yield
        finally:
            with self.lock:
                try:
                    self.before()
                finally:
                    items, self._roller = self._roller.items(), self._outer.pop()[1]
                    self.deferring = deferring and self.recording
                    if items or keep_empty:
                        self._append_group(items, loop.time_steps_run - start, loop)
        if obstacle and items:
            self.fall_back(obstacle, current_site())

    def _open_group(self) -> bool:
        thread = threading.get_ident()
        with self.lock:
            if not self.recording or (self._outer and self._outer[-1][0] != thread):
                return False
            self.before()
            self._outer.append((thread, self._roller))
            self._roller = Roller()
            return True

    def _append_group(self, items: Items, steps: int, loop: Any) -> None:
        site = current_site()
        group = self._symbols.setdefault((site, items, steps), Group(items, steps, site, ref(loop)))
        group.timeloop = ref(loop)
        self._roller.append(group)

    # Names

    def shelf(self, name: Name) -> Shelf:
        return self.shelves[name.handling, name.side]

    def storage(self, operand: Operand) -> Storage | None:
        if isinstance(operand, Name):
            return self.shelf(operand).get(operand.array)
        owner = self.generations.owners.get(operand)
        return owner if isinstance(owner, Storage) else None

    def bearer(self, storage: Storage) -> str | None:
        """The array name that denotes the storage now."""
        for name, each in self.shelves[storage.buffer.handling, storage.buffer.side].items():
            if each is storage:
                return name
        return None

    def name_of(self, storage: Storage) -> Name | None:
        name = self.bearer(storage)
        return None if name is None else Name(storage.buffer.handling, name, storage.buffer.side)

    def twin(self, storage: Storage) -> Storage | None:
        name = self.name_of(storage)
        return self.storage(name.twin) if name else None

    def field(self, name: Name) -> Any:
        return self.fields[name.handling].get(name.array)

    def rename(self, change: Renaming) -> None:
        moved = [(name, self.shelf(source)[source.array]) for name, source in change.items()]
        for name, storage in moved:
            self.shelf(name)[name.array] = storage

    def retire(self, handling: int) -> None:
        """Let go of a dropped handling's arrays. The collector may call this at any time."""
        if self._queued or self._flushing:
            self._retired.append(handling)
        else:
            self._forget(handling)

    def _forget(self, handling: int) -> None:
        for storage in [each for each in self.loans if each.buffer.handling == handling]:
            self.loans.pop(storage, None)
        for side in Side:
            self.shelves[handling, side].clear()

    # Results

    def snapshot(self) -> Snapshot:
        """Everything recorded so far."""
        with self.lock:
            if self.sketch is None:
                self.before()
            rollers = [*(roller for _, roller in self._outer), self._roller]
            items = tuple(item for roller in rollers for item in roller.items())
            replay = self._deferral.account() if self._deferral else None
            return Snapshot(items, len(self.fields), self.simulated, replay)

    def stop(self, finish: bool) -> None:
        """From now on, calls only run. Unless `finish`, the queue waits for a look."""
        with self.lock:
            try:
                if finish:
                    self.flush()
            finally:
                self.recording = self.deferring = False
                self._queued += self.tape.rewind(self._roller)
                self.loans.clear()
                RECORDERS.discard(self)
