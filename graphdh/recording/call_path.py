"""The one path of every call.

    submit(call) ─┬─ expected next ──────────► count it down                  gates/
                  ├─ a body is being captured ► add it, and run nothing       captured_body.py
                  └─ record the script's views                                leases.py
                       ├─ `fast`, and it may wait ► enqueue it until `flush`  deferral.py
                       └─ otherwise ──────────────► run it now, and log it    execution.py

`perform` is for what can never wait, such as a host access. The caller then brings the action.
`run_beside_queue` is for a kernel on the script's own arrays alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Protocol, TypeVar

from graphdh.arrays import Array
from graphdh.gpu import catching_up
from graphdh.ir.buffer import Buffer, Operand
from graphdh.ir.ops import Window
from graphdh.ir.program import Fallback
from graphdh.options import Options, UsageError
from graphdh.recording.brief_leases import BriefLeases
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, KnownCalls, Scalars
from graphdh.recording.call_log import CallLog
from graphdh.recording.captured_body import CapturedBody, foreign_arrays
from graphdh.recording.compiled_gates.running import LESSON, Runner, fresh_lesson
from graphdh.recording.execution import Execution
from graphdh.recording.held import QuietArrays
from graphdh.recording.instructions import Epoch
from graphdh.recording.leases import Leases
from graphdh.recording.lock import SIGNAL_GUARD, CallLock
from graphdh.recording.memory import BufferMemory
from graphdh.recording.signals import Agree
from graphdh.recording.watching.watcher import WATCHER

if TYPE_CHECKING:
    from graphdh.recording.deferral import Deferral
    from graphdh.recording.non_finite.journal import Journal

T = TypeVar("T")

NO_ARRAYS: Mapping[str, Array] = {}
_OFTEN, _VERY_OFTEN = 32, 150
"""A call that has run at once so often gets gates, if they are compiled; and has them compiled."""


class NotCapturable(UsageError):
    """Something was done inside `dh.capture()` that cannot wait."""


class Distribution(Protocol):
    """Under MPI, it sees each call first, and puts in the exchanges between ranks that it needs.

    Under `fast`, calls wait in its backlog and not in the queue, which one rank alone cannot run.
    """

    waiting: float
    """The estimated seconds of the backlog."""
    is_running: bool
    """Whether it is working through that."""

    def may_take(self, call: Call, passed: Mapping[str, Array]) -> bool: ...

    def take(self, call: Call, passed: Mapping[str, Array], /) -> None: ...

    def note_one_by_one(self, cause: Fallback) -> None: ...

    def flush(self) -> None: ...

    def before(self, call: Call) -> None: ...

    def before_loop(
        self, body: CapturedBody, count: int
    ) -> tuple[CapturedBody, Callable[[int], None]]:
        """The body to run in its place, and a function that hears of the iterations run."""


class CallPath:
    """The part of a `Recorder` that calls go through."""

    def __init__(self) -> None:
        self.lock = CallLock()
        self.epoch = Epoch()
        self.buffers = Buffers()
        self.calls = KnownCalls(self.buffers)
        self.execution = Execution(self.buffers)
        self.log = CallLog(self.lock)
        self.journal: Journal | None = None
        """Under `check`: it must hear of every call before that runs, to trace a NaN."""
        self.captured: CapturedBody | None = None
        """The body that takes the calls, while one is being captured."""
        self.options = Options()
        self.agree: Agree | None = None
        """Under MPI. All ranks must run a loop the same way, and equally far."""
        self.quiet = QuietArrays(self.lock, self._run_queue_for_script)
        self._leases = Leases(self.buffers, self.calls, self.log, self.quiet)
        self.distribution: Distribution | None = None
        self._brief = BriefLeases(self._leases, self.log, self.buffers, self.epoch)
        self._runner = Runner(self.lock, self.log, self.execution, self._brief, self._leases)
        self._deferral: Deferral | None = None
        self._defers = self._defers_on_ranks = False
        self._at_once = 0
        """How many blocks are open whose calls must not wait."""
        self._refusal: str | None = None
        self._running_on: Sequence[BufferMemory] = ()
        self._dropped: list[int] = []

    @property
    def lets_calls_wait(self) -> bool:
        return self._defers and not self._at_once

    @property
    def uses_backlog(self) -> bool:
        """Whether a call that is made now may wait in the distribution's."""
        is_put_aside = self._at_once or self.captured is not None or self._refusal
        is_free = self.distribution is not None and not self.distribution.is_running
        return self._defers_on_ranks and is_free and not is_put_aside

    @property
    def waiting(self) -> float:
        """The estimated seconds of the calls that have not run."""
        return self.distribution.waiting if self.distribution else self.log.waiting

    @property
    def is_recording(self) -> bool:
        return self.log.is_open

    @property
    def deferral(self) -> Deferral:
        if self._deferral is None:
            from graphdh.recording.deferral import Deferral  # The optimiser is slow to import.

            self._deferral = Deferral(
                self.options, self.buffers, self.log, self.execution, self._runner
            )
        return self._deferral

    # Calls. The caller holds the lock.

    def assign(
        self, call: Call, scalars: Scalars, keywords: Mapping[str, object] | None = None
    ) -> None:
        """Set the scalars of the call's next execution, and of those after it."""
        call.assign(scalars, self.log.expected.times_taken(call), keywords)

    def submit(
        self, call: Call, passed: Mapping[str, Array] = NO_ARRAYS, views: Iterable[Call] = ()
    ) -> None:
        """Record a call, and run it now or later.

        `passed` has a launch's index lists, by field. A captured body takes any other arrays too,
        and the `views` that stand for the script's use of those.
        """
        log = self.log
        if log.expected.loaded:
            if log.expected.takes(call):
                return
            log.stop_expecting()
        if self._refusal:
            raise NotCapturable(self._refusal)
        if self.distribution and self._is_left_to(self.distribution, call, passed):
            return
        if self.captured is not None:
            self.captured.add(call, passed, views)
            if call.swaps:
                self.execution.run(call, call.scalars, passed)
            return
        held = self.settle_leases(call.operands, not self.agree)
        if self._defers and not self._at_once:
            deferral = self._deferral or self.deferral
            if held and not call.stock.refusal:
                deferral.admission.refuse(call, held[0].holder, self._leases.why_held, held[0])
            elif deferral.admission.admits(call):
                self._enqueue(call, passed, deferral)
                return
        if log.waiting:
            self.flush()
        self.run_now(call, passed)
        if not call.count % _OFTEN:
            self._ask_for_gates(call)
        if LESSON:
            if held or self.agree or call.stock.waits_on is not None:
                LESSON.clear()
            else:
                self._runner.attend(call, passed)
        if held:
            self.after_op(held)

    def _is_left_to(
        self, distribution: Distribution, call: Call, passed: Mapping[str, Array]
    ) -> bool:
        """Whether the call is in its backlog now, or is one that it makes to work through that."""
        if self.uses_backlog and distribution.may_take(call, passed):
            if not (held := self.settle_leases(call.operands, watch=True)):
                distribution.take(call, passed)
                return True
            distribution.note_one_by_one(self._leases.why_held(held[0]))
        distribution.before(call)
        if distribution.is_running and self.captured is None:
            self.run_now(call, passed)  # The script's views were recorded as it made its call.
            return True
        return False

    def run_now(self, call: Call, passed: Mapping[str, Array]) -> None:
        """Nothing may be waiting before it, and the script's views must be recorded."""
        if call.count < call.next_sample:
            self.execution.run(call, call.scalars, passed)
        else:
            call.timed(self.execution.run, call, call.scalars, passed)
        self.log.append(call)

    def settle_leases(self, operands: Iterable[Operand], watch: bool) -> Sequence[BufferMemory]:
        """Record the script's views. Gives those of the operands that it may use at any time."""
        leases = self._leases
        if self._brief.taken:
            self._brief.settle()
        return leases.settle(operands, self.options.check, self.flush, watch) if leases.open else ()

    def _ask_for_gates(self, call: Call) -> None:
        if self.is_recording and not self.agree:
            from graphdh.recording.compiled_gates.installation import GATES  # slow to import

            GATES.install([call], builds=call.count >= _VERY_OFTEN, wait=False)

    def _enqueue(self, call: Call, passed: Mapping[str, Array], deferral: Deferral) -> None:
        log = self.log
        LESSON.clear()
        if log.waiting and not deferral.has_room_for(call, passed):
            self.flush()
            self.quiet.let_collector_run()
        begins = not log.waiting
        log.enqueue(call)
        if passed:
            deferral.keep_lists(call, passed)
        if begins:
            deferral.expect_rest(call, self._leases.are_clear_of)
            if log.expected.loaded:
                return
        cycle, laps = log.next_iteration
        if cycle and self._leases.are_clear_of(cycle):
            deferral.expect_loop(cycle, laps)

    def perform(
        self,
        call: Call,
        action: Callable[[], T],
        scalars: Scalars | None = None,
        *,
        views: Iterable[Call] = (),
        reason: str | None = None,
    ) -> T:
        """Run `action` now, and record it as `call`, after `views`.

        `reason` says why a call of a kind that could wait does not. Without one, it is a host
        access.
        """
        if self.distribution and self.captured is None:
            self.distribution.before(call)
        held = self.catch_up(call.operands, host_access=not reason)
        if reason and self._defers and not self._at_once:
            self.deferral.admission.refuse(call, call, Fallback, reason, call.site)
        for view in views:
            self.log.append(view)
        if self.journal and not call.op.external:
            self.journal.before(call, call.scalars)
        self._at_once += 1  # The action may make calls of its own.
        timed = action if call.count < call.next_sample else partial(call.timed, action)
        try:
            result = self.lock.lend(timed) if call.op.external else self.execution.on_stock(timed)
        finally:
            self._at_once -= 1
        if scalars:
            call.assign(scalars)
        self.log.append(call)
        if held:
            self.after_op(held)
        return result

    def run_beside_queue(
        self,
        calls: Sequence[Call],
        kernel: Callable[..., None],
        keywords: Mapping[str, object],
        reason: str,
    ) -> None:
        """Run a kernel now, and record it as the last of `calls`. `reason` says why it can't wait.

        It must use no container's array. Nothing that is queued can then tell whether it ran first,
        so the queue goes on waiting.
        """
        call = calls[-1]
        if self.log.waiting and not self.deferral.bare.keys().isdisjoint(call.operands):
            self.flush()
        if self._defers and not self._at_once:
            (self._deferral or self.deferral).admission.note_beside(call, reason)
        if self.journal:
            for each in calls:
                self.journal.before(each, each.scalars)
        start = perf_counter()
        if call.count < call.next_sample:
            kernel(**keywords)
        else:
            call.timed(kernel, **keywords)
        self.execution.seconds += perf_counter() - start
        self._log_beside(calls)

    def _log_beside(self, calls: Sequence[Call]) -> None:
        """Record calls that have run, and that are nothing to the queue."""
        log = self.log
        LESSON.clear()
        if self.distribution:
            self.distribution.flush()
        for each in calls:
            if not log.waiting:
                log.append(each)
            elif not (log.expected.loaded and log.expected.takes(each)):
                log.stop_expecting()
                self.deferral.leave_out(calls)
                self._enqueue(each, NO_ARRAYS, self.deferral)

    def submit_on_quiet(
        self,
        call: Call,
        passed: Mapping[str, Array],
        views: Sequence[Call],
        wholes: Mapping[Buffer, Array],
    ) -> None:
        """Submit a launch that `waits_on` arrays of the script's, which are quiet after `views`."""
        if views:
            if self.journal:  # It must hear of them in order.
                self.flush()
            self._log_beside(views)
        self.submit(call, passed)
        if self.log.waiting:
            self.quiet.may_wait = True
            (self._deferral or self.deferral).bare.update(wholes)

    def submit_reduction(
        self, call: Call, results: Mapping[str, Array], views: Sequence[Call]
    ) -> None:
        """Submit a kernel that puts `results` into whole arrays of the script's, and run the queue.

        As the last of the queue, it can join the sweep of the kernel before it.
        """
        lesson = fresh_lesson()
        if not self._refusal:
            if self.journal:
                for view in views:
                    self.journal.note_external(view.op)
            self._log_beside(views)
        self.submit(call, results)
        if waits := self.log.waiting:
            self.deferral.bare.update(foreign_arrays(call, results, self.buffers))
        self._run_queue(host_access=True)
        if lesson and not (waits or self.agree):
            self._runner.attend_access(lesson, (*views, call), results)

    def note(self, call: Call) -> None:
        """Record a call whose work is done apart."""
        held = self.catch_up(call.operands)
        self.log.append(call)
        if held:
            self.after_op(held)

    def lease(
        self,
        memory: BufferMemory,
        window: Window | None = None,
        writable: bool = True,
        name: str | None = None,
        noting: Sequence[Call] = (),
    ) -> Array:
        """The array, or this view of it, for the script to keep as long as it likes.

        A method that does nothing else gives the `name` by which the script asked for the array,
        and any calls that it would be `noting` first.
        """
        lesson = name and fresh_lesson()
        for call in noting:
            self.note(call)
        self._run_queue(host_access=True)
        view = self._brief.give(memory, name, window, writable, self.options.check)
        if lesson and name and (lending := self._brief.last_lending(name, window)):
            self._runner.attend_access(lesson, noting, NO_ARRAYS, lending)
        return view

    @property
    def has_new_leases(self) -> bool:
        """Whether the script has taken one since the last call."""
        return bool(self._brief.taken) or self._leases.is_any_fresh

    def knows_leases_of(self, memory: BufferMemory) -> bool:
        self._brief.hand_over()
        return memory in self._leases.open

    def catch_up(
        self, operands: Iterable[Operand] = (), host_access: bool = True
    ) -> Sequence[BufferMemory]:
        """Bring arrays and trace up to date for something that cannot wait.

        Gives those of the operands that the script holds, for `after_op`.
        """
        self._run_queue(host_access)
        return self.settle_leases(operands, watch=False)

    def after_op(self, held: Iterable[BufferMemory]) -> None:
        if self.options.check:
            self._leases.copy_values(held)

    def _run_queue(self, host_access: bool) -> None:
        LESSON.clear()
        if self.captured is not None or self._refusal:
            raise NotCapturable(
                "dh.capture() records calls without running them, so it can hold only kernel "
                "calls, exchanges, swaps, transfers and fills: move this line out of the block"
            )
        WATCHER.stop()  # Proven code never gets here, unless a call turns out to be irregular.
        if self._dropped:
            self._forget_dropped()
        self._run_queue_for_script(host_access)

    def _run_queue_for_script(self, host_access: bool = True) -> None:
        if self.log.waiting or self.distribution:
            self.flush()
        if host_access and self._deferral:
            self._deferral.admission.note_host_access()

    def flush(self) -> None:
        """Run what is queued."""
        if self.distribution:
            self.distribution.flush()
        if self.log.waiting:
            SIGNAL_GUARD.wrap_earlier_handlers()
            if self.quiet.saved:
                self.quiet.undo_stores()
            if (items := self.log.dequeue()) and self.calls.gpus:
                with catching_up(self.calls.gpus):
                    self.deferral.run(items)
            elif items:
                (self._deferral or self.deferral).run(items)

    def _forget_shortcuts(self) -> None:
        self._brief.let_go()
        self._runner.forget()
        if self._deferral:
            self._deferral.forget()

    def _forget_dropped(self) -> None:
        dropped, self._dropped = self._dropped, []
        try:
            self.flush()
        finally:
            self.execution.forget()
            self._forget_shortcuts()
            self._brief.hand_over()
            for number in dropped:
                for memory in self.buffers.clear_container(number):
                    self._leases.forget(memory)
                    if self.journal:
                        self.journal.note_dropped(memory.buffer)
