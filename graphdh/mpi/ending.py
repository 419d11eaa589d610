"""How a job ends. A rank that fails must not leave the others waiting for it."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from functools import cache
from types import TracebackType

from graphdh.mpi.world import MPI, RANK, SIZE

_GRACE_SECONDS = 5.0
"""How long a rank that has failed waits for the others to end as well."""

_MEETING = MPI.COMM_WORLD.Dup()


def end_together(status: int, message: str) -> int:
    """Wait for all ranks, print each distinct message once, and give the job's exit status.

    If this rank has failed and others do not come, it prints its message and aborts the job.
    """
    with suppress(ValueError, OSError):  # the script may have closed it
        sys.stdout.flush()
    everyone = _MEETING.Ibarrier()
    deadline = time.monotonic() + (_GRACE_SECONDS if status else float("inf"))
    try:
        while not everyone.Test():
            if time.monotonic() > deadline:
                _abort(status, message)
            time.sleep(0.002)
    except KeyboardInterrupt:
        _abort(status or 130, message)
    endings: list[tuple[int, str]] = _MEETING.allgather((status, message))
    for text in dict.fromkeys(text for _, text in endings if text and RANK == 0):
        said = [str(rank) for rank, (_, each) in enumerate(endings) if each == text]
        where = f"graphdh: on rank{'s' * (len(said) > 1)} {', '.join(said)} of {SIZE}:\n"
        print(where * (len(said) < SIZE) + text, end="", file=sys.stderr, flush=True)
    _MEETING.Barrier()  # a launcher may kill the root once another rank has failed
    return next((each for each, _ in endings if each), 0)


def _abort(status: int, message: str) -> None:
    ending = f"graphdh: rank {RANK} of {SIZE} failed, which ends the job"
    print(message + ending, file=sys.stderr, flush=True)
    time.sleep(0.2)  # for the launcher to pass that on
    MPI.COMM_WORLD.Abort(status)


class _Message(io.StringIO):
    """Stands in for stderr while a rank says how it ended."""


def reported(report: Callable[[], int]) -> int:
    """`end_together`, with the status that `report` gives and the message that it prints."""
    with redirect_stderr(_Message()) as message:
        status = report()
    return end_together(status, message.getvalue())


@cache
def end_job_on_exception() -> None:
    """For a script that Python runs itself."""
    stock = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(sys.stderr, _Message):  # `graphdh run` is reporting it already
            stock(kind, error, trace)
        else:
            reported(lambda: stock(kind, error, trace) or 1)

    sys.excepthook = hook
