"""A run of recorded calls that is executed apart from its recording."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphdh.ir.buffer import Buffer, Name
from graphdh.ir.ops import Bind, Launch, Swap, Transfer
from graphdh.ir.program import Program
from graphdh.ir.renaming import Renaming, extend
from graphdh.ir.rolling import Repeat
from graphdh.recording.call import Call, Items
from graphdh.recording.lowering import lower
from graphdh.recording.shelves import Shelves
from graphdh.runtime.resources import Resources


def renaming(items: Items) -> Renaming:
    """What all the swaps among the calls come to."""
    total: Renaming = {}
    for item in items:
        if isinstance(item, Repeat):
            extend(total, renaming(item.body), item.count)
        elif isinstance(item, Call) and item.swaps and isinstance(swap := item.op, Swap):
            extend(total, {swap.first: swap.second, swap.second: swap.first})
    return total


def bound(
    shelves: Shelves,
    items: Items,
    first: Mapping[Call, int],
    undo: Renaming,
    others: Mapping[Buffer, Any],
) -> tuple[Program, Resources]:
    """The calls as a program on existing buffers, and the live objects that it needs.

    `first` has every call, `undo` leads from today's names to those at the start, and `others` has
    the arrays that belong to no handling.
    """
    names: dict[Name, None] = {}
    arrays = dict(others)
    kernels, array_handler = {}, None
    for call in first:
        op = call.op
        for operand in (op.first, op.second) if isinstance(op, Swap) else call.operands:
            if isinstance(operand, Name):
                names[operand] = None
            elif storage := shelves.storage(operand):
                arrays[operand] = storage.array
        if isinstance(op, Launch):
            kernels[op.kernel] = call.invoke
        elif isinstance(op, Transfer):
            array_handler = call.invoke
    binds = []
    for name in names:
        storage = shelves.shelf(name)[undo.get(name, name).array]
        arrays[storage.buffer] = storage.array
        binds.append(Bind(name, storage.buffer))
    return Program((*binds, *lower(items, first))), Resources(arrays, kernels, array_handler)
