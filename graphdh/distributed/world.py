"""The ranks of the job. Importing this starts MPI."""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import Any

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

__all__ = ["MPI", "RANK", "SIZE", "TRAFFIC", "highest", "ranks"]

RANK, SIZE = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size()

TRAFFIC = Counter({"messages": 0, "sent_bytes": 0})
"""What this rank has sent to its neighbours."""


@cache
def ranks() -> Any:
    """graphdh's own communicator, on which no message of the script's can arrive."""
    return pkl5.Intracomm(MPI.COMM_WORLD.Dup())


def highest(value: float) -> float:
    """Of the values that the ranks pass."""
    values = np.array([value], float)
    ranks().Allreduce(MPI.IN_PLACE, values, MPI.MAX)
    return float(values[0])
