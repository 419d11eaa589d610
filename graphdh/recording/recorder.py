"""The life of a recording: its options, the blocks that change how calls are treated, and its end.

What becomes of each call is in call_path.py.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakSet

from graphdh.arrays import Array
from graphdh.ir.observations import Observations
from graphdh.ir.renaming import inverse
from graphdh.options import Options, UsageError
from graphdh.recording.call_path import CallPath, Distribution
from graphdh.recording.captured_body import CapturedBody
from graphdh.recording.followers import Followers
from graphdh.recording.foreign import ForeignArrays, Part
from graphdh.recording.fragment import net_renaming
from graphdh.recording.lock import SIGNAL_GUARD
from graphdh.recording.lowering import executions
from graphdh.recording.memory import BufferMemory
from graphdh.recording.snapshot import Snapshot, Start
from graphdh.recording.watching.watcher import WATCHER


class Recorder(CallPath):
    """Records the calls of one trace, or of one handling outside any trace."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.followers = Followers(self.lock)
        self.foreign = ForeignArrays(self.buffers)
        self._thread = threading.get_ident()
        self.start = Start()
        self.set_options(options)
        _RECORDING.add(self)
        SIGNAL_GUARD.acquire()
        WATCHER.acquire()

    def add_options(self, options: Options) -> None:
        """Turn on what a joining container asks for. All of them are replayed together."""
        with self.lock:
            self.set_options(self.options | options)

    def set_options(self, options: Options) -> None:
        """Go by these from the next call on. To turn one off, flush first."""
        with self.lock:
            WATCHER.stop()
            self.options = options
            if self.options.check and self.is_recording and not self.journal:
                from graphdh.recording.non_finite.journal import Journal

                self.journal = self.execution.journal = Journal(self.buffers)
                self.log.on_external = self.journal.note_external
            if self.options.mpi and not self.agree:
                from graphdh.mpi.meetings import highest  # starts MPI

                self.flush()
                self.agree = highest
                _DISTRIBUTED.add(self)
            is_fast = self.options.fast and self.is_recording
            self._defers = is_fast and not self.agree
            self._defers_on_ranks = is_fast and not self._defers
            self.quiet.configure(is_fast)
            self._runner.forget()
            self._runner.set_budget(0 if self._defers else math.inf)
            if self._deferral:
                self._deferral.reconfigure(self.options)

    def distribute(self, distribution: Distribution) -> None:
        self.distribution = distribution

    # The caller holds the lock.

    def may_quieten(self, arrays: Mapping[Part, Array]) -> bool:
        """Whether a proof holds from this call on, that covers these arrays of the script's."""
        if self.agree or not WATCHER.is_possible:
            return False
        is_alone = len(_RECORDING) == self.is_recording
        others = () if is_alone else [each.foreign for each in all_recorders() if each is not self]
        for part, array in arrays.items():
            is_shared = others and any(each.shares_root_with(array) for each in others)
            if is_shared or not self.foreign.is_private(array, part):
                WATCHER.stop()  # It may be a quiet array under another name, or in another queue.
                return False
        return self.quiet.watch()

    def end_epoch(self) -> None:
        """Layouts or boundaries are changing, after which the same line may mean another op."""
        self.flush()
        self.epoch.end()
        self._forget_shortcuts()

    def forget_running_shortcuts(self) -> None:
        self._runner.forget()

    def let_go(self, memory: BufferMemory) -> None:
        """It has no name in its container any more."""
        self._brief.let_go()
        self.execution.forget()
        if memory.exposed:  # No lease will end to say that it is the script's alone.
            self._leases.forget(memory)

    def update_followers(self, container: int) -> None:
        self.followers.update(container, self.outside_capture)

    # Blocks in which calls are treated differently

    def begin_at_once(self) -> None:
        """No call waits until the matching `end_at_once`."""
        self._at_once += 1
        self._runner.set_budget(math.inf)

    def end_at_once(self) -> None:
        self._at_once -= 1
        if self._defers and not self._at_once:
            self.deferral.admission.begin_anew()

    @contextmanager
    def capturing(self) -> Iterator[CapturedBody]:
        """Record the block's calls without running them. Swaps are undone on exit."""
        with self.lock:
            self.catch_up()
            with self.taking_calls() as body:
                yield body

    @contextmanager
    def taking_calls(self) -> Iterator[CapturedBody]:
        """The same for calls whose views are recorded already. The caller holds the lock."""
        self.captured = body = CapturedBody(self.buffers, self.calls)
        _CAPTURING.append(threading.get_ident())
        try:
            yield body
        finally:
            _CAPTURING.remove(threading.get_ident())
            self.captured = None
            self.buffers.rename(inverse(net_renaming(body.calls)))

    @contextmanager
    def outside_capture(self) -> Iterator[None]:
        """For set-up that a captured call triggers, which is no part of the step."""
        captured, self.captured = self.captured, None
        try:
            yield
        finally:
            self.captured = captured

    @contextmanager
    def refusing_calls(self, message: str) -> Iterator[None]:
        with self.lock:
            self.flush()
            before, self._refusal = self._refusal, message
            try:
                yield
            finally:
                self._refusal = before

    @contextmanager
    def running_op_on(self, memories: Sequence[BufferMemory]) -> Iterator[None]:
        """Kernels that the block calls on these alone are part of one op, and are not recorded."""
        before, self._running_on = self._running_on, memories
        try:
            yield
        finally:
            self._running_on = before

    def is_running_op_on(self, memories: Iterable[BufferMemory]) -> bool:
        return all(each in self._running_on for each in memories)

    # The end. These take the lock themselves.

    def drop_container(self, number: int) -> None:
        """Let go of its arrays, now or at the next host access.

        A finaliser calls this at any time: in another thread, or in the middle of a call.
        """
        self._dropped.append(number)
        if self.lock.is_free:
            with self.lock:
                self._forget_dropped()

    def snapshot(self) -> Snapshot:
        """Everything recorded so far."""
        with self.lock:
            if self.captured is None and not self._refusal:
                self.catch_up()
            items = self.log.items()
            replay = self._deferral.account(items) if self._deferral else None
            observed = self.journal.observations() if self.journal else Observations()
            observed = replace(observed, timed=tuple(self.calls.timed))
            containers, simulated = self.buffers.containers, self.options.simulate_gpu
            return Snapshot(items, containers, simulated, replay, self.start, observed=observed)

    def clear(self) -> None:
        """Forget the calls so far, and what became of them. The arrays stay as they are."""
        with self.lock:
            if self.log.is_in_loop_run:
                raise UsageError("a recording cannot be cleared while a time loop runs")
            self.catch_up()
            done = self.start.executions + executions(self.log.items())
            self.start, self._deferral = Start(self.buffers.by_name(), done), None
            self.log.clear()
            self._forget_shortcuts()
            self._runner.set_budget(0 if self._defers else math.inf)
            self.execution.forget()
            if self.journal:
                self.journal.clear()

    def stop(self, finish: bool) -> None:
        """From now on, calls only run. Unless `finish`, the queue waits for a host access."""
        with self.lock:
            try:
                if finish:
                    self.flush()
            finally:
                self._defers = self._defers_on_ranks = False
                self.log.close()
                if self.journal:
                    self.journal.close()
                self._brief.forget()
                self._forget_shortcuts()
                self.execution.natively = None
                self.execution.forget()
                self._leases.forget_all()
                _RECORDING.discard(self)
                _DISTRIBUTED.discard(self)
                SIGNAL_GUARD.release()
                WATCHER.release()


_RECORDING: WeakSet[Recorder] = WeakSet()
_DISTRIBUTED: WeakSet[Recorder] = WeakSet()
_CAPTURING: list[int] = []
"""The threads that are capturing a body."""


def all_recorders() -> list[Recorder]:
    return list(_RECORDING)


def recorders_of_this_thread() -> list[Recorder]:
    return [each for each in list(_RECORDING) if each._thread == threading.get_ident()]


def flush_all() -> None:
    for recorder in list(_RECORDING):
        if recorder.waiting:
            with recorder.lock:
                recorder.flush()


def run_queues_before_clock(least_seconds: float) -> None:
    """Those with more estimated work than this. A recorder's own reading of a clock runs none."""
    for recorder in list(_RECORDING):
        if recorder.waiting and not recorder.lock.is_held():
            with recorder.lock:
                if recorder.waiting + recorder.log.expected.seconds_taken > least_seconds:
                    recorder._run_queue_for_script()


def distributed_recorder() -> Recorder | None:
    """One that records on MPI ranks, if any does."""
    return next(iter(_DISTRIBUTED), None)


def is_capturing() -> bool:
    """In this thread."""
    return bool(_CAPTURING) and threading.get_ident() in _CAPTURING
