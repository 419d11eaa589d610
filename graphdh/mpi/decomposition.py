"""How a domain is cut into one block for each rank."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphdh.ir.block import Block
from graphdh.options import UsageError

_FIRST_AXIS = 2
"""How much more a cut across the first axis costs. It breaks the rows of pystencils' layouts."""


class NotDistributable(UsageError):
    """On several ranks, this would not give the result of a serial run."""


def decompose(domain: Sequence[int], periodicity: Sequence[bool], ranks: int, layers: int) -> Block:
    """Rank 0's block in the grid with the least border between ranks.

    No block is thinner than the ghost `layers` along an axis that is cut.
    """
    domain, least = tuple(map(int, domain)), max(layers, 1)
    grids = _grids(ranks, [max(length // least, 1) for length in domain])
    grid = min(grids, key=lambda grid: _border(domain, grid), default=None)
    if grid is None:
        raise NotDistributable(
            f"too many ranks: a domain of {'×'.join(map(str, domain))} cells cannot be cut into a "
            f"grid of {ranks} blocks that are at least {least} thick. Use fewer ranks"
        )
    wraps = tuple(map(bool, (*periodicity, *(False for _ in domain))))[: len(domain)]
    return Block(domain, wraps, grid, (0,) * len(domain))


def require_thickness(block: Block, array: str, layers: int) -> None:
    """Borrowed cells must all be the next block's."""
    for axis in block.split:
        if (thinnest := block.domain[axis] // block.grid[axis]) < layers:
            raise NotDistributable(
                f"too many ranks: {array!r} has {layers} ghost layers, and "
                f"a block is only {thinnest} thick. Use fewer ranks"
            )


def _grids(ranks: int, most: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Those that cut the later axes come first."""
    if not most:
        yield from [()] * (ranks == 1)
        return
    for count in range(1, min(ranks, most[0]) + 1):
        if ranks % count == 0:
            yield from ((count, *rest) for rest in _grids(ranks // count, most[1:]))


def _border(domain: Sequence[int], grid: Sequence[int]) -> int:
    return sum(
        (count - 1) * math.prod(domain) // length * (_FIRST_AXIS if axis == 0 else 1)
        for axis, (length, count) in enumerate(zip(domain, grid, strict=True))
    )
