"""The blocks and threads of a launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

THREADS = 128
"""In a block. So many fit even if each takes all the registers that it may."""
_MOST_THREADS = (THREADS, THREADS, 64)
_MOST_BLOCKS = ((2**32 - 1) // THREADS, 65_535, 65_535)
"""CUDA's limits, and along x HIP's, which is on the threads."""
_REDUCING_BLOCKS = 1024
"""Enough to fill a large GPU. Each thread ends with an atomic operation on one address."""


class Grid(NamedTuple):
    blocks: tuple[int, ...]
    threads: tuple[int, ...]

    def covers(self, cells: Sequence[int]) -> bool:
        """Whether it has a thread for each."""
        return all(b * t >= n for b, t, n in zip(self.blocks, self.threads, cells, strict=False))


def grid_for_box(cells: Sequence[int], reduces: bool = False) -> Grid:
    """Blocks as long along x as is of use. There is at least one."""
    threads: list[int] = []
    blocks: list[int] = []
    counts = [max(count, 1) for count in (*cells, 1, 1)[:3]]
    for count, deepest, most in zip(counts, _MOST_THREADS, _MOST_BLOCKS, strict=True):
        threads.append(min(power_of_two(count), THREADS // math.prod(threads), deepest))
        room = _REDUCING_BLOCKS // math.prod(blocks) if reduces else most
        blocks.append(min(-(-count // threads[-1]), room))
    return Grid(tuple(blocks), tuple(threads))


def grid_for_rows(longest: int, rows: int, reduces: bool = False) -> Grid:
    """For several lists or copies, one for each y. Most changes of their lengths leave it alone."""
    most = _REDUCING_BLOCKS if reduces else _MOST_BLOCKS[0]
    along = min(power_of_two(-(-longest // THREADS)), most)
    return Grid((along, min(max(rows, 1), _MOST_BLOCKS[1]), 1), (THREADS, 1, 1))


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
