"""Under MPI, which kernel calls on bare arrays may run.

Nothing says how to cut such an array, so each rank would compute all of it. For a helper beside a
container that is right, and gives the serial result. A simulation made of such calls would look
distributed and not be.
"""

from __future__ import annotations

import sys

from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.world import RANK, SIZE
from graphdh.recording.recorder import Recorder

_USUAL_SET_UP_CALLS = 100
"""After so many with no container the user is told, rather than at the end of a long run."""
_REFUSAL = (
    "under MPI, kernels on bare NumPy arrays cannot be distributed: each rank computes all of "
    "them. Keep the arrays in a data handling or a new PatchData, or run without --mpi"
)


class HelpersOnly:
    """Refuses a trace that ends with no container. Until then, its calls may be set-up."""

    def __init__(self, recorder: Recorder) -> None:
        self._buffers = recorder.buffers
        self._calls = 0

    def before_call(self) -> None:
        self._calls += 1
        if self._calls == _USUAL_SET_UP_CALLS and RANK == 0 and self._has_only_bare_calls():
            print(f"graphdh: warning: {_REFUSAL}", file=sys.stderr)

    def at_end(self) -> None:
        if self._has_only_bare_calls():
            raise NotDistributable(_REFUSAL)

    def _has_only_bare_calls(self) -> bool:
        # One container is that of the bare arrays.
        return SIZE > 1 and self._calls > 0 and self._buffers.containers < 2
