"""How long a recorder and its hooks last: as long as the trace, or a handling, that holds them."""

from __future__ import annotations

import sys

from graphdh.adapters.clocks import CLOCKS
from graphdh.adapters.hooks import Hooks
from graphdh.options import Options
from graphdh.recording.recorder import Recorder
from graphdh.recording.slice_stores import SliceStores


class Scope:
    def __init__(self, options: Options, prints_errors: bool) -> None:
        """The caller is its first holder. With `prints_errors`, its end prints the mistakes."""
        self.recorder = Recorder(options)
        self._stores = SliceStores(self.recorder)
        self.hooks = Hooks()
        self.distributes = options.mpi
        """Whether every handling is distributed, and not only those that ask for it."""
        self._prints_errors = prints_errors
        self._holders = 1
        self.admit(options)

    def admit(self, options: Options) -> None:
        """A container with these options joins."""
        self.recorder.add_options(options)
        self.hooks.follow_imports()
        if options.fast:
            self.hooks.hold(CLOCKS)
        if options.simulate_gpu:
            self.hooks.simulate_device()

    def note_graph_taken(self) -> None:
        """Outside a trace, whoever takes the graph is left to check it."""
        self._prints_errors &= self in OPEN

    def hold(self) -> None:
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if self._holders:
            return
        try:
            if self._prints_errors:
                self._print_errors()
            # The queue of a handling that was alone and is gone is of use to nobody.
            self.recorder.stop(finish=self.recorder.buffers.containers > 1)
        finally:
            self.hooks.release()

    def _print_errors(self) -> None:
        from graphdh.ir.checks.run import check  # slow to import

        findings = check(self.recorder.snapshot().program())
        for finding in findings if findings.over_budget else findings.at_least("warning"):
            print(finding, end="\n\n", file=sys.stderr)


OPEN: list[Scope] = []
"""Those of the traces that are open. A new handling joins the last."""
