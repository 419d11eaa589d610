"""The calls that read or write arrays on the host, or move custom data. None of them can wait."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from graphdh import records
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.region import Region
from graphdh.recording.call import Call, Scalars
from graphdh.recording.selection import shown
from graphdh.recording.sites import current_site
from graphdh.recording.storage import locate
from graphdh.recording.store import Store

T = TypeVar("T")
Cells = Mapping[str, Region | None]
"""By array; None stands for cells that cannot be told."""


def cells_of(view: Any) -> Region | None:
    """The cells that stock code selected of one of the arrays themselves."""
    place = locate(view)
    return shown(place.storage.buffer, place.window) if place else None


def host_call(
    store: Store,
    what: str,
    describe: Callable[[Scalars], records.Record],
    *,
    reads: Cells | None = None,
    writes: Cells | None = None,
    file: str | None = None,
) -> Call:
    parts = (*_effects(store, reads, "read"), *_effects(store, writes, "write"))
    op, operands = ops.HostCall(what, parts, file), tuple(part.operand for part in parts)
    key = op, describe(defaultdict(int))
    return store.recorder.intern(
        current_site(), key, lambda: Call(store.only, operands, lambda: op, describe)
    )


def perform(
    store: Store,
    what: str,
    describe: Callable[[Scalars], records.Record],
    action: Callable[[], T],
    scalars: Scalars | None = None,
    **effects: Any,
) -> T:
    """Run stock code on the arrays themselves, and record it as a `HostCall`."""
    call = host_call(store, what, describe, **effects)
    result: T = store.recorder.perform(call, lambda: store.trusting(action), scalars)
    return result


def note(store: Store, what: str, record: records.Record, **effects: Any) -> Call:
    """Record a `HostCall` whose work is done apart."""
    call = host_call(store, what, lambda _: record, **effects)
    store.recorder.perform(call, None)
    return call


def note_custom_data(
    store: Store, name: str, kind: records.DataTransferKind, lists: Sequence[Buffer] = ()
) -> None:
    """`lists` are the index lists that it wrote."""
    upload = kind is records.DataTransferKind.HOST_TO_DEVICE
    what = "allocate" if kind.is_alloc() else "upload" if upload else "download"
    op = ops.CustomData(what, tuple(ops.Effect.exact(b, write=b.cells) for b in lists), name)
    record = records.CustomData(name, kind)
    call = Call(store.only, tuple(lists), lambda: op, lambda _: record)
    store.recorder.perform(store.recorder.intern(current_site(), (op, kind), lambda: call), None)


def _effects(store: Store, cells: Cells | None, how: str) -> list[ops.Effect]:
    effects = []
    for array, region in (cells or {}).items():
        name = store.name(array, Side.HOST)
        if region is None:
            whole = store.shelves[Side.HOST][array].buffer.cells
            effects.append(ops.Effect.possible(name, **{how: whole}))
        else:
            effects.append(ops.Effect.exact(name, **{how: region}))
    return effects
