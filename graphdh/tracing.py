"""`graphdh.trace()`: record every data handling that is made in a block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Literal, Self

from pystencils.datahandling.serial_datahandling import SerialDataHandling

from graphdh.adapters.patches import Patch, PatchSet
from graphdh.graph import Graph
from graphdh.handling import GraphDataHandling, adopt
from graphdh.options import Options, UsageError
from graphdh.recording.scope import OPEN, Scope
from graphdh.recording.snapshot import Snapshot
from graphdh.recording.unrecorded import GapLog


def _adopting(stock: Callable[..., None]) -> Callable[..., None]:
    # The constructor is patched, and not the class's name, which lbmpy and scripts import early.
    @wraps(stock)
    def initialize(handling: Any, *arguments: Any, **keywords: Any) -> None:
        # A script's own patch over this one can keep it in after the last trace has ended.
        if isinstance(handling, GraphDataHandling) or not OPEN:
            if OPEN and OPEN[-1].distributes:
                from graphdh.adapters.distributed.handling import distribute

                distribute(handling)
            stock(handling, *arguments, **keywords)
        else:
            adopt(handling)
            GraphDataHandling.__init__(handling, *arguments, **keywords)

    return initialize


_ADOPTION = PatchSet(
    lambda: [Patch(SerialDataHandling, "__init__", _adopting, "nothing is traced")]
)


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
        self._scope = Scope(self._options)
        self._scope.prints_errors &= not self._quiet
        OPEN.append(self._scope)
        _ADOPTION.acquire()
        self._gaps.open()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._scope
        self._gaps.close()
        _ADOPTION.release()
        OPEN.remove(self._scope)
        try:
            self._scope.recorder.flush()
        finally:
            try:
                self._final = self._scope.recorder.snapshot()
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
