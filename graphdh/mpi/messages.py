"""Sending cells to neighbours and receiving theirs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.buffer import Copy
from graphdh.ir.region import Region
from graphdh.mpi.cells import flat_view, positions_in
from graphdh.mpi.links import SPARED
from graphdh.mpi.world import RANKS, TRAFFIC, wait
from graphdh.recording.memory import BufferMemory as Storage


class _Part(NamedTuple):
    """Some cells of one array, and their place in a message."""

    flat: NDArray[Any]
    positions: NDArray[np.intp]
    packed: NDArray[Any]


class Messages:
    """The copies with peers of some arrays, as one message to each peer and one from it."""

    def __init__(self, copies: Iterable[tuple[Storage, Sequence[Copy]]]) -> None:
        sent, received = (defaultdict[int, list[tuple[Storage, Region]]](list) for _ in range(2))
        self._arrays = []
        for storage, each in copies:
            self._arrays.append(ref(storage))  # which may keep these messages
            for copy in each:
                for cells, by_peer in ((copy.source, sent), (copy.destination, received)):
                    if cells and copy.peer is not None:
                        by_peer[copy.peer].append((storage, cells))
        self._outgoing, self._packing = _laid_out(sent)
        self._incoming, self._unpacking = _laid_out(received)
        self._bytes = sum(message.size for message in self._outgoing.values())
        self._requests: list[Any] = []

    def start(self) -> None:
        """Send the cells as they are now. Nothing waits, and no array changes."""
        self._requests = [RANKS.Irecv(message, peer) for peer, message in self._incoming.items()]
        for flat, positions, packed in self._packing:
            flat.take(positions, out=packed, mode="clip")  # the default mode copies twice
        self._requests += [RANKS.Isend(message, peer) for peer, message in self._outgoing.items()]
        TRAFFIC["messages"] += len(self._outgoing)
        TRAFFIC["sent_bytes"] += self._bytes

    def deliver(self) -> None:
        self.start()
        self.finish()

    def finish(self) -> None:
        """Wait for the peers' cells, and store them."""
        wait(self._requests)
        storages = filter(None, (each() for each in self._arrays)) if SPARED else ()
        kept = [_saved(each, cells) for each in storages for cells in SPARED.get(each, ())]
        for flat, positions, values in (*self._unpacking, *kept):
            flat[positions] = values


def _saved(storage: Storage, cells: Region) -> _Part:
    flat, positions = flat_view(storage), positions_in(storage, cells)
    return _Part(flat, positions, flat[positions])


def _laid_out(
    cells: dict[int, list[tuple[Storage, Region]]],
) -> tuple[dict[int, NDArray[np.uint8]], list[_Part]]:
    """The memory of each peer's message, and the parts of all of them."""
    messages, parts = {}, []
    for peer, listed in cells.items():
        sizes = [region.size * storage.buffer.itemsize for storage, region in listed]
        messages[peer] = np.empty(sum(sizes), np.uint8)
        pieces = np.split(messages[peer], np.cumsum(sizes[:-1], dtype=int))
        for (storage, region), piece in zip(listed, pieces, strict=True):
            flat = flat_view(storage)
            parts.append(_Part(flat, positions_in(storage, region), piece.view(flat.dtype)))
    return messages, parts
