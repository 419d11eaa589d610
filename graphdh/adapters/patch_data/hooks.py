"""The patches through which a `PatchData` that is made inside a trace is recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from weakref import finalize

from pystencils.flow import Operator
from pystencils.grids import PatchData

from graphdh.adapters.patch_data.advance import ADVANCE, advance_class
from graphdh.adapters.patch_data.entries import Entries, entries_of
from graphdh.adapters.patch_data.operators import recording_operator
from graphdh.adapters.patch_data.table import PatchTable, starts_at_zero
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.adapters.scope import OPEN, Scope
from graphdh.recording.gates.shortcuts import Conditions, allow_gate
from graphdh.recording.watching.callables import uses_no_held_array
from graphdh.recording.watching.watcher import WATCHER


def _patches() -> Iterator[Patch]:
    loss = "its arrays are recorded as bare arrays"
    yield Patch(PatchData, "__init__", _adopting, loss, needs=("_data",))
    for name, wrap in (
        ("add_field", partial(_allocating, starts_at_zero)),
        ("add_reduction", partial(_allocating, lambda _: True)),
        ("swap", _swapping),
        ("asnumpy", _copying),
    ):
        yield Patch(PatchData, name, wrap, "what does its work counts as a view of the arrays")
    loss = "operators run at once"
    yield Patch(Operator, "__call__", recording_operator, loss, needs=("_func",))


def _adopting(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def initialize(data: PatchData, /, *arguments: object, **keywords: Iterable[object]) -> None:
        # A script's own patch over this one can keep it in after the last trace has ended.
        adopts = bool(OPEN)
        fields = keywords.pop("fields", ()) if adopts else ()
        stock(data, *arguments, **keywords)
        if adopts:
            data._data = Entries(_table_for(data, OPEN[-1]), data._data)
        for field in fields:
            data.add_field(field)

    return initialize


def _table_for(data: PatchData, scope: Scope) -> PatchTable:
    if scope.distributes:
        # These start MPI.
        from graphdh.adapters.patch_data.block_table import BlockPatchTable
        from graphdh.mpi.world import SIZE

        if SIZE > 1:
            table = BlockPatchTable(scope.recorder, data)
            # Stock's methods cannot work on a block, so the patches stay in beyond the trace.
            PATCH_DATA.acquire()
            finalize(table, PATCH_DATA.release).atexit = False
            return table
    return PatchTable(scope.recorder, data.dimensionality)


def _allocating(
    is_new: Callable[[object], bool], stock: Callable[..., None]
) -> Callable[..., None]:
    @wraps(stock)
    def add(data: PatchData, /, *arguments: object, **keywords: object) -> None:
        entries = entries_of(data)
        key = arguments[0] if arguments else keywords.get("f", keywords.get("symb"))
        if entries is None or not is_new(key):
            stock(data, *arguments, **keywords)
            return
        with entries.allocating(key), entries.table.adding(data):
            stock(data, *arguments, **keywords)
        if OPEN and advance_class():
            OPEN[-1].hooks.hold(ADVANCE)

    return add


def _swapping(stock: Callable[..., None]) -> Callable[..., None]:
    @uses_no_held_array
    @wraps(stock)
    def swap(data: PatchData, k0: object, k1: object) -> None:
        entries = entries_of(data)
        if entries is None:
            WATCHER.stop()
            stock(data, k0, k1)
            return
        table = entries.table
        with table.lock:
            subject = one, other = entries.find(k0), entries.find(k1)
            if table.resubmit(subject):
                return
            first, second = one and one.array, other and other.array
            if first and second and first.side is second.side:
                table.swap(subject, first, second)
            else:
                stock(data, k0, k1)

    return allow_gate(PatchData, "swap", swap, lambda data, *_, **__: Conditions([(data, "_data")]))


def _copying(stock: Callable[..., object]) -> Callable[..., object]:
    @wraps(stock)
    def asnumpy(data: PatchData, key: object) -> object:
        entries = entries_of(data)
        if entries is None:
            return stock(data, key)
        table = entries.table
        with table.lock:
            entry = entries.find(key)
            if not (name := entry and entry.array):
                return stock(data, key)
            return table.as_numpy(name, partial(stock, data, key))

    return asnumpy


PATCH_DATA = PatchSet(_patches)
