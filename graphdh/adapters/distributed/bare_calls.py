"""Under MPI, which kernel calls on bare arrays may run.

Nothing says how to cut such an array, so each rank would compute all of it. For a helper beside a
data handling that is right, and gives the serial result. A simulation made of such calls would look
distributed and not be.
"""

from __future__ import annotations

from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.world import SIZE
from graphdh.recording.recorder import Recorder

_SET_UP_CALLS = 100
"""So many may come before the first data handling, as to compute an initial state."""


class HelpersOnly:
    """Refuses the calls on bare arrays of a trace that has no data handling."""

    def __init__(self, recorder: Recorder) -> None:
        self._buffers = recorder.buffers
        self._calls = 0

    def before_call(self) -> None:
        self._calls += 1
        if self._calls > _SET_UP_CALLS:
            self.at_end()

    def at_end(self) -> None:
        # One container is that of the bare arrays.
        if SIZE > 1 and self._calls and self._buffers.containers < 2:
            raise NotDistributable(
                "under MPI, kernels on bare NumPy arrays, a PatchData or a lattice cannot be "
                "distributed: each rank would compute all of them. Keep the arrays in a data "
                "handling, or run without --mpi. If these calls only prepare a data handling, "
                "create it before them"
            )
