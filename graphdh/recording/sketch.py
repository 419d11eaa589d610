"""A step that is recorded without running, and then run many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.renaming import inverse
from graphdh.ir.rolling import Repeat
from graphdh.recording.call import Call, Scalars
from graphdh.recording.fragment import renaming
from graphdh.recording.signals import held_signals
from graphdh.recording.storage import geometry, overlap

if TYPE_CHECKING:
    from graphdh.recording.recorder import Recorder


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

    def run(
        self,
        count: int,
        native: bool,
        steps: int | None = None,
        progress: Callable[[int], None] = lambda iterations: None,
    ) -> None:
        """Run `count` iterations and record them. Signals are handled between iterations."""
        recorder, body, agree = self.recorder, self.body, self.recorder.agree
        on_any_rank = agree or bool
        if not (body or agree):
            progress(count)
            return
        while count > 0:
            with recorder.lock, held_signals(agree) as stop:
                held = recorder.before([operand for call in body for operand in call.operands])
                for view in self._views:
                    recorder.journal.append(view)
                for call, scalars, _ in self.steps:
                    call.assign(scalars)
                if not native or on_any_rank(self._refused() or not body):
                    done = self._on_stock(count, stop)
                elif on_any_rank(not all(call.proven or call.count for call in body)):
                    done = self._on_stock(1, stop)
                else:
                    loop = Repeat(count, body, steps)
                    done = recorder.deferral.repeat(recorder.shelves, loop, self._others, stop)
                    recorder.shelves.rename(renaming((Repeat(done, body),)))
                if body:
                    recorder.journal.append_loop(body, done, steps)
                recorder.after(held)
                count -= done
                progress(done)

    def _refused(self) -> bool:
        refusals = [(call.refusal, call.site) for call in self.body if call.refusal]
        storages = (
            self.recorder.shelves.storage(operand)
            for call in self.body
            for operand in call.operands
        )
        arrays = {each.buffer: each.array for each in storages if each} | self._others
        for (a, first), (b, second) in combinations(arrays.items(), 2):
            if Origin.FOREIGN in (a.origin, b.origin) and overlap(first, second):
                reason = f"{a.array!r} and {b.array!r} share memory: give each its own"
                refusals.append((reason, self.body[0].site))
        for refusal, site in refusals:
            self.recorder.deferral.replayer.fall_back(refusal, site)
        return bool(refusals)

    def _on_stock(self, count: int, stop: Callable[[], bool]) -> int:
        for done in range(count):
            if stop():
                return done
            if done & (done - 1):
                for _, scalars, run in self.steps:
                    run(scalars)
            else:
                self._timed_iteration(done)
        return count

    def _timed_iteration(self, done: int) -> None:
        for index, (call, scalars, run) in enumerate(self.steps):
            try:
                if call.count + done < call.next_sample:
                    run(scalars)
                else:
                    call.timed(run, scalars)
            except Exception:  # stock refuses a call's arguments the first time or never
                self.recorder.journal.append_loop(self.body, done, None)
                self.recorder.journal.append_loop(self.body[:index], 1, None)
                raise
