"""A GPU for each rank. Importing this is collective."""

from __future__ import annotations

import sys

from graphdh.mpi.world import MPI, RANKS

_COMPUTER = RANKS.Split_type(MPI.COMM_TYPE_SHARED)
_PLACE, _SHARED = _COMPUTER.Get_rank(), _COMPUTER.Get_size() > 1


def take_card(named: int | None = None) -> int | None:
    """The device for this rank's arrays: the `named` one, or else one that its place among the
    computer's ranks gives it. None leaves the choice to pystencils.

    It becomes the current device, where the script's own CuPy arrays go.
    """
    cupy = sys.modules.get("cupy")  # pystencils has imported it, if it is installed.
    try:
        count = cupy.cuda.runtime.getDeviceCount() if cupy and _SHARED else 0
    except RuntimeError:  # There is no driver or no card, and the script may need neither.
        count = 0
    if not (cupy and count):
        return named
    number = _PLACE % count if named is None else named
    cupy.cuda.Device(number).use()
    return number
