"""An exchange among ranks. Run at once, it sends one message to each neighbour."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from graphdh.ir import ops
from graphdh.ir.buffer import Copy, Operand
from graphdh.mpi import routes
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.messages import Messages
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.call import Call, Stock
from graphdh.recording.memory import BufferMemory
from graphdh.recording.movement import GhostExchange
from graphdh.runtime.backends.stock import Action, copier


def exchange(table: ArrayTable, how: GhostExchange) -> None:
    """Make the copies of a serial exchange, and refresh the cells borrowed from neighbours."""
    names = table.names[how.side]

    def make() -> Call:
        serial = how.copies(routes.whole(names[how.array].buffer))
        if serial is None:
            raise NotDistributable(f"under MPI, {how.array!r} cannot have an exchange functor")
        if any(copy.source & copy.destination for copy in serial):
            raise NotDistributable(f"under MPI, {how.array!r} needs more cells than ghost layers")
        return _call(table, table.name(how.array, how.side), serial, how.stencil)

    if how.array in names or how.slices:
        table.submit(how, make)


def refresh(table: ArrayTable, target: Operand) -> None:
    """An exchange that a serial run does not have: of the borrowed cells alone."""
    table.submit((refresh, target), partial(_call, table, target, (), None))


def _call(table: ArrayTable, target: Operand, serial: Sequence[Copy], stencil: str | None) -> Call:
    memory = table.recorder.buffers.memory(target)
    assert memory
    copies = routes.exchange_copies(memory.buffer, serial)
    op = ops.Exchange(target, copies, memory.buffer.itemsize)
    return table.call(op, stencil, Stock(bind=partial(_with_messages, copies)))


def _with_messages(copies: tuple[Copy, ...], memories: Sequence[BufferMemory]) -> Action:
    (memory,) = memories
    messages = Messages([(memory, copies)])
    own = tuple(copy for copy in copies if copy.peer is None)
    wrap_around = copier(memory.array, own, memory.buffer.value_shape)

    def run() -> None:
        messages.start()
        wrap_around()
        messages.finish()

    return run
