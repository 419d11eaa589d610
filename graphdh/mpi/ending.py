"""How a job ends. A rank that fails or leaves must not keep the others waiting for it."""

from __future__ import annotations

import atexit
import io
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from functools import cache
from types import TracebackType

from graphdh.mpi.gathering import explain_none
from graphdh.mpi.meetings import MEETINGS, OutOfStep, named_ranks
from graphdh.mpi.world import MPI, RANK, SIZE, wait

_GRACE_SECONDS = 5.0
"""How long a rank that has failed waits for the others to end as well."""

_ENDING = MPI.COMM_WORLD.Dup()
_PROCESS = os.getpid()


def end_together(status: int, message: str, place: str = "") -> int:
    """Wait for all ranks, print each distinct message once, and give the job's exit status.

    `place` is the line at which the script left, if it did not run to its end. If this rank has
    failed and others do not come, it prints its message and aborts the job.
    """
    atexit.unregister(_end_at_exit)
    with suppress(ValueError, OSError):  # the script may have closed it
        sys.stdout.flush()

    def give_up(seconds: float) -> None:
        if (status or MEETINGS.failure) and seconds > _GRACE_SECONDS:
            abort(
                status or 1, f"{message}graphdh: rank {RANK} of {SIZE} failed, which ends the job"
            )

    try:
        try:
            MEETINGS.meet("the end of the script", place=place, while_waiting=give_up)
        except OutOfStep as error:  # The script may have caught it, or this rank has left early.
            status, message = status or 1, message or f"graphdh: error: {error}\n"
        wait([_ENDING.Ibarrier()], give_up)
    except KeyboardInterrupt:
        abort(status or 130, f"{message}graphdh: rank {RANK} of {SIZE} was interrupted")
    endings: list[tuple[int, str]] = _ENDING.allgather((status, message))
    # A rank's own error goes last, since it is why the others are out of step.
    texts = dict.fromkeys(text for _, text in endings if text and RANK == 0)
    for text in sorted(texts, key=lambda text: str(MEETINGS.failure) not in text):
        said = [rank for rank, (_, each) in enumerate(endings) if each == text]
        where = f"graphdh: on {named_ranks(said)} of {SIZE}:\n"
        print(where * (len(said) < SIZE) + text, end="", file=sys.stderr, flush=True)
    _ENDING.Barrier()  # a launcher may kill the root once another rank has failed
    return next((each for each, _ in endings if each), 0)


def abort(status: int, message: str) -> None:
    """End all ranks at once."""
    print(message, file=sys.stderr, flush=True)
    time.sleep(0.2)  # for the launcher to pass that on
    MPI.COMM_WORLD.Abort(status)


class _Message(io.StringIO):
    """Stands in for stderr while a rank says how it ended."""


def reported(report: Callable[[], int], place: str = "") -> int:
    """`end_together`, with the status that `report` gives and the message that it prints."""
    with redirect_stderr(_Message()) as message:
        status = report()
    return end_together(status, message.getvalue(), place)


def _end_at_exit() -> None:
    if os.getpid() == _PROCESS and not MPI.Is_finalized() and (status := end_together(0, "")):
        sys.stderr.flush()
        os._exit(status)  # An exit handler has no other way to set it.


def _explain_read_only(error: BaseException) -> None:
    if SIZE > 1 and isinstance(error, ValueError) and "read-only" in str(error):
        error.add_note(
            "graphdh: under MPI, what NumPy makes of a distributed array, as by `.T` or "
            "`np.asarray`, is a read-only copy. Assign to the array or to a slice of it: "
            "`a[...] = np.clip(a, 0, 1)`"
        )


@cache
def end_job_with_script() -> None:
    """For a script that Python runs itself, however that ends."""
    stock = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        explain_none(error)
        _explain_read_only(error)
        if isinstance(sys.stderr, _Message):  # `graphdh run` is reporting it already
            stock(kind, error, trace)
        else:
            reported(lambda: stock(kind, error, trace) or 1)

    def finalize(stock: Callable[[], None] = MPI.Finalize) -> None:
        """Calls that were put off need MPI, and they run before any meeting."""
        MEETINGS.meet("MPI.Finalize()")
        MEETINGS.dismiss_host()
        stock()

    sys.excepthook = hook
    vars(MPI)["Finalize"] = finalize
    atexit.register(_end_at_exit)
