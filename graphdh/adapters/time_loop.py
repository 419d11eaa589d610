"""pystencils' `TimeLoop`, recorded as one call and replayed as one loop.

If every entry of the loop only makes recorded calls, one iteration is captured without running, and
that body is then repeated. A loop with any other Python function in it runs as stock runs it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import partial, wraps
from operator import is_
from types import FunctionType, MethodType
from typing import TypeVar
from weakref import WeakKeyDictionary, finalize

from pystencils.timeloop import TimeLoop

from graphdh.adapters.bare_arrays import BARE_CALLS
from graphdh.adapters.boundaries import container_of_boundaries
from graphdh.adapters.container import Container, container_holding, container_of
from graphdh.adapters.kernel_calls import arrays_among
from graphdh.adapters.kernels.wrapper import is_kernel
from graphdh.adapters.patches import Patch
from graphdh.adapters.periodicity import container_of_periodicity
from graphdh.adapters.synchronization import Synchronization
from graphdh.arrays import is_array
from graphdh.ir.ops import Within
from graphdh.ir.program import Fallback
from graphdh.recording.call_path import NotCapturable
from graphdh.recording.captured_body import CapturedBody
from graphdh.recording.gates.shortcuts import is_immutable, ungated
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.lock import CallLock
from graphdh.recording.loop_runs import as_loop_run, python_loop
from graphdh.recording.recorder import Recorder, distributed_recorder, recorders_of_this_thread
from graphdh.recording.repetition import Repetition
from graphdh.recording.sites import current_site, make_time_steps, makes_calls_within
from graphdh.recording.watching.callables import uses_no_held_array

F = TypeVar("F", bound=Callable[..., object])

_NEEDS_PYTHON = "a call in this time loop must run in Python: move it out of the loop"

_MAKERS: dict[int, Recorder] = {}
"""By the id of the loop, since a subclass need not be hashable."""
_REPLAYING: dict[int, CallLock] = {}
"""The lock under which each running loop is replayed."""
_NO_LOCK = nullcontext()

_RECORDED: WeakKeyDictionary[Callable[..., object], Container | None] = WeakKeyDictionary()


def only_recorded_calls(function: F, container: Container | None = None) -> F:
    """Declare that a function, or a method of a handling, does nothing that is not recorded.

    A replayed loop can then leave it out.
    """
    _RECORDED[function] = container
    return uses_no_held_array(function)


def create_time_loop(recorder: Recorder, steps: int) -> TimeLoop:
    loop = TimeLoop(steps)
    _MAKERS[id(loop)] = recorder
    finalize(loop, _MAKERS.pop, id(loop))
    return loop


def time_loop_patches() -> Iterator[Patch]:
    needs = ("_call_data", "_single_step_functions")
    for name, method in (
        ("run", _run),
        ("benchmark_run", _benchmark),
        ("run_time_span", _time_span),
    ):
        yield Patch(
            TimeLoop, name, partial(_recorded, method), "time loops are not replayed", needs=needs
        )
    counter = property(_steps_run, _set_steps_run)
    loss = "other threads see the step count only after a run"
    yield Patch(TimeLoop, "time_steps_run", lambda _: counter, loss, adds=True)


def _steps_run(loop: TimeLoop) -> int:
    """A thread that asks makes a replay pause, so that the count agrees with the arrays."""
    with _REPLAYING.get(id(loop), _NO_LOCK):
        count: int = vars(loop)["time_steps_run"]
        return count


def _set_steps_run(loop: TimeLoop, count: int) -> None:
    with _REPLAYING.get(id(loop), _NO_LOCK):
        vars(loop)["time_steps_run"] = count


def _recorded(method: Callable[..., object], stock: Callable[..., object]) -> Callable[..., object]:
    @wraps(stock)
    @makes_calls_within(Within.TIME_LOOP)
    def call(loop: TimeLoop, *arguments: object, **keywords: object) -> object:
        run = _Run(loop)
        try:
            return run.recording(partial(method, loop, run, *arguments, **keywords))
        finally:
            _REPLAYING.pop(id(loop), None)

    return call


def _run(loop: TimeLoop, run: _Run, time_steps: int = 1) -> None:
    loop.pre_run()
    iterations, rest = divmod(time_steps, loop.fixed_steps)
    with suppress(KeyboardInterrupt):  # as stock does
        run.iterate(iterations, counting=True)
        if rest:
            make_time_steps(partial(_single_steps, loop, rest))
    loop.post_run()


def _single_steps(loop: TimeLoop, count: int) -> None:
    for _ in range(count):
        for function in loop._single_step_functions:
            function()
        loop.time_steps_run += 1


def _benchmark(loop: TimeLoop, run: _Run, time_steps: int = 0, init_time_steps: int = 0) -> float:
    loop.pre_run()
    for steps in (init_time_steps, time_steps):
        start, iterations = time.perf_counter(), -(-steps // loop.fixed_steps)
        run.iterate(iterations)
        loop.time_steps_run += iterations * loop.fixed_steps
    seconds = _since(start)
    loop.post_run()
    return seconds / time_steps


def _time_span(loop: TimeLoop, run: _Run, seconds: float) -> tuple[int, float]:
    loop.pre_run()
    start, iterations = time.perf_counter(), 0
    while (elapsed := _since(start)) < seconds:
        # At most half of what is left, at the pace so far, and never more than has run.
        batch = max(1, min(iterations, int(iterations * (seconds - elapsed) / (2 * elapsed or 1))))
        run.iterate(batch)
        iterations += batch
    loop.post_run()
    loop.time_steps_run += iterations * loop.fixed_steps
    return iterations * loop.fixed_steps, elapsed


def _since(start: float) -> float:
    """The same on all MPI ranks, since step counts are derived from it."""
    distributed = distributed_recorder()
    return ((distributed and distributed.agree) or float)(time.perf_counter() - start)


class _Calls:
    """What a loop calls at one moment, and the recorders that this concerns."""

    def __init__(self, loop: TimeLoop) -> None:
        self._parts = _parts(loop)
        containers = [_containers(*entry) for entry in loop._call_data]
        recorders = {container.recorder for each in containers for container in each}
        self.recorders = {recorder for recorder in recorders if recorder.is_recording}
        unknown = (
            entry[0] for entry, each in zip(loop._call_data, containers, strict=True) if not each
        )
        self.obstacle = next((_in_python(function) for function in unknown), None)
        """Why they cannot be replayed, with the remedy."""
        if len(recorders) > 1:
            self.obstacle = "its arrays belong to separate traces: make them in one graphdh.trace()"

        values = (value for _, given in loop._call_data for value in given.values())
        plain = all(is_immutable(each) or is_array(each) or is_kernel(each) for each in values)
        has_partial = any(isinstance(function, partial) for function, _ in loop._call_data)
        self.may_be_kept = plain and len(self.recorders) == 1 and not (has_partial or self.obstacle)
        """Whether the same parts make the same calls in another run."""
        self._bodies: InstructionCache[CapturedBody] | None = None

    def are_still_those_of(self, loop: TimeLoop) -> bool:
        for recorder in self.recorders:
            if not recorder.is_recording:
                return False
        parts = _parts(loop)
        return len(parts) == len(self._parts) and all(map(is_, parts, self._parts))

    def captured(self, recorder: Recorder, iteration: Callable[[], None]) -> CapturedBody:
        """One iteration, as this line of the script last captured it if that still holds."""
        self._bodies = bodies = self._bodies or InstructionCache(recorder.epoch)
        if body := bodies.get(None):
            epoch = recorder.epoch.number
            for container in body.containers:
                recorder.update_followers(container)
            if body.still_holds() and recorder.epoch.number == epoch:
                return body
        bare = BARE_CALLS[-1].in_time_loop() if BARE_CALLS else nullcontext()
        with recorder.capturing() as body, bare:
            iteration()
        # The script may give an array of its own another layout.
        if self.may_be_kept and not (body.uses_scripts_arrays or recorder.agree):
            bodies.put(None, body)
        return body

    def reachable(self) -> set[Recorder]:
        """A Python function in the loop may call any handling of this thread."""
        if self.recorders and not self.obstacle:
            return self.recorders
        return self.recorders | set(recorders_of_this_thread())


def _parts(loop: TimeLoop) -> list[object]:
    parts: list[object] = []
    for function, given in loop._call_data:
        parts += (function, *given, *given.values()) if given else (function,)
    return parts


class Memo:
    """What the runs of one loop have in common. A copy of the loop starts with an empty one."""

    def __init__(self) -> None:
        self.calls: _Calls | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return dict, ()  # so that a pickled loop needs no graphdh


def memo_of(loop: TimeLoop, known: Memo | None = None) -> Memo:
    """It is kept in the loop, whose entries may well refer to the loop's owner."""
    memo = known or vars(loop).get("_graphdh_memo") or Memo()
    vars(loop)["_graphdh_memo"] = memo
    return memo


class _Run:
    """One run of a loop. Pre-run functions, handlers and threads may change the loop under it."""

    def __init__(self, loop: TimeLoop) -> None:
        self._loop, self._memo = loop, memo_of(loop)
        kept = self._memo.calls
        self._known = kept if kept and kept.are_still_those_of(loop) else _Calls(loop)
        self._memo.calls = self._known if self._known.may_be_kept else None

    def recording(self, run: Callable[[], object]) -> object:
        """Call the function, as one run of the loop for each recorder that it may reach."""
        loop, recorders = self._loop, self._known.reachable()
        maker, steps_run = _MAKERS.get(id(loop)), lambda: loop.time_steps_run
        for each in recorders | {maker} if maker else recorders:
            run = partial(as_loop_run, each, run, loop, steps_run, each is maker)
        return run()

    def iterate(self, count: int, counting: bool = False) -> None:
        """With `counting`, `time_steps_run` follows the iterations."""
        loop, left = self._loop, len(range(count))

        def progress(iterations: int) -> None:
            if counting:
                loop.time_steps_run += iterations * loop.fixed_steps

        while left:
            # Calls that may be replayed are compared below, under the lock.
            calls = self._known if self._known.may_be_kept else self._calls()
            if calls.obstacle or not calls.recorders:
                self._in_python(left, calls.obstacle, progress)
                return
            (recorder,) = calls.recorders
            with recorder.lock:
                if self._calls() is not calls:
                    continue
                _REPLAYING[id(loop)] = recorder.lock
                recorder.catch_up()
                try:
                    body = calls.captured(recorder, self._one_iteration)
                except Exception as error:
                    # If stock refuses a call, it does so again, after the calls before that one.
                    obstacle = _NEEDS_PYTHON if isinstance(error, NotCapturable) else None
                else:
                    left -= Repetition(recorder, body, left, loop.fixed_steps, progress).run(
                        recorder.options.fast
                    )
                    continue
            self._in_python(left, obstacle, progress)
            return

    def _calls(self) -> _Calls:
        if not self._known.are_still_those_of(self._loop):
            self._known = _Calls(self._loop)
        return self._known

    def _in_python(self, count: int, obstacle: str | None, progress: Callable[[int], None]) -> None:
        distributed = distributed_recorder()
        with ExitStack() as stack:
            if obstacle:
                cause, known = Fallback(obstacle, current_site()), self._known
                for recorder in known.reachable():
                    stack.enter_context(python_loop(recorder, cause, recorder in known.recorders))
            for _ in range(count):
                with distributed.lock if distributed else nullcontext():
                    self._one_iteration()
                    progress(1)
                    if distributed and distributed.agree:
                        distributed.lock.run_handlers_on_all_ranks(distributed.agree)

    def _one_iteration(self) -> None:
        make_time_steps(self._call_all)

    def _call_all(self) -> None:
        for function, keywords in self._loop._call_data:
            function(**keywords)


def _containers(function: object, keywords: Mapping[str, object]) -> list[Container]:
    """Those on which a loop's entry makes its calls; none if it may do anything else."""
    if isinstance(function, partial):
        return _containers(function.func, {**function.keywords, **keywords})
    if is_kernel(function):
        holders = filter(None, map(container_holding, arrays_among(function, keywords).values()))
        # A guard must see each call on bare arrays.
        return list(holders) or [each.table for each in BARE_CALLS[-1:] if not each.guard]
    if isinstance(function, Synchronization):
        return [function.container]
    if isinstance(function, FunctionType):
        found = _RECORDED.get(function)
    elif isinstance(function, MethodType):
        # `fill` and `all_to_gpu` call the transfers, which a subclass may have replaced.
        kind = type(function.__self__)
        methods = function.__func__, getattr(kind, "to_gpu", None), getattr(kind, "to_cpu", None)
        only_ours = all(ungated(each) in _RECORDED for each in methods)
        found = container_of(function.__self__) if only_ours else None
    else:
        found = container_of_boundaries(function) or container_of_periodicity(function)
    return [found] if found else []


def _in_python(function: object) -> str:
    if is_kernel(function):
        return "a kernel in this time loop uses no array of a data handling: add its arrays to one"
    name = getattr(function, "__name__", type(function).__name__)
    return (
        f"this time loop calls the Python function {name!r} in every step: call it between "
        "runs, or from a pre- or post-run function"
    )
