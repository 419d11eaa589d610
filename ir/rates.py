"""What an op achieved, from its measured time."""

from __future__ import annotations

from graphdh.ir.ops import Exchange, Fill, Launch, Op, Transfer


def moved_bytes(op: Op) -> int | None:
    """The bytes that one execution copies or, for a kernel, must at least read and write."""
    if isinstance(op, Transfer | Exchange):
        return op.nbytes
    if isinstance(op, Launch) and op.kernel.bytes_per_cell is not None:
        return op.visits * op.kernel.bytes_per_cell
    return None


def bytes_per_second(op: Op) -> float | None:
    moved = moved_bytes(op)
    return moved / op.seconds if moved and op.seconds else None


def updates_per_second(op: Op) -> float | None:
    """Cells visited by a kernel, or filled, per second."""
    cells = op.visits if isinstance(op, Launch) else op.cells.size if isinstance(op, Fill) else 0
    return cells / op.seconds if cells and op.seconds else None
