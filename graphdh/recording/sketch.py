"""A step that is recorded without running, and then run many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.ops import Swap
from graphdh.ir.program import Fallback
from graphdh.ir.renaming import inverse
from graphdh.ir.rolling import Repeat
from graphdh.recording.call import Call, Scalars
from graphdh.recording.fragment import renaming
from graphdh.recording.lock import SIGNAL_GUARD
from graphdh.recording.signals import agreed_stop
from graphdh.recording.storage import Storage, geometry, is_ordinary, overlap
from graphdh.recording.threads import script_has_other_threads

if TYPE_CHECKING:
    from graphdh.recording.recorder import Recorder


_LEAST_SECONDS = 0.02
"""A run goes on for so long whoever waits, so that a rapid timer cannot starve it."""
_SECONDS_BESIDE_THREADS = 0.5
"""Another thread may change a loop's calls without a word, so a run then ends this often."""


class _Step(NamedTuple):
    call: Call
    scalars: Scalars
    run: Callable[[Scalars], object]


class Sketch:
    """The calls of one iteration. Unlike the trace, it keeps their arrays alive."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.steps: list[_Step] = []
        self.guards: list[Callable[[], bool]] = []
        """Each is true for as long as the calls still mean what they did."""
        self._others: dict[Buffer, Any] = {}
        self._pinned: set[object] = set()
        self._views: dict[Call, None] = {}

    @property
    def body(self) -> tuple[Call, ...]:
        return tuple(step.call for step in self.steps)

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Take the calls made in the block. Swaps act until it ends, as later calls expect."""
        recorder = self.recorder
        with recorder.lock:
            recorder.before()
            recorder.sketch = self
            try:
                yield
            finally:
                recorder.sketch = None
                recorder.shelves.rename(inverse(renaming(self.body)))

    def layouts(self) -> list[object]:
        """Of the arrays that it uses by name. While these stay, its ops fit."""
        storages = (self.recorder.shelves.storage(o) for call in self.body for o in call.operands)
        return [storage and geometry(storage.buffer) for storage in storages]

    def add(
        self,
        call: Call,
        run: Callable[[Scalars], object] | None = None,
        others: Mapping[Buffer, Any] | None = None,
        views: Iterable[Call] = (),
    ) -> None:
        scalars = call.scalars
        if any(step.call is call and step.scalars != scalars for step in self.steps):
            # One line with two values in a step becomes two calls, each with a constant.
            assert call.site
            original = call
            call = self.recorder.intern(
                call.site, (call, len(self.steps)), lambda: replace(original)
            )
        action = run or call.run
        assert action
        self.steps.append(_Step(call, scalars, action))
        pinned = (operand for operand in call.operands if isinstance(operand, Buffer))
        self._pinned.update(map(self.recorder.shelves.storage, pinned))
        self._views.update(dict.fromkeys(views))
        for buffer, array in (others or {}).items():
            self._others[buffer] = array
            if buffer.origin is Origin.INDEX_LIST:
                known = self.recorder.shelves.generations.owners[buffer]
                self.guards.append(lambda k=known, a=array: k.is_current(a))  # type: ignore[misc]
        if call.swaps:
            action(scalars)

    def run_some(
        self,
        count: int,
        native: bool,
        steps: int | None = None,
        progress: Callable[[int], None] = lambda iterations: None,
    ) -> int:
        """Run and record `count` iterations, or fewer if a handler or a thread wants its turn.

        Gives their number, which is at least one. The caller holds the lock. It lets go of that
        before it asks for the rest, and must then expect that the step has changed.
        """
        recorder, body, agree = self.recorder, self.body, self.recorder.agree
        on_any_rank = agree or bool
        if not (body or agree):
            progress(count)
            return count
        SIGNAL_GUARD.wrap_earlier_handlers()
        watched = script_has_other_threads()
        stop, left = self._stop_test(watched), count
        while left and (left == count or not stop()):
            held = recorder.before([operand for call in body for operand in call.operands])
            for view in self._views:
                recorder.journal.append(view)
            for call, scalars, _ in self.steps:
                call.assign(scalars)
            refusals = list(self._refusals(watched)) if native and body else []
            for cause in refusals:
                recorder.deferral.replayer.fall_back(cause, 0)
            try:
                if not native or on_any_rank(bool(refusals) or not body):
                    done = self._on_stock(left, stop, steps, progress)
                elif on_any_rank(not all(call.proven or call.count for call in body)):
                    done = self._on_stock(1, stop, steps, progress)
                else:
                    done = self._replay(left, stop, steps, progress)
                    done = done or self._on_stock(1, stop, steps, progress)
            finally:
                recorder.after(held)
            for cause in refusals:
                recorder.deferral.replayer.fallbacks.charge(cause, done * len(body))
            left -= done
        if agree:
            recorder.lock.run_handlers_on_all_ranks(agree)
        return count - left

    def _stop_test(self, watched: bool) -> Callable[[], bool]:
        lock, agree, start = self.recorder.lock, self.recorder.agree, perf_counter()

        def wanted() -> bool:
            if lock.wanted:
                return perf_counter() > start + _LEAST_SECONDS
            return watched and perf_counter() > start + _SECONDS_BESIDE_THREADS

        return (lambda: agreed_stop(wanted(), agree)) if agree else wanted

    def _refusals(self, watched: bool) -> Iterator[Fallback]:
        """What keeps the step on stock kernels."""
        yield from (Fallback(call.refusal, call.site) for call in self.body if call.refusal)
        site, used, written = self.body[0].site, self._storages(False), self._storages(True)
        arrays = {each.buffer: each.array for each in used} | self._others
        for (a, first), (b, second) in combinations(arrays.items(), 2):
            if Origin.FOREIGN in (a.origin, b.origin) and overlap(first, second):
                yield Fallback(f"{a.array!r} and {b.array!r} share memory: give each its own", site)
        for each in written:
            if not is_ordinary(each.array):
                yield Fallback(
                    f"the loop writes {each.buffer.array!r}, which is read-only or has a class "
                    "with its own assignment: use a plain, writable array",
                    site,
                )
        if watched and (visible := [each.buffer.array for each in written if each.leased]):
            yield Fallback(
                f"another thread runs while the script holds {visible[0]!r}, and must see each "
                "step: end the thread, or add dh.run_kernel and dh.swap themselves to the loop "
                "and keep no view",
                site,
            )

    def _storages(self, written: bool) -> list[Storage]:
        """Those that the step uses, or those that it may write under any of their names."""
        ops = [call.op for call in self.body]
        operands = [e.operand for op in ops for e in op.effects if e.may_write or not written]
        operands += (name for op in ops if isinstance(op, Swap) for name in (op.first, op.second))
        return list(filter(None, dict.fromkeys(map(self.recorder.shelves.storage, operands))))

    def _replay(
        self,
        count: int,
        stop: Callable[[], bool],
        steps: int | None,
        progress: Callable[[int], None],
    ) -> int:
        recorder, body = self.recorder, self.body
        loop = Repeat(count, body, steps)
        done = recorder.deferral.repeat(recorder.shelves, loop, self._others, stop)
        recorder.shelves.rename(renaming((Repeat(done, body),)))
        recorder.journal.append_loop(body, done, steps)
        progress(done)
        return done

    def _on_stock(
        self,
        count: int,
        stop: Callable[[], bool],
        steps: int | None,
        progress: Callable[[int], None],
    ) -> int:
        done = begun = 0
        try:
            while done < count and not (done and stop()):
                sampled = not done & (done - 1)
                for call, scalars, run in self.steps:
                    if sampled and call.count + done >= call.next_sample:
                        call.timed(run, scalars)
                    else:
                        run(scalars)
                    begun += 1
                done, begun = done + 1, 0
        finally:  # If a call raises, those before it have run, as on stock.
            if self.body:
                self.recorder.journal.append_loop(self.body, done, steps)
            for call in self.body[:begun]:
                self.recorder.journal.append(call)
            progress(done)
        return done
