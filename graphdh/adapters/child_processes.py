"""Tells the open traces when the script starts a process, whose kernel calls they will miss."""

from __future__ import annotations

import os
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


# The pools of multiprocessing, concurrent.futures and joblib all start their workers this way,
# whether they fork or spawn. `subprocess`, which runs the compiler, reaches neither hook.
CHILD_PROCESSES = PatchSet(
    lambda: [Patch(BaseProcess, "start", _noting_child, "child processes go unmentioned")]
)
os.register_at_fork(after_in_parent=note_child_process)
