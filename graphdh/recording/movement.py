"""The calls that move values without computing: swaps, transfers, fills and exchanges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Protocol, Self

from graphdh import records
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Copy, Side
from graphdh.ir.region import Region
from graphdh.recording.call import Call, Scalars
from graphdh.recording.gates import allow_gate
from graphdh.recording.selection import indexed
from graphdh.recording.sites import current_site
from graphdh.recording.storage import geometry, is_ordinary
from graphdh.recording.store import Store
from graphdh.records import DataTransferKind
from graphdh.runtime.backends.stock import copier, windowed

_MOST_BOXES = 1024


def swap(store: Store, key: object, first: str, second: str, side: Side) -> None:
    recorder, shelf = store.recorder, store.shelves[side]
    op = ops.Swap(store.name(first, side), store.name(second, side))

    def run(_: Scalars) -> None:
        shelf[first], shelf[second] = shelf[second], shelf[first]

    def make() -> Call:
        kind = DataTransferKind[f"{side.name}_SWAP"]
        record = records.Swap(store.fields.get(first), kind, store.fields.get(second))
        call = Call(store.only, (), lambda: op, lambda _: record, run, (shelf, first, second))
        return recorder.intern(current_site(), op, lambda: call)

    with recorder.lock:
        if geometry(shelf[first].buffer) == geometry(shelf[second].buffer):
            recorder.routine(key, make)
        else:  # what each line that uses these names means has changed
            recorder.perform(make(), lambda: run({}))
            recorder.forget_instructions()


def transfer(store: Store, array: str, to: Side, via: str = "") -> None:
    host, device = store.shelves[Side.HOST], store.shelves[Side.DEVICE]
    if array not in host or array not in device:
        return

    def make() -> Call:
        handler, site = store.array_handler, current_site()
        buffer, twin = host[array].buffer, device[array].buffer
        target = store.name(array, to)
        op = ops.Transfer(target.other_side, target, buffer.cells & twin.cells, buffer.itemsize)
        kind = DataTransferKind[f"{to.other.name}_TO_{to.name}"]
        record = records.DataTransfer(store.fields.get(array), kind)
        copy = handler.upload if to is Side.DEVICE else handler.download
        call = Call(
            store.only,
            (target.other_side, target),
            lambda: op,
            lambda _: record,
            lambda _: copy(device[array].array, host[array].array),
            invoke=handler,
            proven=geometry(buffer) == geometry(twin),
            synchronize=store.synchronizer(Side.DEVICE),
        )
        return store.recorder.intern(replace(site, via=site.via or via), op, lambda: call)

    store.recorder.routine((store.index, array, to, via), make)


def fill(
    store: Store, array: str, cells: Region, window: ops.Window | None, value: int | float
) -> None:
    """Fill the part of a host array that `window` shows, which is `cells`."""
    recorder = store.recorder
    with recorder.lock:
        key = store.index, array, cells, window, isinstance(value, int)
        call = recorder.hot.get(hot := recorder.hot_key(key))
        if call is None:
            call = recorder.hot[hot] = recorder.intern(
                current_site(), key, lambda: _fill(store, array, cells, window)
            )
        recorder.assign(call, {"value": value})
        recorder.submit(call)


def _fill(store: Store, array: str, cells: Region, window: ops.Window | None) -> Call:
    shelf, filled = store.shelves[Side.HOST], store.fields.get(array)
    op = ops.Fill(store.name(array, Side.HOST), cells)

    def run(scalars: Scalars) -> None:
        windowed(shelf[array].array, window).fill(scalars["value"])

    call = Call(
        store.only, (op.target,), lambda: op, lambda s: records.Fill(filled, s["value"]), run
    )
    if next(islice(cells.boxes(), _MOST_BOXES, None), None):
        call.refusal = (
            f"this fill of {array!r} is in over {_MOST_BOXES} pieces: use a kernel for it"
        )
    return call


@dataclass(eq=False)
class Exchange:
    """How one array's ghost layers are exchanged. Equal exchanges should share one of these."""

    array: str
    side: Side
    stencil: Any
    slices: Sequence[tuple[Sequence[Any], Sequence[Any]]] | None
    """The source and destination index of each copy; None if only `functor` knows."""
    functor: Callable[[Any], object] | None = field(default=None, repr=False)
    """Exchanges the array that it is given. None if slice copies do the same."""


class HasStore(Protocol):
    """A handling. A shallow copy of one gets another store along with arrays of its own."""

    @property
    def _store(self) -> Store: ...


class Synchronization:
    """What `synchronization_function` returns. It is no function, so that it can get a gate."""

    __name__ = "exchange"

    def __init__(self, handling: HasStore, plans: Sequence[Exchange]) -> None:
        self._handling, self._plans = handling, plans

    @property
    def store(self) -> Store:
        return self._handling._store

    def __call__(self) -> None:
        store = self._handling._store
        for plan in self._plans:
            if not store.recorder.again((plan, store.index), None):
                exchange(store, plan)

    def __deepcopy__(self, _: object) -> Self:
        return self  # as stock's closure does


allow_gate(Synchronization, "__call__", Synchronization.__call__)


def exchange(store: Store, plan: Exchange) -> None:
    recorder, subject = store.recorder, (plan, store.index)
    with recorder.lock:
        if store.exchange:
            store.exchange(plan)
            return
        shelf = store.shelves[plan.side]
        if plan.slices is not None and not plan.slices and plan.array not in shelf:
            return
        if call := recorder.hot.get(recorder.hot_key(subject)):
            recorder.submit(call)
        elif (copies := copies_of(shelf[plan.array].buffer, plan)) is not None:
            recorder.routine(subject, lambda: _known_exchange(store, plan, copies))
        else:
            _opaque_exchange(store, plan)


def copies_of(buffer: Buffer, plan: Exchange) -> tuple[Copy, ...] | None:
    if plan.slices is None:
        return None
    try:
        copies = [Copy(indexed(buffer, a), indexed(buffer, b)) for a, b in plan.slices]
    except (IndexError, TypeError, ValueError):
        return None
    if any(copy.source.size != copy.destination.size for copy in copies):
        return None
    copies = [copy for copy in copies if copy.source]
    return (
        tuple(copies) if all(c.source.shifted(c.offset) is c.destination for c in copies) else None
    )


def _record(store: Store, plan: Exchange) -> records.Communication:
    kind = DataTransferKind[f"{plan.side.name}_COMMUNICATION"]
    return records.Communication(store.fields.get(plan.array), kind, plan.stencil)


def _known_exchange(store: Store, plan: Exchange, copies: tuple[Copy, ...]) -> Call:
    recorder, shelf, array = store.recorder, store.shelves[plan.side], plan.array
    op = ops.Exchange(store.name(array, plan.side), copies, shelf[array].buffer.itemsize)
    record, functor = _record(store, plan), plan.functor

    def copy_slices(_: Scalars) -> None:
        storage = shelf[array]
        if storage.exposed and not is_ordinary(storage.array):
            _assign_slices(storage.array, plan)
            return
        if copy_slices not in storage.copiers:
            storage.copiers[copy_slices] = copier(
                storage.memory, copies, storage.buffer.value_shape
            )
        storage.copiers[copy_slices]()

    def call_functor(_: Scalars) -> None:
        assert functor
        recorder.enclosing([shelf[array]], functor, shelf[array].array)

    run = call_functor if functor else copy_slices
    call = Call(store.only, (op.target,), lambda: op, lambda _: record, run)
    call.synchronize = store.synchronizer(plan.side)
    if any(copy.source & copy.destination for copy in copies):
        call.refusal = f"{array!r} has more ghost layers than inner cells: use a larger domain"
    return recorder.intern(current_site(), (op, str(plan.stencil)), lambda: call)


def _assign_slices(array: Any, plan: Exchange) -> None:
    for source, destination in plan.slices or ():
        array[destination] = array[source]


def _opaque_exchange(store: Store, plan: Exchange) -> None:
    recorder, name = store.recorder, store.name(plan.array, plan.side)
    storage, record = store.shelves[plan.side][plan.array], _record(store, plan)
    cells = storage.buffer.cells
    op = ops.Opaque("custom exchange functor", (ops.Effect.possible(name, cells, cells),))
    call = recorder.intern(
        current_site(),
        (op, str(plan.stencil)),
        lambda: Call(store.only, (name,), lambda: op, lambda _: record),
    )

    def run() -> None:
        if plan.functor:
            array = storage.lend()
            with recorder.lock.interruptible():
                recorder.enclosing([storage], plan.functor, array)
        else:
            _assign_slices(storage.array, plan)

    reason = "a custom exchange functor runs in Python: leave `functor` out"
    recorder.perform(call, run, reason=reason)
    if storage.leased and storage not in recorder.loans:  # the functor kept the array
        recorder.lend(storage)
