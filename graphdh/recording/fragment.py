"""Some of the recorded calls as a program of their own, which the driver can run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from graphdh.arrays import Array
from graphdh.ir.buffer import Buffer, Name, Operand
from graphdh.ir.ops import Bind, Exchange, Launch, Swap
from graphdh.ir.periodicity import with_periodicity, with_rims
from graphdh.ir.program import Program
from graphdh.ir.renaming import Renaming, extend, renamed
from graphdh.ir.rolling import Repeat
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import Call, Items
from graphdh.recording.lowering import lower
from graphdh.runtime.resources import DeviceExchange, Resources


def net_renaming(items: Items) -> Renaming:
    """What all the swaps among the calls come to."""
    total: Renaming = {}
    for item in items:
        if isinstance(item, Repeat):
            extend(total, net_renaming(item.body), item.count)
        elif isinstance(item, Call) and isinstance(swap := item.op, Swap):
            extend(total, {swap.first: swap.second, swap.second: swap.first})
    return total


def as_program(
    buffers: Buffers,
    items: Items,
    first: Mapping[Call, int],
    undo: Renaming,
    foreign: Mapping[Buffer, Array],
) -> tuple[Program, Resources]:
    """The calls as a program on existing buffers, and the live objects that it needs.

    `first` has the number of each call's first execution here, `undo` leads from today's names to
    those at the start, and `foreign` has the arrays that belong to no container.
    """
    binds = [
        Bind(name, buffers.names(name.handling, name.side)[undo.get(name, name).array].buffer)
        for name in names_used(first)
    ]
    body = with_periodicity((*binds, *lower(items, first)))
    body = with_rims(body) if foreign else body
    return Program(body), resources_of(buffers, first, foreign)


def resources_of(
    buffers: Buffers, calls: Collection[Call], foreign: Mapping[Buffer, Array]
) -> Resources:
    arrays, kernels, array_handler = dict(foreign), {}, None
    given = (each for call in calls for each in call.operands if isinstance(each, Buffer))
    operands: list[Operand] = [*names_used(calls), *given]
    for memory in filter(None, map(buffers.memory, operands)):
        arrays[memory.buffer] = memory.array
    for call in calls:
        if isinstance(call.op, Launch) and call.stock.kernel:
            kernels[call.op.kernel] = call.stock.kernel
        array_handler = call.stock.array_handler or array_handler
    exchanges = [
        DeviceExchange(call.op, target.buffer, call.stock.exchange)
        for call in calls
        if call.stock.exchange and isinstance(call.op, Exchange)
        if (target := buffers.memory(call.op.target))
    ]
    return Resources(arrays, kernels, array_handler, exchanges=exchanges)


def names_used(calls: Iterable[Call]) -> list[Name]:
    operands = (
        operand
        for call in calls
        for operand in (renamed(call.op) if isinstance(call.op, Swap) else call.operands)
    )
    return [operand for operand in dict.fromkeys(operands) if isinstance(operand, Name)]
