"""`graphdh.trace()`: record the kernel calls of a block, and the containers that it makes."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Literal, Self

from graphdh.adapters.adoption import close_trace, open_trace
from graphdh.adapters.scope import Scope
from graphdh.graph import Graph
from graphdh.ir.ops import Site
from graphdh.ir.program import Gap, Unrecorded
from graphdh.options import Options, UsageError
from graphdh.recording.gaps import GapLog
from graphdh.recording.lowering import executions
from graphdh.recording.snapshot import Snapshot


class Trace:
    """A `with` block whose kernel calls and data handlings, lbmpy's too, are recorded together."""

    def __init__(self, options: Options, *, quiet: bool = False, compares: bool = False) -> None:
        """With `compares`, the script's writes to bare arrays are found, as under `check`."""
        self._options, self._quiet, self._compares = options, quiet, compares or options.check
        self._scope: Scope | None = None
        self._final: Snapshot | None = None
        self._gaps = GapLog()

    def __enter__(self) -> Self:
        if self._scope:
            raise UsageError("a trace is entered once: call graphdh.trace() again")
        self._scope = Scope(self._options, prints_errors=self._options.check and not self._quiet)
        self._bare_calls = open_trace(self._scope, self._compares)
        self._gaps.open()
        return self

    def __exit__(self, kind: object = None, error: object = None, *_: object) -> None:
        assert self._scope
        self._gaps.close()
        close_trace(self._scope, self._bare_calls)
        recorder = self._scope.recorder
        try:
            with recorder.lock:
                recorder.flush()
        finally:  # Under `strict` that may raise, but only once the work is done.
            try:
                self._final = recorder.snapshot()
            finally:
                self._scope.release()
        ended_well = error is None or (isinstance(error, SystemExit) and not error.code)
        if ended_well and self._bare_calls.guard:
            self._bare_calls.guard.at_end()

    def graph(self) -> Graph:
        """The calls made in the block so far."""
        return self._snapshot().graph()

    def clear(self) -> None:
        """Forget the calls so far. The next `graph` starts from the arrays as they are now."""
        self._entered().recorder.clear()
        self._gaps.clear()
        self._final = self._final and self._entered().recorder.snapshot()

    def _switch_to(self, options: Options) -> None:
        """Go on under other options. Arrays on the simulated device stay there."""
        scope = self._entered()
        recorder = scope.recorder
        with recorder.lock:
            recorder.flush()
            recorder.set_options(Options(simulate_gpu=recorder.options.simulate_gpu))
            scope.admit(options)

    def _entered(self) -> Scope:
        if self._scope is None:
            raise UsageError("nothing is recorded yet: write `with graphdh.trace() as t:`")
        return self._scope

    def _snapshot(self) -> Snapshot:
        snapshot = self._final or self._entered().recorder.snapshot()
        earlier = Counter[Site]()
        for call, times in executions(snapshot.items).items():
            if call.stock.in_earlier_container:
                earlier[call.site] += times
        gaps = (Unrecorded(Gap.EARLIER_CONTAINER, site, calls) for site, calls in earlier.items())
        return replace(snapshot, unrecorded=(*self._gaps.entries(), *gaps))


def trace(
    *,
    check: bool = False,
    fast: bool = False,
    compile: Literal["auto", "always"] = "auto",
    strict: bool = False,
    verify: bool = False,
    simulate_gpu: bool = False,
    mpi: bool = False,
    as_serial: bool = False,
) -> Trace:
    """Record the block's kernel calls and arrays. The options are the flags of `graphdh run`."""
    return Trace(Options(check, fast, compile, strict, verify, simulate_gpu, mpi, as_serial))
