"""`dh.capture()`: write a step once, run it as one loop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from operator import index
from threading import get_ident
from typing import NoReturn

from graphdh.options import UsageError
from graphdh.recording.recorder import RECORDERS, NotCapturable
from graphdh.recording.sketch import Sketch
from graphdh.recording.store import Store


class CapturedStep:
    """The calls of a `with dh.capture()` block. None of them has run."""

    def __init__(self, store: Store) -> None:
        self._store = store  # keeps the arrays alive
        self._sketch: Sketch | None = None

    def run(self, steps: int = 1) -> None:
        """Do what repeating the block `steps` times would, natively where that pays.

        Signal handlers, Ctrl-C among them, and other threads get their turn after a whole step.
        """
        if index(steps) < 0:
            raise UsageError(f"cannot run {steps} steps")
        if self._sketch is None:
            raise UsageError("run a captured step after its with-block has ended without an error")
        sketch, left = self._sketch, index(steps)
        while True:
            with sketch.recorder.lock:
                if not all(holds() for holds in sketch.guards):
                    raise UsageError(
                        "boundaries or array layouts have changed since this step was captured: "
                        "capture it again"
                    )
                left -= left and sketch.run_some(left, native=True)
            if not left:
                return


@contextmanager
def capture(store: Store) -> Iterator[CapturedStep]:
    if not store.recorder.recording:
        raise UsageError("cannot capture: the trace in which this handling was made has ended")
    step, sketch = CapturedStep(store), Sketch(store.recorder)
    with store.recorder.lock:
        with sketch.drawing(), _alone():
            yield step
        layouts = sketch.layouts()
        sketch.guards.append(lambda: sketch.layouts() == layouts)
        step._sketch = sketch


class _Elsewhere(Sketch):
    """Stands in a recorder while another one captures."""

    def add(self, *_: object) -> NoReturn:
        raise NotCapturable(
            "dh.capture() cannot hold a call on a handling that is recorded apart from it: make "
            "both in one graphdh.trace()"
        )


@contextmanager
def _alone() -> Iterator[None]:
    """Refuse calls on other recorders' arrays, which would run once, and not in each step."""
    others = [r for r in list(RECORDERS) if r.thread == get_ident() and r.sketch is None]
    for other in others:
        other.flush()
    try:
        for other in others:
            other.sketch = _Elsewhere(other)
        yield
    finally:
        for other in others:
            other.sketch = None
