"""Replays a loop on all ranks together."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from itertools import count
from time import perf_counter

from graphdh.ir.ops import Loop, Site
from graphdh.ir.program import Fallback, Program, walk
from graphdh.ir.receiving import phases
from graphdh.ir.resolve import Names
from graphdh.mpi.course import Course
from graphdh.mpi.world import highest, together
from graphdh.planning.strategy import Strategy
from graphdh.runtime import libraries
from graphdh.runtime.driver import Driver, NativeLoop
from graphdh.runtime.resources import Resources

_POLL_SECONDS = 0.2
_COURSES_KEPT = 32
_SECONDS_BEFORE_COMPILING = 0.02
_SHARE_FOR_WAITING = 0.04


class DistributedReplayer:
    """Whatever bears on messages is agreed: the cells sent, their grouping and the step count."""

    def __init__(self, driver: Driver) -> None:
        self.options, self.fall_back, self.fallbacks = (
            driver.options,
            driver.fall_back,
            driver.fallbacks,
        )
        self.executed, self._native = driver.executed, driver._native
        self._courses: dict[Hashable, tuple[int, Course]] = {}
        self._serials = count()
        self._uncompiled_seconds = self._seconds_waited = 0.0
        self._broken: Fallback | None = None

    def repeat(self, program: Program, resources: Resources, stop: Callable[[], bool]) -> int:
        """The last swap period runs untrimmed, so that ghost cells end as stock leaves them."""
        course, site = self._course(program, resources), _first_site(program)
        for fallback in course.fallbacks:
            self.fall_back(fallback, 0)
        insists = self.options.compile == "always" or self.options.strict
        native = self._compiled(course, site, float("inf") if insists else None)
        iterations = course.iterations(resources, native)

        loop, period = program.body[-1], course.period
        assert isinstance(loop, Loop)
        done, end, batch = 0, 0 if stop() else loop.count, period
        while done < end:
            start, ran = perf_counter(), [0] * len(iterations)
            for index in range(done, min(done + batch, end)):
                which = index % period + period * (index + period >= end)
                for action in iterations[which].actions:
                    action()
                ran[which] += 1
            for iteration, times in zip(iterations, ran, strict=True):
                self._count({key: n * times for key, n in iteration.counts.items()}, site)
            done += sum(ran)
            if done == end:
                break
            seconds = highest(perf_counter() - start)
            end = min(end, done + period) if stop() else end
            ahead = seconds / batch * (end - done)
            batch = max(min(8 * batch, int(batch * _POLL_SECONDS / seconds)), 1)
            if not native and self._compiled(course, site, self._patience(seconds, ahead)):
                native, iterations = True, course.iterations(resources, native=True)
        for cause in [self._broken] if self._broken else dict.fromkeys(course.fallbacks):
            ops = walk(loop.body)
            calls = (n for op, n in ops if cause is self._broken or op.site == cause.site)
            self.fallbacks.charge(cause, done * sum(calls))
        return done

    def _course(self, program: Program, resources: Resources) -> Course:
        *binds, loop = program.body
        assert isinstance(loop, Loop)
        key = tuple(binds), loop.body
        serial, course = self._courses.get(key, (None, None))
        # This rank's loop may be as it was, and another's not: its walls may have moved.
        if len(set(together().allgather(serial))) > 1 or course is None:
            names = Names()
            for bind, _ in walk(binds):
                names.apply(bind)
            if len(self._courses) >= _COURSES_KEPT:
                del self._courses[next(iter(self._courses))]
            course = Course(phases(names, loop), resources)
            self._courses[key] = next(self._serials), course
        return course

    def _patience(self, seconds: float, ahead: float) -> float | None:
        """How long the compiler is worth waiting for, after `seconds` more without it."""
        self._uncompiled_seconds += seconds
        total = self._uncompiled_seconds + ahead
        if total < _SECONDS_BEFORE_COMPILING:
            return None
        return _SHARE_FOR_WAITING * total - self._seconds_waited

    def _compiled(self, course: Course, site: Site | None, patience: float | None) -> bool:
        """Whether the course's code is ready. With `patience`, it is built and awaited so long."""
        try:
            if not (self._broken or patience is None or course.link()):
                start = perf_counter()
                libraries.build(course.libraries, urgent=patience > 2)
                libraries.wait(course.libraries, patience)
                self._seconds_waited += perf_counter() - start
            return not self._broken and course.link()
        except libraries.BuildError as error:
            self._broken = Fallback(str(error), site)
            self.fall_back(self._broken, 0)
            message = f"graphdh: loops run on stock pystencils, because {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return False

    def _count(self, totals: dict[str, int], site: Site | None) -> None:
        self.executed.update(totals)
        if calls := totals["native_kernel_calls"]:
            self._native.setdefault(site, NativeLoop(site, 0, Strategy())).calls += calls


def _first_site(program: Program) -> Site | None:
    return next((op.site for op, _ in walk(program.body) if op.site), None)
