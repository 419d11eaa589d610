"""The patches through which a `PatchData` that is made inside a trace is recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps

from pystencils.flow import Operator
from pystencils.grids import PatchData

from graphdh.adapters.patch_data.advance import ADVANCE, advance_class
from graphdh.adapters.patch_data.entries import Entries, entries_of
from graphdh.adapters.patch_data.operators import recording_operator
from graphdh.adapters.patch_data.table import PatchTable
from graphdh.adapters.patches import Patch
from graphdh.adapters.scope import OPEN
from graphdh.ir.ops import Effect, HostCall
from graphdh.recording import movement
from graphdh.recording.gates.shortcuts import Conditions, allow_gate
from graphdh.recording.watching.callables import uses_no_held_array
from graphdh.recording.watching.watcher import WATCHER


def patch_data_patches() -> Iterator[Patch]:
    loss = "its arrays are recorded as bare arrays"
    yield Patch(PatchData, "__init__", _adopting, loss, needs=("_data",))
    for name, wrap in (
        ("add_field", partial(_allocating, _starts_at_zero)),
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
        # Under MPI it stays stock's, and the rules for bare arrays say whether its kernels may run.
        adopts = OPEN and not OPEN[-1].distributes
        fields = keywords.pop("fields", ()) if adopts else ()
        stock(data, *arguments, **keywords)
        if adopts:
            data._data = Entries(PatchTable(OPEN[-1].recorder, data.dimensionality), data._data)
        for field in fields:
            data.add_field(field)

    return initialize


def _starts_at_zero(field: object) -> bool:
    """A field class of the script's own may fill its new array, or keep it."""
    module = getattr(getattr(field, "create_ndarray", None), "__module__", None) or ""
    return module.startswith(("pystencils.", "lbmpy."))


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
        with entries.allocating(key):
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
                movement.swap(table, subject, first.array, second.array, first.side)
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
            cells = table.names[name.side][name.array].buffer.cells
            call = table.call(HostCall("asnumpy", (Effect.exact(name, cells),)))
            return table.recorder.perform(call, partial(table.directly, stock, data, key))

    return asnumpy
