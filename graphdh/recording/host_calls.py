"""The calls that read or write arrays on the host, or move custom data. None of them can wait."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeAlias

from graphdh.arrays import Array
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.region import Region
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.call import Call
from graphdh.recording.memory import locate
from graphdh.recording.selection import shown

Cells: TypeAlias = Mapping[str, Region | None]
"""By array; None stands for cells that cannot be told."""


def cells_of(table: ArrayTable, name: str, view: Array) -> Region | None:
    """The cells that library code selected of a host array itself; None if it made a copy."""
    memory = table.names[Side.HOST][name]
    return shown(memory.buffer, memory.window_of(view)) if locate(view) else None


def host_call(
    table: ArrayTable,
    what: str,
    *,
    reads: Cells | None = None,
    writes: Cells | None = None,
    file: str | None = None,
    detail: Hashable = None,
) -> Call:
    effects = (*_effects(table, reads, "read"), *_effects(table, writes, "write"))
    return table.call(ops.HostCall(what, effects, file), detail)


def note_custom_data(
    table: ArrayTable, name: str, what: str, side: Side, written_lists: Sequence[Buffer] = ()
) -> None:
    """Data that is no array was made on this side, or was moved to it."""
    effects = tuple(ops.Effect.exact(each, write=each.cells) for each in written_lists)
    table.recorder.note(table.call(ops.CustomData(what, effects, name), side))


def _effects(table: ArrayTable, cells: Cells | None, how: str) -> Iterator[ops.Effect]:
    for array, region in (cells or {}).items():
        name = table.name(array, Side.HOST)
        if region is None:
            yield ops.Effect.possible(name, **{how: table.names[Side.HOST][array].buffer.cells})
        else:
            yield ops.Effect.exact(name, **{how: region})
