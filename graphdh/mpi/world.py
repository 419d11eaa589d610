"""The ranks of the job. Importing this starts MPI."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence

from graphdh.mpi.launcher import launched_processes
from graphdh.options import UsageError

try:
    from mpi4py import MPI
    from mpi4py.util import pkl5
except (ImportError, RuntimeError) as error:
    raise UsageError(
        "running on MPI ranks needs mpi4py and an MPI library, for example from "
        f"`pip install mpi4py mpich` ({str(error).splitlines()[0]})"
    ) from None

__all__ = ["MPI"]

RANK, SIZE = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size()
if SIZE == 1 < launched_processes():
    raise UsageError(
        f"the launcher started {launched_processes()} processes, but to {MPI.get_vendor()[0]} each "
        "is a job of its own: use the mpiexec of that library, or srun with an --mpi that suits it"
    )

HAS_THREADS = MPI.Query_thread() == MPI.THREAD_MULTIPLE
"""Whether any thread may call MPI."""

TRAFFIC = Counter({"messages": 0, "sent_bytes": 0})
"""What this rank has sent to its neighbours."""


Communicator = pkl5.Intracomm

RANKS = Communicator(MPI.COMM_WORLD.Dup())
"""graphdh's own communicator, on which no message of the script's can arrive."""


def _cores_for_each_rank() -> float:
    """On this computer."""
    computer = RANKS.Split_type(MPI.COMM_TYPE_SHARED)
    affinity = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))
    cores = set().union(*computer.allgather(set(affinity(0))))
    return len(cores) / computer.Get_size()


_CORES = _cores_for_each_rank()
CORES_FOR_RANK = max(int(_CORES), 1)
IS_CROWDED = bool(RANKS.allreduce(_CORES < 1, MPI.LOR))
"""Whether any computer has more ranks than cores for them."""
_SPINNING_SECONDS = 2e-3 if IS_CROWDED else 2e-2
_NAP_SECONDS = 5e-4


def wait(
    requests: Sequence[MPI.Request], while_waiting: Callable[[float], None] | None = None
) -> None:
    """MPI's own waiting lets no signal handler run, and in a crowd keeps the core from the rank
    that it waits for. In a long wait, `while_waiting` hears now and then how long it has been."""
    start = time.monotonic()
    while not MPI.Request.Testall(requests):
        if (seconds := time.monotonic() - start) > _SPINNING_SECONDS:
            time.sleep(_NAP_SECONDS)
            if while_waiting:
                while_waiting(seconds)
        elif IS_CROWDED:
            os.sched_yield()
