"""`dh.capture()`: write a step once, run it as one loop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import index

from graphdh.options import UsageError
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.captured_body import CapturedBody
from graphdh.recording.recorder import recorders_of_this_thread
from graphdh.recording.repetition import Repetition

_ELSEWHERE = (
    "dh.capture() cannot hold a call on a handling that is recorded apart from it: make both in "
    "one graphdh.trace()"
)


class CapturedStep:
    """The calls of a `with dh.capture()` block. None of them has run."""

    def __init__(self, table: ArrayTable, body: CapturedBody) -> None:
        self._table, self._body = table, body  # The table keeps the arrays alive.
        self._layouts: list[object] | None = None

    def run(self, steps: int = 1) -> None:
        """Do what repeating the block `steps` times would, natively where that pays.

        Signal handlers, Ctrl-C among them, and other threads get their turn after a whole step.
        """
        recorder, left = self._table.recorder, index(steps)
        if left < 0:
            raise UsageError(f"cannot run {steps} steps")
        if self._layouts is None:
            raise UsageError("run a captured step after its with-block has ended without an error")
        while True:
            with recorder.lock:
                for container in self._body.containers:
                    recorder.update_followers(container)
                if not (self._body.still_holds() and self._body.layouts() == self._layouts):
                    raise UsageError(
                        "boundaries or array layouts have changed since this step was captured: "
                        "capture it again"
                    )
                left -= left and Repetition(recorder, self._body, left, 1).run(replay=True)
            if not left:
                return

    @classmethod
    @contextmanager
    def taken_from_block(cls, table: ArrayTable) -> Iterator[CapturedStep]:
        recorder = table.recorder
        if not recorder.is_recording:
            raise UsageError("cannot capture: the trace in which this handling was made has ended")
        with recorder.lock:
            with recorder.capturing() as body, ExitStack() as others:
                # A call on another recorder's arrays would run once, and not in each step.
                for other in recorders_of_this_thread():
                    if other.captured is None:
                        others.enter_context(other.refusing_calls(_ELSEWHERE))
                yield (step := cls(table, body))
            step._layouts = body.layouts()
