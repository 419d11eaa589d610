"""How much a program computes, moves and holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.ops import Allocate, Bind, Exchange, Fill, Launch, Node, Op, Swap, Transfer
from graphdh.ir.program import Program, tally, walk
from graphdh.ir.resolve import Names, resolve

COUNTS = (
    "kernel_calls",
    "uploads",
    "downloads",
    "transfer_bytes",
    "exchanges",
    "exchange_bytes",
    "swaps",
)


def counts(body: Iterable[Node]) -> Counter[str]:
    """The totals that add up from op to op: `COUNTS`, and stock's "device_launches"."""
    total = Counter(dict.fromkeys(COUNTS, 0))
    for op, times in tally(body):
        total["device_launches"] += times * launches_of(op)
        if isinstance(op, Launch):
            total["kernel_calls"] += times
        elif isinstance(op, Transfer):
            total["uploads" if op.upload else "downloads"] += times
            total["transfer_bytes"] += times * op.nbytes
        elif isinstance(op, Exchange):
            total["kernel_calls"] += times * op.is_kernel_call
            total["exchanges"] += times
            total["exchange_bytes"] += times * op.nbytes
        elif isinstance(op, Swap):
            total["swaps"] += times
    return total


def launches_of(op: Op) -> int:
    """The kernels and copies that stock pystencils issues to a device for it."""
    if isinstance(op, Launch):
        return op.kernel.side is Side.DEVICE
    if isinstance(op, Exchange) and op.target.side is Side.DEVICE:
        return op.is_kernel_call if op.kernel else len(op.copies)
    return isinstance(op, Transfer) or (isinstance(op, Fill) and op.target.side is Side.DEVICE)


def peak_bytes(program: Program) -> int:
    """The most memory that bears a name at one time, both sides together."""
    names, names_of = Names(), Counter[Buffer]()
    held = peak = 0
    for op, _ in walk(resolve(program).body):
        if isinstance(op, Allocate | Bind):
            for buffer, change in ((names.buffers.get(op.name), -1), (op.buffer, 1)):
                if buffer:
                    was_held = names_of[buffer] > 0
                    names_of[buffer] += change
                    held += ((names_of[buffer] > 0) - was_held) * buffer.nbytes
            peak = max(peak, held)
        names.apply(op)
    return peak


def totals(program: Program) -> dict[str, int]:
    found = counts(program.body)
    return {**{key: found[key] for key in COUNTS}, "peak_bytes": peak_bytes(program)}
