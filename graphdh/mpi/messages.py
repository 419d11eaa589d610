"""Sending cells to neighbours and receiving theirs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from hashlib import blake2b
from operator import xor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphdh import gpu
from graphdh.arrays import Array, HostArray
from graphdh.ir.buffer import Copy
from graphdh.ir.region import Region
from graphdh.mpi.held import Held
from graphdh.mpi.world import MPI, RANK, RANKS, TRAFFIC, wait
from graphdh.positions import flat_view, positions_in


class _Part(NamedTuple):
    """Some cells of one array, and their place in a message."""

    flat: Array
    positions: NDArray[np.intp]
    packed: HostArray


class Messages:
    """The copies with peers of some arrays, as one message to each peer and one from it."""

    def __init__(self, copies: Iterable[tuple[Held, Sequence[Copy]]]) -> None:
        sent, received = (defaultdict[int, list[tuple[Held, Region]]](list) for _ in range(2))
        for held, each in copies:
            for copy in each:
                for cells, by_peer in ((copy.source, sent), (copy.destination, received)):
                    if cells and copy.peer is not None:
                        by_peer[copy.peer].append((held, cells))
        self._outgoing, self._packing = _laid_out(sent)
        self._incoming, self._unpacking = _laid_out(received)
        self._bytes = sum(message.size for message in self._outgoing.values())
        self._requests: list[MPI.Request] = []

    def start(self) -> None:
        """Send the cells as they are now. Nothing waits, and no array changes."""
        self._requests = [RANKS.Irecv(message, peer) for peer, message in self._incoming.items()]
        _pack(self._packing)
        self._requests += [RANKS.Isend(message, peer) for peer, message in self._outgoing.items()]
        TRAFFIC["messages"] += len(self._outgoing)
        TRAFFIC["sent_bytes"] += self._bytes

    def deliver(self) -> None:
        self.start()
        self.finish()

    def finish(self) -> None:
        """Wait for the peers' cells, and store them."""
        wait(self._requests)
        for flat, positions, values in self._unpacking:
            if isinstance(flat, np.ndarray):
                flat[positions] = values
            else:
                gpu.scatter(flat, positions, values)

    def checksum(self) -> int:
        """Of the cells to be sent and of those to be replaced, as they are now.

        If delivering would change nothing, each message counts twice, and so the exclusive or of
        all ranks' checksums is 0.
        """
        _pack((*self._packing, *self._unpacking))
        routes = [((RANK, peer), message) for peer, message in self._outgoing.items()]
        routes += [((peer, RANK), message) for peer, message in self._incoming.items()]
        digests = (blake2b(each, digest_size=8, key=str(route).encode()) for route, each in routes)
        return reduce(xor, (int.from_bytes(each.digest()) for each in digests), 0)


def _pack(parts: Iterable[_Part]) -> None:
    for flat, positions, packed in parts:
        if isinstance(flat, np.ndarray):
            flat.take(positions, out=packed, mode="clip")  # the default mode copies twice
        else:
            packed[...] = gpu.gather(flat, positions)


def _laid_out(
    cells: dict[int, list[tuple[Held, Region]]],
) -> tuple[dict[int, NDArray[np.uint8]], list[_Part]]:
    """The memory of each peer's message, and the parts of all of them."""
    messages, parts = {}, []
    for peer, listed in cells.items():
        sizes = [region.size * held.buffer.itemsize for held, region in listed]
        messages[peer] = np.empty(sum(sizes), np.uint8)
        pieces = np.split(messages[peer], np.cumsum(sizes[:-1], dtype=int))
        for (held, region), piece in zip(listed, pieces, strict=True):
            flat = flat_view(held.array)
            parts.append(_Part(flat, positions_in(held.buffer, region), piece.view(flat.dtype)))
    return messages, parts
