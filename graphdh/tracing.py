"""`graphdh.trace()`: record every data handling that is made in a block."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, Self

from graphdh.adapters.adoption import close_trace, open_trace
from graphdh.adapters.scope import Scope
from graphdh.graph import Graph
from graphdh.options import Options, UsageError
from graphdh.recording.gaps import GapLog
from graphdh.recording.snapshot import Snapshot


class Trace:
    """A `with` block whose data handlings, lbmpy's too, are recorded together."""

    def __init__(self, options: Options, *, quiet: bool = False) -> None:
        self._options, self._quiet = options, quiet
        self._scope: Scope | None = None
        self._final: Snapshot | None = None
        self._gaps = GapLog()

    def __enter__(self) -> Self:
        if self._scope:
            raise UsageError("a trace is entered once: call graphdh.trace() again")
        self._scope = Scope(self._options, prints_errors=self._options.check and not self._quiet)
        open_trace(self._scope)
        self._gaps.open()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._scope
        self._gaps.close()
        close_trace(self._scope)
        recorder = self._scope.recorder
        try:
            with recorder.lock:
                recorder.flush()
        finally:  # Under `strict` that may raise, but only once the work is done.
            try:
                self._final = recorder.snapshot()
            finally:
                self._scope.release()

    def graph(self) -> Graph:
        """The calls made in the block so far."""
        return Graph(self._snapshot().program())

    def _snapshot(self) -> Snapshot:
        if self._scope is None:
            raise UsageError("nothing is recorded yet: write `with graphdh.trace() as t:`")
        snapshot = self._final or self._scope.recorder.snapshot()
        return replace(snapshot, unrecorded=self._gaps.entries())


def trace(
    *,
    check: bool = False,
    fast: bool = False,
    compile: Literal["auto", "always"] = "auto",
    strict: bool = False,
    verify: bool = False,
    simulate_gpu: bool = False,
    mpi: bool = False,
) -> Trace:
    """Record every data handling made in the block. The options are the flags of `graphdh run`."""
    return Trace(Options(check, fast, compile, strict, verify, simulate_gpu, mpi))
