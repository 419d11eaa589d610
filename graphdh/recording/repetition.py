"""Runs a captured body many times, and records that as one loop."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

from graphdh.gpu import OPEN_CAPTURES
from graphdh.ir.rolling import Repeat
from graphdh.recording.call import Symbol, executions_to_sample
from graphdh.recording.captured_body import CapturedBody
from graphdh.recording.fragment import net_renaming
from graphdh.recording.lock import SIGNAL_GUARD
from graphdh.recording.recorder import Recorder
from graphdh.recording.signals import agreed_stop
from graphdh.recording.threads import script_has_other_threads

_LEAST_SECONDS = 0.02
"""A run goes on for so long whoever waits, so that a rapid timer cannot starve it."""
_SECONDS_BESIDE_THREADS = 0.5
"""Another thread may change a loop's calls without a word, so a run then ends this often."""


class Repetition:
    """One stretch of a loop's run, during which the caller holds the recorder's lock."""

    def __init__(
        self,
        recorder: Recorder,
        body: CapturedBody,
        count: int,
        steps: int | None = None,
        progress: Callable[[int], None] = lambda iterations: None,
    ) -> None:
        """Of `count` iterations of so many time `steps`. `progress` hears of those that ran."""
        self._listeners = [progress]
        if recorder.distribution:
            body, advance = recorder.distribution.before_loop(body, count)
            self._listeners.append(advance)
        self._recorder, self._body, self._count, self._steps = recorder, body, count, steps
        self._calls, self._agree = body.calls, recorder.agree
        self._beside_threads, self._start = script_has_other_threads(), perf_counter()

    def run(self, replay: bool) -> int:
        """Run the iterations, or fewer if a handler or a thread wants its turn.

        Gives their number, which is at least one. The caller lets go of the lock before it asks for
        the rest, and must then expect that the body has changed.
        """
        recorder, count, left = self._recorder, self._count, self._count
        if not (self._calls or self._agree):
            self._progress(count)
            return count
        SIGNAL_GUARD.wrap_earlier_handlers()
        replay = replay and not OPEN_CAPTURES  # The calls go into a graph of the script's.
        while left and (left == count or not self._should_stop()):
            held = recorder.catch_up([each for call in self._calls for each in call.operands])
            for view in self._body.views:
                recorder.log.append(view)
            for call, scalars, _ in self._body.entries:
                if call.scalars is not scalars:
                    call.assign(scalars)
            try:
                left -= self._replay(left) if replay else self._at_once(left)
            finally:
                recorder.after_op(held)
        if self._agree:
            recorder.lock.run_handlers_on_all_ranks(self._agree)
        return count - left

    def _progress(self, iterations: int) -> None:
        for listener in self._listeners:
            listener(iterations)

    def _should_stop(self) -> bool:
        if self._recorder.lock.wanted:
            stop = perf_counter() > self._start + _LEAST_SECONDS
        else:
            stop = self._beside_threads and perf_counter() > self._start + _SECONDS_BESIDE_THREADS
        return agreed_stop(stop, self._agree) if self._agree else stop

    def _replay(self, count: int) -> int:
        """Hand the loop to the driver, as far as every MPI rank can."""
        recorder, calls, on_any_rank = self._recorder, self._calls, self._agree or bool
        refusals, driver = list(self._body.refusals(self._beside_threads)), recorder.deferral.driver
        for cause in refusals:
            driver.fall_back(cause, 0)
        if on_any_rank(bool(refusals) or not calls):
            done = self._at_once(count)
            for cause in refusals:
                driver.fallbacks.charge(cause, done * len(calls))
            return done
        if on_any_rank(not all(call.may_wait for call in calls)):
            return self._at_once(1)
        loop: Repeat[Symbol] = Repeat(count, calls, self._steps)
        if not (self._agree or recorder.options.strict or recorder.options.verify):
            if count * sum([call.cost for call in calls]) < _LEAST_SECONDS:
                self._record(count)
                recorder.deferral.run_whole(loop, self._body.foreign)
                return count
            if count > (sampled := executions_to_sample(calls)) and recorder.deferral.wants_samples(
                dict.fromkeys(calls, count), is_counted=False
            ):
                return self._at_once(sampled)
        done = recorder.deferral.repeat(loop, self._body.foreign, self._should_stop)
        recorder.buffers.rename(net_renaming((Repeat(done, calls),)))
        self._record(done)
        return done or self._at_once(1)

    def _at_once(self, count: int) -> int:
        """Make each call as the script would have."""
        run, entries, done, begun = self._recorder.execution.run, self._body.entries, 0, 0
        try:
            while done < count and not (done and self._should_stop()):
                sampled = done < 8 or not done & (done - 1)  # the first, and then ever fewer
                for call, scalars, passed in entries:
                    if sampled and call.count + done >= call.next_sample:
                        call.timed(run, call, scalars, passed)
                    else:
                        run(call, scalars, passed)
                    begun += 1
                done, begun = done + 1, 0
        finally:  # If a call raises, those before it have run, as on stock.
            self._record(done)
            for call in self._calls[:begun]:
                self._recorder.log.append(call)
        return done

    def _record(self, iterations: int) -> None:
        self._recorder.log.append_loop(self._calls, iterations, self._steps)
        self._progress(iterations)
