"""The held arrays of one recorder that the script has not used since their last `View` op."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FrameType
from weakref import WeakMethod

from graphdh.arrays import HostArray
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
        self._take_store: Callable[[], Callable[[FrameType], bool] | None] = lambda: None
        self.saved: dict[Hashable, tuple[HostArray, HostArray]] = {}
        """For each store that was made ahead of the queue: its target, and what that held."""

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

    # Stores that wait in the queue (slice_stores.py)

    def offer_stores_to(self, take: Callable[[FrameType], bool]) -> None:
        self._take_store = WeakMethod(take)

    def takes_touch(self, frame: FrameType) -> bool:
        take = self._defers and self._take_store()
        return bool(take and take(frame))

    def save(self, store: Hashable, target: HostArray) -> None:
        if store not in self.saved:
            self.saved[store] = target, target.copy()

    def undo_stores(self) -> None:
        while self.saved:
            target, values = self.saved.popitem()[1]
            target[...] = values
