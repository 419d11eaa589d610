"""The held arrays of one recorder that the script has not used since their last `View` op."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FrameType
from weakref import WeakMethod

from graphdh.recording.lock import CallLock
from graphdh.recording.watching.watcher import WATCHER


class QuietArrays:
    """An array is *quiet* from its `View` until the watcher reports an access.

    Calls on it may wait meanwhile, and need no further views. The caller holds the lock.
    """

    def __init__(self, lock: CallLock, run_queue: Callable[[], None]) -> None:
        self._lock, self._run_queue = lock, WeakMethod(run_queue)
        self._defers = False
        self.arrays: dict[Hashable, Callable[[], None] | None] = {}
        """A container's by their memories, and bare ones by their buffers. Each has what to do
        before the next access, once the queue has run."""
        self.may_wait = False
        """Whether the queue may hold a call on one of them."""
        self.stores: Callable[[FrameType], bool] | None = None
        """Queues the store that a frame is about to make, if it can."""

    def configure(self, defers: bool) -> None:
        self._defers = defers

    def watch(self) -> bool:
        """Whether arrays can be made quiet now."""
        return WATCHER.watch(self, self._defers)

    def let_collector_run(self) -> None:
        """A proof may hold for days, and cycles are not collected meanwhile."""
        if WATCHER.keeps_much_garbage:
            self._lock.before_release(WATCHER.stop)

    def before_access(self) -> None:
        with self._lock:
            arrays, self.arrays = self.arrays, {}
            may_wait, self.may_wait = self.may_wait, False
            try:
                if may_wait and (run_queue := self._run_queue()):
                    run_queue()
            finally:
                for action in arrays.values():
                    if action:
                        action()

    def takes_touch(self, frame: FrameType) -> bool:
        return bool(self.stores and self.stores(frame))
