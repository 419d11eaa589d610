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

from graphdh.frontend.boundaries import boundary_store
from graphdh.frontend.patches import Patch
from graphdh.frontend.periodicity import periodicity_store
from graphdh.frontend.wrapper import compiled, is_kernel
from graphdh.recording.gates import ungated
from graphdh.recording.movement import Synchronization
from graphdh.recording.recorder import RECORDERS, NotCapturable, Recorder
from graphdh.recording.signals import Agree, held_signals
from graphdh.recording.sites import current_site
from graphdh.recording.sketch import Sketch
from graphdh.recording.storage import locate
from graphdh.recording.store import Store, store_of

F = TypeVar("F", bound=Callable[..., Any])

_MAKERS: WeakKeyDictionary[Any, Recorder] = WeakKeyDictionary()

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


def _recorded(method: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def call(loop: Any, *arguments: Any, **keywords: Any) -> Any:
        run = _Run(loop)
        with run.recording():
            return method(loop, run.iterate, *arguments, **keywords)

    return call


def _run(loop: Any, iterate: Callable[[int], None], time_steps: int = 1) -> None:
    loop.pre_run()
    iterations, rest = divmod(time_steps, loop.fixed_steps)
    with suppress(KeyboardInterrupt):  # as stock does
        iterate(iterations)
        for _ in range(rest):
            for function in loop._single_step_functions:
                function()
            loop.time_steps_run += 1
    loop.post_run()


def _benchmark(
    loop: Any, iterate: Callable[[int], None], time_steps: int = 0, init_time_steps: int = 0
) -> float:
    loop.pre_run()
    iterate(-(-init_time_steps // loop.fixed_steps))
    start = time.perf_counter()
    iterate(-(-time_steps // loop.fixed_steps))
    seconds = _since(start)
    loop.post_run()
    return seconds / time_steps


def _time_span(loop: Any, iterate: Callable[[int], None], seconds: float) -> tuple[int, float]:
    loop.pre_run()
    start, iterations = time.perf_counter(), 0
    while (elapsed := _since(start)) < seconds:
        # At most half of what is left, at the pace so far, and never more than has run.
        batch = max(1, min(iterations, int(iterations * (seconds - elapsed) / (2 * elapsed or 1))))
        iterate(batch)
        iterations += batch
    loop.post_run()
    return iterations * loop.fixed_steps, elapsed


def _since(start: float) -> float:
    """The same on all MPI ranks, since step counts are derived from it."""
    return (_agreement() or float)(time.perf_counter() - start)


def _agreement() -> Agree | None:
    return next((recorder.agree for recorder in RECORDERS if recorder.agree), None)


class _Run:
    """One run of a loop, and the recorders that it concerns."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        stores = [_stores(*entry) for entry in loop._call_data]
        self._recorders = {
            store.recorder for each in stores for store in each if store.recorder.recording
        }
        unknown = (
            entry[0] for entry, each in zip(loop._call_data, stores, strict=True) if not each
        )
        self._obstacle = next((_in_python(function) for function in unknown), None)
        if len({store.recorder for each in stores for store in each}) > 1:
            self._obstacle = (
                "its arrays belong to separate traces: make them in one graphdh.trace()"
            )

    @contextmanager
    def recording(self) -> Iterator[None]:
        maker = _MAKERS.get(self._loop)
        # A Python function in the loop may call any handling of this thread.
        ours = (each for each in list(RECORDERS) if each.thread == get_ident())
        recorders = self._recorders | ({*ours} if self._obstacle or not self._recorders else set())
        with ExitStack() as stack:
            for recorder in recorders | ({maker} if maker else set()):
                if self._obstacle and recorder in self._recorders:  # under strict, before the run
                    recorder.fall_back(self._obstacle, current_site())
                keep_empty = recorder is maker
                stack.enter_context(recorder.time_loop(self._loop, keep_empty, self._obstacle))
            yield

    def iterate(self, count: int) -> None:
        loop = self._loop

        def progress(iterations: int) -> None:
            loop.time_steps_run += iterations * loop.fixed_steps

        if len(range(count)) and (sketch := self._sketch()):
            sketch.run(int(count), sketch.recorder.options.fast, loop.fixed_steps, progress)
            return
        agree = _agreement()
        for _ in range(count):
            with held_signals(agree) if agree else nullcontext():
                self._one_iteration()
                progress(1)

    def _sketch(self) -> Sketch | None:
        if self._obstacle or not self._recorders:
            return None
        (recorder,) = self._recorders
        sketch = Sketch(recorder)
        try:
            with sketch.drawing():
                self._one_iteration()
        except NotCapturable:
            reason = "a call in this time loop must run in Python: move it out of the loop"
            recorder.fall_back(reason, current_site())
            return None
        return sketch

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
