"""Who passes on the cells that boundary kernels write near the borders between blocks.

A link-wise boundary, such as lbmpy's NoSlip, visits a fluid cell and writes into the wall cell next
to it, which may be another rank's. The rank that writes it is the cell's *author*. A cell-wise one,
such as Neumann, visits the wall cell itself on every rank that holds it. Only the owner sees all of
its neighbours, so that is the author. After the kernels, it sends the cell to all that hold it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.ops import Effect
from graphdh.ir.region import EMPTY, Region
from graphdh.mpi import routes
from graphdh.mpi.decomposition import NotDistributable


class Touch(NamedTuple):
    """What one rank's kernel of one boundary does to the shared cells of one array.

    The regions are in the serial array's coordinates.
    """

    order: int
    """The boundary's place among those of its handling."""
    boundary: str
    link_wise: bool
    read: Region
    written: Region
    unsure: Region
    """Of the cells that are `written`, those that it may leave as they are."""

    @staticmethod
    def of(order: int, boundary: str, link_wise: bool, buffer: Buffer, effect: Effect) -> Touch:
        regions = effect.may_read, effect.may_write, effect.may_write - effect.must_write
        return Touch(order, boundary, link_wise, *(routes.shared(buffer, r) for r in regions))


class Sharing(NamedTuple):
    """What the ranks must do around the kernels of a boundary handling, for one array."""

    reads_borrowed: bool
    copies: tuple[Copy, ...] | None
    """This rank's part in passing cells on; None if no rank has one."""


def sharing(buffer: Buffer, touches: Sequence[Sequence[Touch]]) -> Sharing:
    """`touches` has those of each rank. All ranks come to the same conclusion, or all raise."""
    assert buffer.block
    blocks = [buffer.block.of_rank(rank) for rank in range(len(touches))]
    owned = [routes.owned(buffer, block) for block in blocks]
    written = [Region.union(touch.written for touch in own) for own in touches]

    def authored(block: Block) -> Region:
        near = [each.rank for each in routes.around(block)]
        cell_wise = Region.union(t.written for r in near for t in touches[r] if not t.link_wise)
        by_owners = Region.union(written[rank] & owned[rank] for rank in near) | cell_wise
        return (written[block.rank] - by_owners) | (by_owners & owned[block.rank])

    for block, own in zip(blocks, touches, strict=True):
        for other in routes.around(block):
            for theirs in touches[other.rank] if other != block else ():
                for mine in own:
                    _require_apart(buffer, mine, theirs, written[block.rank])
    reads = (
        (touch.read | touch.unsure) - owned[rank]
        for rank, own in enumerate(touches)
        for touch in own
    )
    copies = routes.copies_to_holders(buffer, authored) if any(written) else None
    return Sharing(any(reads), copies)


def _require_apart(buffer: Buffer, mine: Touch, theirs: Touch, written_here: Region) -> None:
    """Cells are passed on only after all of the handling's kernels."""
    missed = mine.read & theirs.written - written_here if theirs.order < mine.order else EMPTY
    if missed:
        raise NotDistributable(
            f"under MPI, the boundary {mine.boundary!r} reads cells of {buffer.array!r} that "
            f"{theirs.boundary!r} sets on another rank: give each a boundary handling of its own, "
            "or use another number of ranks"
        )
    if mine.link_wise and mine.unsure & theirs.written:
        raise NotDistributable(
            f"under MPI, the boundary {mine.boundary!r} cannot run: which cells of "
            f"{buffer.array!r} it writes is settled only as it runs, and some are another rank's"
        )
