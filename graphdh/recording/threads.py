"""Whether another thread may be running the script's code."""

from __future__ import annotations

import sys
import threading
from types import FrameType

_BYSTANDERS = sys.stdlib_module_names | {
    *("IPython", "ipykernel", "jupyter_client", "tornado", "zmq"),
    *("debugpy", "pydevd", "_pydev_bundle", "_pydevd_bundle"),
    *("execnet", "pytest_timeout", "rich", "tqdm"),
}
"""Packages that keep threads of their own, which never touch a simulation."""
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")
"""An idle worker may be about to take up what the script has submitted."""


def script_has_other_threads() -> bool:
    """Whether a thread other than the caller's is in the script's code, or is about to be."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    if not frames:
        return False
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    return any(map(_is_in_script, frames.values())) or any(map(_will_run_script, others))


def _is_in_script(frame: FrameType | None) -> bool:
    while frame and _is_bystander(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame is not None


def _will_run_script(thread: threading.Thread) -> bool:
    """Of one that has only just started, or a timer that is still waiting."""
    work = getattr(thread, "function", None) or getattr(thread, "_target", None) or thread.run
    return not _is_bystander(getattr(getattr(work, "func", work), "__module__", "builtins"))


def _is_bystander(module: object) -> bool:
    return module not in _POOLS and str(module).partition(".")[0] in _BYSTANDERS
