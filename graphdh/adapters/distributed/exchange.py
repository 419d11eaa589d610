"""An exchange among ranks. Run at once, it sends one message to each neighbour."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

import numpy as np

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Copy, Operand
from graphdh.mpi import routes
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.meetings import together
from graphdh.mpi.messages import Messages
from graphdh.mpi.world import MPI
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.call import Call, Stock
from graphdh.recording.memory import BufferMemory, geometry
from graphdh.recording.movement import GhostExchange
from graphdh.recording.recorder import Recorder
from graphdh.recording.sites import current_site
from graphdh.runtime.backends.messages import exchanging

_REFRESHES: WeakKeyDictionary[BufferMemory, Messages] = WeakKeyDictionary()


def exchange(table: ArrayTable, how: GhostExchange) -> None:
    """Make the copies of a serial exchange, and refresh the cells borrowed from neighbours."""
    names = table.names[how.side]

    def make() -> Call:
        buffer = names[how.array].buffer
        serial = how.copies(routes.whole(buffer))
        if serial is None:
            raise NotDistributable(f"under MPI, {how.array!r} cannot have an exchange functor")
        if any(copy.source & copy.destination for copy in serial):
            raise NotDistributable(f"under MPI, {how.array!r} needs more cells than ghost layers")
        target, copies = table.name(how.array, how.side), routes.exchange_copies(buffer, serial)
        return table.call(
            ops.Exchange(target, copies, buffer.itemsize), how.stencil, _stock(copies)
        )

    if how.array in names or how.slices:
        table.submit(how, make)


def refresh_call(recorder: Recorder, target: Operand, site: ops.Site | None) -> Call:
    """An exchange of the borrowed cells alone, for that line or else the script's present one."""
    memory = recorder.buffers.memory(target)
    assert memory
    copies = _refreshing_copies(memory.buffer, memory.buffer.block, geometry(memory.buffer))
    op = ops.Exchange(target, copies, memory.buffer.itemsize, inserted=ops.Inserted.FOR_READ)
    return recorder.calls.get(op, site or current_site(), target.handling, None, _stock(copies))


def pass_on(table: ArrayTable, target: Operand, copies: tuple[Copy, ...]) -> None:
    """Send what boundary kernels have written to the other ranks that hold those cells."""
    table.submit((pass_on, target, copies), partial(passing_on_call, table, target, copies))


def passing_on_call(table: ArrayTable, target: Operand, copies: tuple[Copy, ...]) -> Call:
    memory = table.recorder.buffers.memory(target)
    assert memory
    op = ops.Exchange(target, copies, memory.buffer.itemsize, inserted=ops.Inserted.FROM_BOUNDARY)
    return exchange_call(table, op)


def exchange_call(table: ArrayTable, op: ops.Exchange) -> Call:
    return table.call(op, None, _stock(op.copies))


def differing(memories: Sequence[BufferMemory], what: str) -> list[BufferMemory]:
    """Those whose borrowed cells differ from their originals on any rank. It is collective."""
    if not memories:
        return []
    checksums = np.array([_checksum(memory) for memory in memories], np.uint64)
    together(what).Allreduce(MPI.IN_PLACE, checksums, MPI.BXOR)
    return [memory for memory, checksum in zip(memories, checksums, strict=True) if checksum]


def _checksum(memory: BufferMemory) -> int:
    if memory not in _REFRESHES:
        copies = _refreshing_copies(memory.buffer, memory.buffer.block, geometry(memory.buffer))
        _REFRESHES[memory] = Messages([(memory, copies)])
    return _REFRESHES[memory].checksum()


@lru_cache(maxsize=256)
def _refreshing_copies(buffer: Buffer, *layout: object) -> tuple[Copy, ...]:
    """Buffers are equal by key, so the cache needs their `layout` too."""
    return routes.exchange_copies(buffer, ())


def _stock(copies: tuple[Copy, ...]) -> Stock:
    return Stock(bind=lambda memories: exchanging(memories[0], copies))
