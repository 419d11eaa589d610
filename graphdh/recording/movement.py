"""The calls that move values without computing: swaps, transfers, fills and exchanges."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice

from graphdh.arrays import Array, on_host
from graphdh.gpu import device_of
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Copy, Side
from graphdh.ir.region import Region
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.call import PLAIN, Call, Stock
from graphdh.recording.call_path import NO_ARRAYS
from graphdh.recording.memory import BufferMemory, geometry
from graphdh.recording.selection import Index, indexed
from graphdh.runtime.backends.stock import Action, windowed
from graphdh.runtime.resources import ArrayHandler

_MOST_BOXES = 1024


def swap(table: ArrayTable, subject: Hashable, first: str, second: str, side: Side) -> None:
    recorder, names = table.recorder, table.names[side]
    make = partial(table.call, ops.Swap(table.name(first, side), table.name(second, side)))
    with table.lock:
        if geometry(names[first].buffer) == geometry(names[second].buffer):
            table.submit(subject, make)
        else:  # Each line that uses these names now means something else.
            call = make()
            recorder.perform(call, partial(recorder.execution.run, call, {}, NO_ARRAYS))
            recorder.end_epoch()


def transfer(table: ArrayTable, array: str, to: Side, handler: ArrayHandler, via: str = "") -> None:
    """Nothing happens unless the array is on both sides."""
    host, device = table.names[Side.HOST], table.names[Side.DEVICE]

    def make() -> Call:
        target, here, there = table.name(array, to), host[array].buffer, device[array].buffer
        op = ops.Transfer(target.other_side, target, here.cells & there.cells, here.itemsize)
        stock = Stock(
            array_handler=handler,
            gpu=table.gpu_of(array, Side.DEVICE),
            surely_accepts=geometry(here) == geometry(there),
        )
        return table.call(op, stock=stock, via=via)

    if array in host and array in device:
        table.submit(("transfer", array, to, via), make)


def fill_call(table: ArrayTable, array: str, cells: Region, window: ops.Window | None) -> Call:
    """The call that fills the cells that `window` shows of a host array. Its scalar is "value"."""
    boxes, stock = len(list(islice(cells.boxes(), _MOST_BOXES + 1))), PLAIN
    if boxes > 1:  # NumPy takes a strided slice in one call.
        stock = Stock(bind=lambda memories: partial(_fill_window, memories[0].array, window))
    if boxes > _MOST_BOXES:
        refusal = f"this fill of {array!r} is in over {_MOST_BOXES} pieces: use a kernel for it"
        stock = stock._replace(refusal=refusal)
    return table.call(ops.Fill(table.name(array, Side.HOST), cells), stock=stock)


def _fill_window(array: Array, window: ops.Window | None, value: float) -> None:
    on_host(windowed(array, window)).fill(value)


@dataclass(frozen=True, eq=False)
class GhostExchange:
    """How one array's ghost layers are exchanged. Equal exchanges should share one of these."""

    array: str
    side: Side
    stencil: str | None
    slices: Sequence[tuple[Index, Index]] | None
    """The source and destination index of each copy; None if only `functor` knows."""
    functor: Callable[[Array], object] | None = field(default=None, repr=False)
    """Exchanges the array that it is given. None if slice copies do the same."""

    def copies(self, buffer: Buffer) -> tuple[Copy, ...] | None:
        """None unless each is a plain shift of cells."""
        if self.slices is None:
            return None
        try:
            ends = tuple((indexed(buffer, a), indexed(buffer, b)) for a, b in self.slices)
        except (IndexError, TypeError, ValueError):
            return None
        return _shifts(ends)


@lru_cache(maxsize=256)
def _shifts(ends: tuple[tuple[Region, Region], ...]) -> tuple[Copy, ...] | None:
    if any(source.size != destination.size for source, destination in ends):
        return None
    copies = tuple(Copy(source, destination) for source, destination in ends if source)
    shifts = all(copy.source.shifted(copy.offset) is copy.destination for copy in copies)
    return copies if shifts else None


def exchange(table: ArrayTable, how: GhostExchange) -> None:
    names = table.names[how.side]
    with table.lock:
        if how.array not in names and how.slices is not None and not how.slices:
            return
        if table.resubmit(how):
            return
        if (copies := how.copies(names[how.array].buffer)) is None:
            _opaque_exchange(table, how)
        else:
            table.submit(how, partial(_exchange_call, table, how, copies))


def _exchange_call(table: ArrayTable, how: GhostExchange, copies: tuple[Copy, ...]) -> Call:
    buffer, refusal = table.names[how.side][how.array].buffer, None
    if any(copy.source & copy.destination for copy in copies):
        refusal = f"{how.array!r} has more ghost layers than inner cells: use a larger domain"
    stock = Stock(
        bind=how.functor and partial(_through_functor, how.functor),
        gpu=table.gpu_of(how.array, how.side),
        exchange=how.functor,
        refusal=refusal,
    )
    op = ops.Exchange(table.name(how.array, how.side), copies, buffer.itemsize)
    return table.call(op, how.stencil, stock)


def _through_functor(
    functor: Callable[[Array], object], memories: Sequence[BufferMemory]
) -> Action:
    return partial(functor, memories[0].array)


def _opaque_exchange(table: ArrayTable, how: GhostExchange) -> None:
    recorder, memory = table.recorder, table.names[how.side][how.array]
    name, cells = table.name(how.array, how.side), memory.buffer.cells
    op = ops.Opaque("custom exchange functor", (ops.Effect.possible(name, cells, cells),))

    def run() -> None:
        if how.functor:
            with recorder.running_op_on([memory]), recorder.lock.interruptible():
                how.functor(memory.lease())
        else:
            with device_of(memory.array):
                for source, destination in how.slices or ():
                    memory.array[destination] = memory.array[source]

    reason = "a custom exchange functor runs in Python: leave `functor` out"
    recorder.perform(table.call(op, how.stencil), run, reason=reason)
    if memory.leased and not recorder.knows_leases_of(memory):  # The functor kept the array.
        recorder.lease(memory)
