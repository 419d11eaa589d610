"""The run of a time loop object, as the recorder sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphdh.ir.program import Fallback
from graphdh.recording.lowering import executions
from graphdh.recording.recorder import Recorder


def as_loop_run(
    recorder: Recorder,
    run: Callable[[], object],
    loop: object,
    steps_run: Callable[[], int],
    keep_empty: bool,
) -> object:
    """Call `run`, and record what it does as one run of a time loop object."""
    start, begun = steps_run(), False
    try:
        with recorder.lock:
            recorder.catch_up()
            begun = recorder.log.begin_loop_run()
        return run()
    finally:
        if begun:
            with recorder.lock:
                try:
                    recorder.catch_up()
                finally:
                    recorder.log.end_loop_run(loop, steps_run() - start, keep_empty)


@contextmanager
def python_loop(recorder: Recorder, cause: Fallback, certain: bool) -> Iterator[None]:
    """Run the block's calls at once, since `cause` keeps a time loop from being replayed.

    If it is `certain` to make calls here, `strict` raises before the block.
    """
    if not (recorder.options.fast and recorder.is_recording):
        yield
        return
    driver, start = recorder.deferral.driver, None
    if certain:
        driver.fall_back(cause, 0)
    try:
        with recorder.lock:
            recorder.flush()
            start = len(recorder.log)
            recorder.begin_at_once()
        yield
    finally:
        if start is not None:
            with recorder.lock:
                recorder.end_at_once()
                made = executions(recorder.log.since(start))
                calls = sum(n for call, n in made.items() if not call.op.external)
                driver.fallbacks.charge(cause, calls)
    if calls:
        driver.fall_back(cause, 0)
