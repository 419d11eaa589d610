"""Messages that compiled code sends by itself, as the structs of messages.hpp.

mpi4py makes persistent requests. Compiled code gets their addresses, and those of two functions of
the library that mpi4py has loaded. So it needs neither MPI's headers nor its compiler.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from weakref import finalize

from graphdh.ir.buffer import Buffer, Copy
from graphdh.mpi.messages import Packing, Parcel
from graphdh.mpi.world import IS_CROWDED, MPI, RANKS, TRAFFIC


class _Library(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_void_p),
        ("test", ctypes.c_void_p),
        ("gives_way", ctypes.c_int64),
        ("messages", ctypes.c_int64),
        ("sent_bytes", ctypes.c_int64),
    )


@cache
def _library() -> _Library:
    loaded = ctypes.CDLL(MPI.__file__)
    start, test = (ctypes.cast(f, ctypes.c_void_p) for f in (loaded.MPI_Start, loaded.MPI_Test))
    return _Library(start, test, IS_CROWDED)


def count_traffic() -> None:
    """Add to `TRAFFIC` what compiled code has sent since the last time."""
    library = _library()
    TRAFFIC.update(messages=library.messages, sent_bytes=library.sent_bytes)
    library.messages = library.sent_bytes = 0


class NativeMessages:
    """One message to each peer and one from it. It holds none of the arrays."""

    def __init__(
        self, copies: Iterable[tuple[Buffer, Sequence[Copy]]], slots: Mapping[Buffer, int]
    ) -> None:
        """`slots` tells where compiled code finds each buffer's address."""
        self._packing = packing = Packing(copies)
        requests = [RANKS.Recv_init(each, peer) for peer, each in packing.incoming.items()]
        requests += [RANKS.Send_init(each, peer) for peer, each in packing.outgoing.items()]
        finalize(self, _free, requests).atexit = False
        lists = (
            [n for parcel in packing.sent for n in _numbers(parcel, slots)],
            [n for parcel in packing.received for n in _numbers(parcel, slots)],
            list(map(MPI._addressof, requests)),
        )
        self._tables = [(ctypes.c_int64 * len(each))(*each) for each in lists]
        sent, received, handles = map(ctypes.addressof, self._tables)
        self.numbers = (
            *(ctypes.addressof(_library()), sent, received),
            *(len(packing.sent), len(packing.received)),
            *(handles, len(packing.incoming), len(packing.outgoing)),
        )
        """The members of its struct."""


def _numbers(parcel: Parcel, slots: Mapping[Buffer, int]) -> tuple[int, ...]:
    buffer, positions, packed = parcel
    return slots[buffer], buffer.itemsize, positions.size, positions.ctypes.data, packed.ctypes.data


def _free(requests: Iterable[MPI.Request]) -> None:
    for request in () if MPI.Is_finalized() else requests:
        request.Free()
