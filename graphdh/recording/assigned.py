"""A dictionary that the script has assigned to `cpu_arrays` or `gpu_arrays`.

On stock pystencils the handling then works on that very object: a swap shows in it, and an entry
that the script changes takes effect. graphdh needs its own table, so it keeps the two alike for as
long as the script has the dictionary.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, MutableMapping
from typing import Any
from weakref import WeakMethod

from graphdh.recording.call import Shelf
from graphdh.recording.storage import Storage

_UNSEEN = object()


class AssignedMapping:
    """It is kept in step for as long as this object lives."""

    def __init__(
        self,
        mapping: MutableMapping[str, Any],
        own: MutableMapping[str, Any],
        shelf: Shelf,
        around_each_call: list[Callable[[], None]],
    ) -> None:
        """`own` is the handling's mapping over `shelf`."""
        self._mapping, self._own, self._shelf = mapping, own, shelf
        self._last: dict[str, tuple[object, Storage | None]] = dict.fromkeys(shelf, (_UNSEEN, None))
        self._synchronize()
        weak = WeakMethod(self._keep_in_step)

        def hook() -> None:
            if not ((method := weak()) and method()):
                around_each_call.remove(hook)

        around_each_call.append(hook)

    def _keep_in_step(self) -> bool:
        """False once nothing else refers to the dictionary, which then holds no array either."""
        self._synchronize()
        if sys.getrefcount(self._mapping) > 2:
            return True
        self._mapping, self._last = {}, {}
        return False

    def _synchronize(self) -> None:
        mapping, shelf, last = self._mapping, self._shelf, self._last
        array_of = {storage: array for array, storage in last.values()}
        for name in {**last, **dict.fromkeys(mapping), **shelf}:
            array, storage = last.get(name, (None, None))
            try:
                if (given := mapping.get(name)) is not array:
                    self._own[name] = given
                elif (now := shelf.get(name)) is None:
                    if storage:
                        del mapping[name]
                elif now is not storage:
                    mapping[name] = array_of[now] if now in array_of else self._own[name]
            finally:
                last[name] = mapping.get(name), shelf.get(name)
