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
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.region import Region
from graphdh.mpi.held import Held
from graphdh.mpi.world import MPI, RANK, RANKS, TRAFFIC, wait
from graphdh.positions import flat_view, positions_in


class Parcel(NamedTuple):
    """Some cells of one buffer, and their place in a message."""

    buffer: Buffer
    positions: NDArray[np.intp]
    packed: NDArray[np.uint8]


class Packing:
    """The copies with peers of some buffers, as one message to each peer and one from it."""

    def __init__(self, copies: Iterable[tuple[Buffer, Sequence[Copy]]]) -> None:
        sent, received = (defaultdict[int, list[tuple[Buffer, Region]]](list) for _ in range(2))
        for buffer, each in copies:
            for copy in each:
                for cells, by_peer in ((copy.source, sent), (copy.destination, received)):
                    if cells and copy.peer is not None:
                        by_peer[copy.peer].append((buffer, cells))
        self.outgoing, self.sent = _laid_out(sent)
        self.incoming, self.received = _laid_out(received)


class _Part(NamedTuple):
    """A parcel, with its array."""

    flat: Array
    positions: NDArray[np.intp]
    packed: HostArray


class Messages:
    """A `Packing` of some arrays, which Python sends and receives."""

    def __init__(self, copies: Iterable[tuple[Held, Sequence[Copy]]]) -> None:
        listed = list(copies)
        flat = {held.buffer: flat_view(held.array) for held, each in listed if each}
        packing = Packing((held.buffer, each) for held, each in listed)
        self._outgoing, self._incoming = packing.outgoing, packing.incoming
        self._packing, self._unpacking = (
            [_Part(flat[b], positions, packed.view(flat[b].dtype)) for b, positions, packed in each]
            for each in (packing.sent, packing.received)
        )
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
    cells: dict[int, list[tuple[Buffer, Region]]],
) -> tuple[dict[int, NDArray[np.uint8]], list[Parcel]]:
    """The memory of each peer's message, and the parcels of all of them."""
    messages, parcels = {}, []
    for peer, listed in cells.items():
        sizes = [region.size * buffer.itemsize for buffer, region in listed]
        messages[peer] = np.empty(sum(sizes), np.uint8)
        pieces = np.split(messages[peer], np.cumsum(sizes[:-1], dtype=int))
        for (buffer, region), piece in zip(listed, pieces, strict=True):
            parcels.append(Parcel(buffer, positions_in(buffer, region), piece))
    return messages, parcels
