"""Objects of the script's that mirror a container's names, such as an assigned dictionary."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from graphdh.recording.lock import CallLock


class Followers:
    """Those of all containers of one recorder. The caller holds its lock."""

    def __init__(self, lock: CallLock) -> None:
        self._lock = lock
        self._by_container: dict[int, list[Callable[[], bool]]] = {}
        self._in_use: set[int] = set()

    def add(self, container: int, synchronize: Callable[[], bool]) -> None:
        """Call it before and after the script uses the container, until it gives False."""
        self._by_container.setdefault(container, []).append(synchronize)

    def update(self, container: int, around: Callable[[], AbstractContextManager[None]]) -> None:
        """Now, inside `around()`, and again when the lock is let go."""
        if container in self._by_container and container not in self._in_use:
            self._in_use.add(container)
            self._lock.before_release(partial(self._update_at_release, container))
            with around():
                self._synchronize(container)

    def _update_at_release(self, container: int) -> None:
        try:
            self._synchronize(container)
        finally:
            self._in_use.discard(container)

    def _synchronize(self, container: int) -> None:
        followers = self._by_container[container]
        followers[:] = [each for each in followers if each()]
