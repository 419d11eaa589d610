"""Whether another thread may be running the script's code."""

from __future__ import annotations

import sys
import threading
from types import FrameType

from graphdh.runtime.backends.interface import CompilerThread

_BYSTANDERS = (
    *("IPython", "ipykernel", "jupyter_client", "tornado", "zmq"),
    *("debugpy", "pydevd", "_pydev_bundle", "_pydevd_bundle"),
    *("execnet", "pytest_timeout", "rich", "tqdm"),
    *("concurrent.futures.process", "logging", "multiprocessing.queues", "threading"),
    *("_signal", "_thread", "posix", "graphdh.adapters.distributed", "graphdh.mpi"),
)
"""Code that runs threads of its own, which never touch a simulation.

A thread that starts in any other, such as a pool's or a scheduler's, may call the script's code.
"""


def script_has_other_threads() -> bool:
    """Whether a thread other than the caller's is in the script's code, or is about to be."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    if not frames:
        return False
    others = []
    for thread in threading.enumerate():
        if isinstance(thread, CompilerThread):
            frames.pop(thread.ident or 0, None)
        elif thread is not threading.current_thread():
            others.append(thread)
    return any(map(_is_in_script, frames.values())) or any(map(_will_run_script, others))


def _is_in_script(frame: FrameType | None) -> bool:
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if not (_is_bystander(module) or module.partition(".")[0] in sys.stdlib_module_names):
            return True
        frame = frame.f_back
    return False


def _will_run_script(thread: threading.Thread) -> bool:
    """Judged by the function that it was started with, since it may be idle now."""
    work = getattr(thread, "function", None) or getattr(thread, "_target", None) or thread.run
    return not _is_bystander(str(getattr(getattr(work, "func", work), "__module__", None)))


def _is_bystander(module: str) -> bool:
    return any(f"{module}.".startswith(f"{each}.") for each in _BYSTANDERS)
