"""The ranks of the job. Importing this starts MPI."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphdh.options import UsageError

try:
    from mpi4py import MPI
    from mpi4py.util import pkl5
except (ImportError, RuntimeError) as error:
    raise UsageError(
        "running on MPI ranks needs mpi4py and an MPI library, for example from "
        f"`pip install mpi4py mpich` ({str(error).splitlines()[0]})"
    ) from None

__all__ = ["MPI", "RANK", "RANKS", "SIZE", "TRAFFIC", "highest", "together", "wait"]

RANK, SIZE = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size()

TRAFFIC = Counter({"messages": 0, "sent_bytes": 0})
"""What this rank has sent to its neighbours."""


RANKS = pkl5.Intracomm(MPI.COMM_WORLD.Dup())
"""graphdh's own communicator, on which no message of the script's can arrive."""

_BRIEF_SECONDS = 2e-3


def _is_crowded() -> bool:
    """Whether any computer has more ranks than cores for them."""
    computer = RANKS.Split_type(MPI.COMM_TYPE_SHARED)
    affinity = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))
    cores = set().union(*computer.allgather(set(affinity(0))))
    return bool(RANKS.allreduce(computer.Get_size() > len(cores), MPI.LOR))


_CROWDED = _is_crowded()


def wait(requests: Sequence[MPI.Request]) -> None:
    """MPI's own waiting spins, and in a crowd keeps the core from the rank that it waits for."""
    if not _CROWDED:
        MPI.Request.Waitall(requests)
        return
    start = time.monotonic()
    while not MPI.Request.Testall(requests):
        if time.monotonic() - start < _BRIEF_SECONDS:
            os.sched_yield()
        else:
            time.sleep(_BRIEF_SECONDS / 4)


def together() -> pkl5.Intracomm:
    """`RANKS`, for a collective call."""
    if _CROWDED:
        wait([RANKS.Ibarrier()])
    return RANKS


def highest(value: float) -> float:
    """Of the values that the ranks pass."""
    values = np.array([value], float)
    wait([RANKS.Iallreduce(MPI.IN_PLACE, values, MPI.MAX)])
    return float(values[0])
