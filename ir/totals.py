"""How much a program computes, moves and holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Allocate, Bind, Exchange, Launch, Node, Swap, Transfer
from graphdh.ir.program import Program, walk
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
    """The totals that add up from op to op."""
    total = Counter(dict.fromkeys(COUNTS, 0))
    for op, times in walk(body):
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
    return {**counts(program.body), "peak_bytes": peak_bytes(program)}
