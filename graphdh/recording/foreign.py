"""Arrays that reach a kernel but belong to no container: the script's own, and index lists."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from weakref import finalize, ref

import numpy as np

from graphdh.arrays import Array, address_of, in_host_memory, memory_of, on_host, root_of
from graphdh.ir.buffer import Buffer, Origin, Side
from graphdh.ir.ops import Window
from graphdh.ir.strides import span
from graphdh.recording.buffers import Buffers
from graphdh.recording.memory import has_elements_of, laid_out_as, lies_in, window_on


class IndexList:
    """An index list, with its bytes as of the last call that used it.

    Its integers name cells, and are part of the op. Its other members, such as a wall's velocity,
    may change from call to call.
    """

    def __init__(self, buffer: Buffer, array: Array) -> None:
        self.buffer, self.array = buffer, ref(array)
        self._seen = _bytes_of(array)

    def is_unchanged(self, array: Array) -> bool:
        return _bytes_of(array) == self._seen

    def note_change(self, array: Array) -> None:
        """Call this once nothing that is queued needs the old entries."""
        self._seen = _bytes_of(array)

    def names_same_cells(self, array: Array) -> bool:
        now = on_host(array)
        if now.shape != self.buffer.shape:
            return False
        then = np.frombuffer(self.buffer.contents, now.dtype).reshape(now.shape)
        if now.dtype.names is None:
            return np.array_equal(now, then)
        integers = (name for name in now.dtype.names if now.dtype[name].kind in "iu")
        return all(np.array_equal(now[name], then[name]) for name in integers)

    def is_current(self, array: Array) -> bool:
        return self.is_unchanged(array) or self.names_same_cells(array)

    def rewind(self, array: Array) -> Callable[[], None]:
        """Put back what queued calls saw, if the script has changed it. Gives the way forward."""
        now, entries = _bytes_of(array), memory_of(array)
        if now == self._seen:
            return lambda: None

        def write(content: bytes) -> None:
            entries[...] = np.frombuffer(content, entries.dtype).reshape(entries.shape)

        write(self._seen)
        return lambda: write(now)


def _bytes_of(array: Array) -> bytes:
    # A list on a real GPU is compared only when it is uploaded: it would have to come back.
    entries = in_host_memory(array)
    return b"" if entries is None else entries.tobytes()


class _Claim:
    """Keeps a buffer from being reused for as long as it lives."""


class _Known(NamedTuple):
    address: int
    buffer: Buffer
    claim: _Claim


class ForeignArrays:
    """The buffers of one recorder's foreign arrays, which it holds weakly."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._by_owner: dict[int, list[_Known]] = {}
        self._lists: dict[int, IndexList] = {}

    def buffer(
        self, array: Array, container: int, name: str, side: Side
    ) -> tuple[Buffer, Window | None]:
        """The buffer that the array is, or is this window on. A new one gets the `name`."""
        plain = memory_of(array)
        root, address = root_of(plain), address_of(plain)
        # Not every owner of memory can be referred to weakly: bytes, for one.
        owner = root if hasattr(root, "shape") else plain
        if id(owner) not in self._by_owner:
            self._by_owner[id(owner)] = []
            finalize(owner, self._by_owner.pop, id(owner))
        for start, buffer, _ in self._by_owner[id(owner)]:
            window = window_on(buffer, address - start, plain)
            within = window is None or (_is_dense(buffer) and lies_in(buffer, window))
            if within and has_elements_of(plain, buffer):
                return buffer, window
        like = laid_out_as(plain, Buffer(container, name, side, origin=Origin.FOREIGN))
        known = _Known(address, self._buffers.unowned(like), _Claim())
        self._buffers.claim(known.buffer, known.claim)
        self._by_owner[id(owner)].append(known)
        return known.buffer, None

    def known_list(self, array: Array) -> IndexList | None:
        return self._lists.get(id(array))

    def new_list(self, array: Array, container: int, name: str, side: Side) -> IndexList:
        entries = on_host(array)
        zero_padded = np.zeros(entries.shape, entries.dtype)
        for member in entries.dtype.names or (...,):
            zero_padded[member] = entries[member]
        like = laid_out_as(array, Buffer(container, name, side, origin=Origin.INDEX_LIST))
        buffer = self._buffers.unowned(replace(like, contents=zero_padded.tobytes()))
        if id(array) not in self._lists:
            finalize(array, self._lists.pop, id(array))
        found = self._lists[id(array)] = IndexList(buffer, array)
        self._buffers.claim(buffer, found)
        return found


def _is_dense(buffer: Buffer) -> bool:
    low, high = span(buffer.shape, buffer.strides)
    return high - low + buffer.itemsize == buffer.nbytes
