"""Tells the open traces when the script starts a process, whose kernel calls they will miss."""

from __future__ import annotations

import os
import pty
import sys
from collections.abc import Callable
from functools import wraps
from multiprocessing.process import BaseProcess

from graphdh.adapters.patches import Patch, PatchSet
from graphdh.recording.gaps import note_child_process


def _noting_child(stock: Callable[[BaseProcess], None]) -> Callable[[BaseProcess], None]:
    @wraps(stock)
    def start(process: BaseProcess) -> None:
        stock(process)
        note_child_process()

    return start


def _note_fork() -> None:
    """A child on a terminal of its own is a shell command, such as a notebook's `!ls`."""
    if sys._getframe(1).f_code is not pty.fork.__code__:
        note_child_process()


# The pools of multiprocessing, concurrent.futures and joblib all start their workers this way,
# whether they fork or spawn. `subprocess`, which runs the compiler, reaches neither hook.
CHILD_PROCESSES = PatchSet(
    lambda: [Patch(BaseProcess, "start", _noting_child, "child processes go unmentioned")]
)
os.register_at_fork(after_in_parent=_note_fork)
