"""How long a recorder and its hooks last: as long as the trace, or a handling, that holds them."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from graphdh.adapters.patches import PatchSet
from graphdh.frontend.hooks import Hooks
from graphdh.options import Options
from graphdh.recording.recorder import Recorder


class Scope:
    def __init__(self, options: Options) -> None:
        self.recorder = Recorder(options)
        self.hooks = Hooks()
        self.prints_errors = options.check
        """Whether the end of the scope shows what the check found."""
        self.distributes = options.mpi
        """Whether every handling is distributed, and not only those that ask for it."""
        self._distribution: PatchSet | None = None
        self._holders = 1
        self.require(options)

    def require(self, options: Options) -> None:
        """Turn on what one handling asks for. All handlings of a trace are replayed together."""
        recorder = self.recorder
        asked: dict[str, Any] = {k: v for k, v in vars(options).items() if v != getattr(Options, k)}
        recorder.options = replace(recorder.options, **asked)
        if recorder._deferral:
            recorder._deferral.replayer.reconfigure(recorder.options)
        if options.mpi and not recorder.agree:
            from graphdh.adapters.distributed.joining import DISTRIBUTION, join  # starts MPI

            join(recorder)
            DISTRIBUTION.acquire()
            self._distribution = DISTRIBUTION
        # Under MPI, a look at queued results would have to wait for other ranks.
        recorder.deferring = (recorder.deferring or options.fast) and not recorder.agree
        if recorder.options.simulate_gpu:
            recorder.simulated = True
            self.hooks.simulate_device()

    def hold(self) -> None:
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if self._holders:
            return
        try:
            if self.prints_errors:
                self._print_errors()
            # The queue of a handling that was alone and is gone is of use to nobody.
            self.recorder.stop(finish=self.recorder.shelves.handlings > 1)
        finally:
            if self._distribution:
                self._distribution.release()
            self.hooks.release()

    def _print_errors(self) -> None:
        from graphdh.ir.checks.run import check

        findings = check(self.recorder.snapshot().program())
        for error in findings if findings.over_budget else findings.errors:
            print(error, end="\n\n", file=sys.stderr)


OPEN: list[Scope] = []
"""Those of the traces that are open. A new handling joins the last."""
