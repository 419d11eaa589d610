"""pystencils' `TimeLoop`, recorded as one call and replayed as one loop."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial, wraps
from threading import get_ident
from types import FunctionType, MethodType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from pystencils.timeloop import TimeLoop

from graphdh.adapters.kernels.wrapper import compiled, is_kernel
from graphdh.adapters.patches import Patch
from graphdh.frontend.boundaries import boundary_store
from graphdh.frontend.periodicity import periodicity_store
from graphdh.ir.program import Fallback
from graphdh.recording.gates import ungated
from graphdh.recording.lock import CallLock
from graphdh.recording.movement import Synchronization
from graphdh.recording.recorder import RECORDERS, NotCapturable, Recorder
from graphdh.recording.sites import current_site
from graphdh.recording.sketch import Sketch
from graphdh.recording.storage import locate
from graphdh.recording.store import Store, store_of

F = TypeVar("F", bound=Callable[..., Any])

_NEEDS_PYTHON = "a call in this time loop must run in Python: move it out of the loop"

_MAKERS: WeakKeyDictionary[Any, Recorder] = WeakKeyDictionary()

_REPLAYING: WeakKeyDictionary[Any, CallLock] = WeakKeyDictionary()
"""The lock under which each loop was last replayed."""

_RECORDED: WeakKeyDictionary[Callable[..., Any], Store | None] = WeakKeyDictionary()


def only_recorded_calls(function: F, store: Store | None = None) -> F:
    """Declare that a function, or a method of a handling, does nothing that is not recorded.

    A replayed loop can then leave it out.
    """
    _RECORDED[function] = store
    return function


def create_timeloop(recorder: Recorder, steps: int) -> Any:
    loop = TimeLoop(steps)
    _MAKERS[loop] = recorder
    return loop


def timeloop_patches() -> Iterator[Patch]:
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


def _steps_run(loop: Any) -> int:
    """A thread that asks makes a replay pause, so that the count agrees with the arrays."""
    with _REPLAYING.get(loop) or nullcontext():
        count: int = vars(loop)["time_steps_run"]
        return count


def _set_steps_run(loop: Any, count: int) -> None:
    with _REPLAYING.get(loop) or nullcontext():
        vars(loop)["time_steps_run"] = count


def _recorded(method: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def call(loop: Any, *arguments: Any, **keywords: Any) -> Any:
        run = _Run(loop)
        with run.recording():
            return method(loop, run, *arguments, **keywords)

    return call


def _run(loop: Any, run: _Run, time_steps: int = 1) -> None:
    loop.pre_run()
    iterations, rest = divmod(time_steps, loop.fixed_steps)
    with suppress(KeyboardInterrupt):  # as stock does
        run.iterate(iterations, counting=True)
        for _ in range(rest):
            for function in loop._single_step_functions:
                function()
            loop.time_steps_run += 1
    loop.post_run()


def _benchmark(loop: Any, run: _Run, time_steps: int = 0, init_time_steps: int = 0) -> float:
    loop.pre_run()
    for steps in (init_time_steps, time_steps):
        start, iterations = time.perf_counter(), -(-steps // loop.fixed_steps)
        run.iterate(iterations)
        loop.time_steps_run += iterations * loop.fixed_steps
    seconds = _since(start)
    loop.post_run()
    return seconds / time_steps


def _time_span(loop: Any, run: _Run, seconds: float) -> tuple[int, float]:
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
    distributed = _distributed_recorder()
    return ((distributed and distributed.agree) or float)(time.perf_counter() - start)


def _distributed_recorder() -> Recorder | None:
    return next((recorder for recorder in RECORDERS if recorder.agree), None)


class _Calls:
    """What a loop calls at one moment, and the recorders that this concerns."""

    def __init__(self, loop: Any) -> None:
        self._parts = _parts(loop)
        stores = [_stores(*entry) for entry in loop._call_data]
        recorders = {store.recorder for each in stores for store in each}
        self.recorders = {recorder for recorder in recorders if recorder.recording}
        unknown = (
            entry[0] for entry, each in zip(loop._call_data, stores, strict=True) if not each
        )
        self.obstacle = next((_in_python(function) for function in unknown), None)
        """Why they cannot be replayed, with the remedy."""
        if len(recorders) > 1:
            self.obstacle = "its arrays belong to separate traces: make them in one graphdh.trace()"

    def are_still_those_of(self, loop: Any) -> bool:
        return list(map(id, self._parts)) == list(map(id, _parts(loop)))

    def reachable(self) -> set[Recorder]:
        """A Python function in the loop may call any handling of this thread."""
        ours = {each for each in list(RECORDERS) if each.thread == get_ident()}
        return self.recorders | (ours if self.obstacle or not self.recorders else set())


def _parts(loop: Any) -> list[object]:
    return [part for function, given in loop._call_data for part in (function, *given.values())]


class _Run:
    """One run of a loop. Pre-run functions, handlers and threads may change the loop under it."""

    def __init__(self, loop: Any) -> None:
        self._loop, self._known = loop, _Calls(loop)

    @contextmanager
    def recording(self) -> Iterator[None]:
        maker = _MAKERS.get(self._loop)
        with ExitStack() as stack:
            for recorder in self._known.reachable() | ({maker} if maker else set()):
                stack.enter_context(recorder.time_loop(self._loop, keep_empty=recorder is maker))
            yield

    def iterate(self, count: int, counting: bool = False) -> None:
        """With `counting`, `time_steps_run` follows the iterations."""
        loop, left = self._loop, len(range(count))

        def progress(iterations: int) -> None:
            if counting:
                loop.time_steps_run += iterations * loop.fixed_steps

        while left:
            calls = self._calls()
            if calls.obstacle or not calls.recorders:
                self._in_python(left, calls.obstacle, progress)
                return
            (recorder,) = calls.recorders
            with recorder.lock:
                if self._calls() is not calls:
                    continue
                _REPLAYING[loop] = recorder.lock
                sketch = Sketch(recorder)
                recorder.before()
                try:
                    with sketch.drawing():
                        self._one_iteration()
                except Exception as error:
                    # If stock refuses a call, it does so again, after the calls before that one.
                    obstacle = _NEEDS_PYTHON if isinstance(error, NotCapturable) else None
                else:
                    left -= sketch.run_some(left, recorder.options.fast, loop.fixed_steps, progress)
                    continue
            self._in_python(left, obstacle, progress)
            return

    def _calls(self) -> _Calls:
        if not self._known.are_still_those_of(self._loop):
            self._known = _Calls(self._loop)
        return self._known

    def _in_python(self, count: int, obstacle: str | None, progress: Callable[[int], None]) -> None:
        distributed = _distributed_recorder()
        with ExitStack() as stack:
            if obstacle:
                cause, known = Fallback(obstacle, current_site()), self._known
                for recorder in known.reachable():
                    stack.enter_context(recorder.python_loop(cause, recorder in known.recorders))
            for _ in range(count):
                with distributed.lock if distributed else nullcontext():
                    self._one_iteration()
                    progress(1)
                    if distributed and distributed.agree:
                        distributed.lock.run_handlers_on_all_ranks(distributed.agree)

    def _one_iteration(self) -> None:
        for function, keywords in self._loop._call_data:
            function(**keywords)


def _stores(function: Any, keywords: dict[str, Any]) -> list[Store]:
    if isinstance(function, partial):
        return _stores(function.func, function.keywords | keywords)
    if is_kernel(function):
        places = (locate(keywords[name]) for name in compiled(function).arrays if name in keywords)
        return [store for place in places if place and (store := place.storage.store())]
    if isinstance(function, Synchronization):
        return [function.store]
    if isinstance(function, FunctionType):
        found = _RECORDED.get(function)
    elif isinstance(function, MethodType):
        found = store_of(function.__self__) if ungated(function.__func__) in _RECORDED else None
    else:
        found = boundary_store(function) or periodicity_store(function)
    return [found] if found else []


def _in_python(function: Any) -> str:
    if is_kernel(function):
        return "a kernel in this time loop uses no array of a data handling: add its arrays to one"
    name = getattr(function, "__name__", type(function).__name__)
    return (
        f"this time loop calls the Python function {name!r} in every step: call it between "
        "runs, or from a pre- or post-run function"
    )
