"""Arrays that reach a kernel without belonging to a handling: the script's own, and index lists."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary, finalize, ref

import numpy as np

from graphdh.ir.buffer import Buffer, Origin, Side
from graphdh.ir.ops import Window
from graphdh.ir.strides import span
from graphdh.recording.storage import (
    address_of,
    geometry,
    layout_of,
    lies_in,
    memory_of,
    on_host,
    root_of,
    window_on,
)


class Generations:
    """Hands out buffer keys. A key whose memory is gone serves again for an array like it, so
    that a loop which makes a new array each step still rolls."""

    def __init__(self) -> None:
        self.owners: WeakValueDictionary[Buffer, Any] = WeakValueDictionary()
        self._counts: dict[tuple[int, str, Side], int] = {}
        self._alike: dict[object, list[Buffer]] = {}

    def new(self, like: Buffer) -> Buffer:
        key = like.handling, like.array, like.side
        self._counts[key] = self._counts.get(key, -1) + 1
        return replace(like, generation=self._counts[key])

    def free(self, like: Buffer) -> Buffer:
        alike = self._alike.setdefault((like, geometry(like), like.origin, like.contents), [])
        buffer = next((each for each in alike[-8:] if each not in self.owners), None)
        if buffer is None:
            alike.append(buffer := self.new(like))
        return buffer


class IndexList:
    """An index list, with its bytes as of the last call that used it."""

    def __init__(self, buffer: Buffer, array: Any) -> None:
        self.buffer, self.array = buffer, ref(array)
        self.seen = self.read(array)

    @staticmethod
    def read(array: Any) -> bytes:
        # A list on a real GPU is compared only when it is uploaded: it would have to come back.
        memory = memory_of(array)
        return memory.tobytes() if isinstance(memory, np.ndarray) else b""

    def names_same_cells(self, array: Any) -> bool:
        now = on_host(array)
        if now.shape != self.buffer.shape:
            return False
        then = np.frombuffer(self.buffer.contents, now.dtype).reshape(now.shape)
        if now.dtype.names is None:
            return np.array_equal(now, then)
        integers = (name for name in now.dtype.names if now.dtype[name].kind in "iu")
        return all(np.array_equal(now[name], then[name]) for name in integers)

    def is_current(self, array: Any) -> bool:
        return self.seen == self.read(array) or self.names_same_cells(array)

    def rewind(self, array: Any) -> Callable[[], None]:
        """Put back what queued calls saw, if the script has changed it. Gives the way forward."""
        now = self.read(array)
        if now == self.seen:
            return lambda: None
        memory = memory_of(array)

        def write(entries: bytes) -> None:
            memory[...] = np.frombuffer(entries, memory.dtype).reshape(memory.shape)

        write(self.seen)
        return lambda: write(now)


class ForeignArrays:
    """The buffers of one recorder's foreign arrays, which it holds weakly."""

    def __init__(self, generations: Generations) -> None:
        self._generations = generations
        self._arrays: dict[int, list[tuple[int, Buffer, _Claim]]] = {}
        self._lists: dict[int, IndexList] = {}

    def buffer(
        self, array: Any, handling: int, name: str, side: Side
    ) -> tuple[Buffer, Window | None]:
        memory = memory_of(array)
        root, address = root_of(memory), address_of(memory)
        # Not every owner of memory can be referred to weakly: bytes, for one.
        owner = root if hasattr(root, "shape") else memory
        if id(owner) not in self._arrays:
            self._arrays[id(owner)] = []
            finalize(owner, self._arrays.pop, id(owner))
        layout = layout_of(memory)
        for start, buffer, _ in self._arrays[id(owner)]:
            window = window_on(buffer, address - start, memory)
            within = window is None or (_dense(buffer) and lies_in(buffer, address - start, memory))
            if within and (buffer.dtype, buffer.members) == (layout["dtype"], layout["members"]):
                return buffer, window
        like = Buffer(handling, name, side, shape=memory.shape, origin=Origin.FOREIGN, **layout)
        buffer = self._generations.free(like)
        claim = self._generations.owners[buffer] = _Claim()
        self._arrays[id(owner)].append((address, buffer, claim))
        return buffer, None

    def known_list(self, array: Any) -> IndexList | None:
        return self._lists.get(id(array))

    def new_list(self, array: Any, handling: int, name: str, side: Side) -> IndexList:
        entries = on_host(array)
        padded = np.zeros(entries.shape, entries.dtype)
        for member in entries.dtype.names or (...,):
            padded[member] = entries[member]
        like = Buffer(
            handling,
            name,
            side,
            shape=array.shape,
            origin=Origin.INDEX_LIST,
            contents=padded.tobytes(),
            **layout_of(array),
        )
        if id(array) not in self._lists:
            finalize(array, self._lists.pop, id(array))
        found = self._lists[id(array)] = IndexList(self._generations.free(like), array)
        self._generations.owners[found.buffer] = found
        return found


class _Claim:
    """Keeps a buffer's key taken for as long as it lives."""


def _dense(buffer: Buffer) -> bool:
    low, high = span(buffer.shape, buffer.strides)
    return high - low + buffer.itemsize == buffer.nbytes
