"""An exchange that runs at once: each array whole, in one message to each neighbour."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphdh import records
from graphdh.ir import ops
from graphdh.ir.buffer import Copy, Operand
from graphdh.mpi import routes
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.messages import Messages
from graphdh.recording import movement
from graphdh.recording.call import Call, Scalars
from graphdh.recording.sites import current_site
from graphdh.recording.storage import Storage
from graphdh.recording.store import Store
from graphdh.runtime.backends.stock import copier


def exchange(store: Store, plan: movement.Exchange) -> None:
    """Make the copies of a serial exchange, and refresh the cells borrowed from neighbours."""
    shelf = store.shelves[plan.side]

    def make() -> Call:
        serial = movement.copies_of(routes.whole(shelf[plan.array].buffer), plan)
        if serial is None:
            raise NotDistributable(f"under MPI, {plan.array!r} cannot have an exchange functor")
        if any(copy.source & copy.destination for copy in serial):
            raise NotDistributable(f"under MPI, {plan.array!r} needs more cells than ghost layers")
        return _call(store, store.name(plan.array, plan.side), serial, plan.stencil)

    if plan.array in shelf or plan.slices:
        store.recorder.routine((plan, store.index), make)


def refresh(store: Store, target: Operand) -> None:
    """An exchange that a serial run does not have: of the borrowed cells alone."""
    store.recorder.routine((refresh, target), lambda: _call(store, target, (), None))


def _call(store: Store, target: Operand, serial: Sequence[Copy], stencil: Any) -> Call:
    recorder = store.recorder

    def current() -> Storage:
        storage = recorder.shelves.storage(target)
        assert storage
        return storage

    buffer = current().buffer
    copies = routes.exchange_copies(buffer, serial)
    op = ops.Exchange(target, copies, buffer.itemsize)
    kind = records.DataTransferKind[f"{target.side.name}_COMMUNICATION"]
    record = records.Communication(store.fields.get(target.array), kind, stencil)

    def run(_: Scalars) -> None:
        storage = current()
        if run not in storage.copiers:
            storage.copiers[run] = _bound(storage, copies)
        storage.copiers[run]()

    call = Call(store.only, (target,), lambda: op, lambda _: record, run)
    return recorder.intern(current_site(), (op, str(stencil)), lambda: call)


def _bound(storage: Storage, copies: tuple[Copy, ...]) -> Callable[[], None]:
    messages = Messages([(storage, copies)])
    own = tuple(copy for copy in copies if copy.peer is None)
    wrap_around = copier(storage.memory, own, storage.buffer.value_shape)

    def run() -> None:
        messages.start()
        wrap_around()
        messages.finish()

    return run
