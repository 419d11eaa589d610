"""The strategies that are worth trying for a loop: a first guess, and those next to any one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphdh.ir.body.expressions import Math
from graphdh.ir.ops import Launch
from graphdh.planning.grid import Grid
from graphdh.planning.padding import is_crowded, padded_strides
from graphdh.planning.stage_graph import StageGraph
from graphdh.planning.strategy import Strategy

_DEPTHS = (0, 1, 3, 5, 7, 11, 15, 31, 63)
_ROWS = (1, 2, 4, 8, 16, 32, 0)
_TILES_OF_ROWS = (4, 8, 16, 32, 64, 128, 0)
_TILES_OF_CELLS = (128, 256, 512, 1024, 2048, 0)
STEPS_TO_PAD = (12, 500)
"""After so many steps padding pays for its copies: where strides crowd the cache, and elsewhere."""
_FIRST_LEVEL = 32 << 10
_BYTES_A_THREAD = 48 << 10
"""With less data than this for each, threads spend more on waiting than they save."""


class Caches(NamedTuple):
    """In bytes. The defaults are those of a modest processor."""

    own: int = 1 << 19
    shared: int = 1 << 24


@dataclass(frozen=True)
class Choices:
    grid: Grid | None
    """Where most of the work is."""
    nbytes: int
    """Of the buffers that the loop uses there."""
    threads: int
    """The most that may be used."""
    caches: Caches
    may_pad: bool = False
    pads: bool = False
    """Whether padding is expected to pay."""
    least_rows: int = 2
    """So many rows share a small stencil's loads. More share the values of its functions."""
    deepest: int = _DEPTHS[-1]

    def guess(self, threads: int | None = None) -> Strategy:
        threads = threads or max(1, min(self.threads, self.nbytes // _BYTES_A_THREAD))
        if self.grid is None:
            return Strategy()
        slow, *others = self.grid.rings
        own, shared = self.caches
        slab, tile = self.nbytes / slow.extent, 0
        if self.nbytes <= threads * own:
            rows = _nearest(_ROWS, _FIRST_LEVEL / slab)
            # Half of each thread's share stays clear of the seams, so that the shares can move.
            depth = max(n for n in _DEPTHS if n < 32 and 4 * threads * n <= slow.period)
            rows = max(rows, self.least_rows) if threads > 1 and rows > 2 else 0
            return self._plain(Strategy(threads, depth, rows, padded=self.pads))
        # What lies between the front and the last stage should stay in a nearer cache.
        room = own if self.nbytes <= shared / 2 else max(shared / max(threads, 2) / 2, 2 * own)
        if self.grid.rest and others and 17 * slab > room > own:
            row = slab / others[0].extent
            tile = max(_nearest(_TILES_OF_ROWS, room / 32 / row), 16)
            slab = tile * row
        # A sweep that spills a little from the shared cache still beats a shallower one.
        fits = room / slab * (1.4 if room > own else 1) - 2
        depth = max(n for n in _DEPTHS if not n or n <= fits)
        rows = max(_nearest(_ROWS, own / (4 if room > own else 8) / slab), self.least_rows)
        return self._plain(Strategy(threads, depth, rows, tile, self.pads))

    def around(self, best: Strategy) -> list[Strategy]:
        """Each differs in one choice. Those that tend to gain most come first."""
        if self.grid is None:
            return []
        tiles = _TILES_OF_ROWS if self.grid.rest else _TILES_OF_CELLS
        threads = sorted({max(self.threads >> halved, 1) for halved in range(12)})
        others = [
            replace(self.guess(n), padded=best.padded) for n in _beside(threads, best.threads)
        ]
        near = [
            *(other for other in others if other.threads > best.threads),
            *([replace(best, padded=not best.padded)] if self.may_pad else []),
            *(replace(best, depth=depth) for depth in _beside(_DEPTHS, best.depth)),
            *(replace(best, tile=tile) for tile in _beside(self._fitting(tiles, 1), best.tile)),
            *(replace(best, rows=rows) for rows in _beside(self._fitting(_ROWS, 0), best.rows)),
            replace(best, depth=0, tile=0),
            *others,
        ]
        return [each for each in dict.fromkeys(map(self._plain, near)) if each != best]

    def allows(self, strategy: Strategy) -> bool:
        sizes = (strategy.depth, strategy.rows, strategy.tile)
        in_range = 1 <= strategy.threads <= self.threads and all(0 <= n < 1 << 20 for n in sizes)
        return in_range and (self.may_pad or not strategy.padded)

    def _fitting(self, ladder: Sequence[int], ring: int) -> list[int]:
        rings = self.grid.rings[ring:] if self.grid else ()
        return [size for size in ladder if size == 0 or (rings and 2 * size <= rings[0].period)]

    def _plain(self, strategy: Strategy) -> Strategy:
        """The simplest strategy that runs in the same way."""
        assert self.grid
        strategy = replace(strategy, depth=min(strategy.depth, self.deepest))
        if strategy.threads > 1:
            deepest = self.grid.rings[0].period // strategy.threads // 2
            return replace(strategy, depth=min(strategy.depth, deepest))
        return strategy if strategy.rows or strategy.tile else replace(strategy, depth=0)


def choices_for(graph: StageGraph, threads: int, caches: Caches, steps: int) -> Choices:
    """Those of the graph's busiest loop, when at least so many steps share one round of copying."""
    main = [graph.stages[call.stage] for call in graph.busiest]
    grid = graph.heaviest.grid or next((stage.grid for stage in main if stage.grid), None)
    stages = [stage for stage in main if stage.grid == grid]
    nbytes = sum(b.nbytes for b in {b for s in stages for b in s.buffers if b != s.index_list})
    operations = sum(
        s.work * (s.op.kernel.operations or 0) for s in stages if isinstance(s.op, Launch)
    )
    # Starting a thread can take longer than a whole run on a tiny grid.
    threads = min(threads, max(4 * max(nbytes, operations) // _BYTES_A_THREAD, 1))
    crowded = is_crowded(graph.heaviest) and nbytes > caches.own
    may_pad = steps >= STEPS_TO_PAD[0 if crowded else 1] and bool(padded_strides(graph))
    # Short rows are aligned only in padded copies, and those of a small grid cost next to nothing.
    pads = may_pad and (crowded or 2 * _BYTES_A_THREAD < nbytes <= threads * caches.own)
    bodies = {s.op.kernel.body for s in stages if isinstance(s.op, Launch) and not s.index_list}
    has_functions = any(isinstance(part, Math) for body in bodies if body for part in body.parts())
    least_rows = 8 if has_functions and grid and len(grid.axes) < 3 else 2
    return Choices(grid, nbytes, threads, caches, may_pad, pads, least_rows)


def _nearest(ladder: Sequence[int], size: float) -> int:
    return min(filter(None, ladder), key=lambda rung: max(rung / size, size / rung))


def _beside(ladder: Sequence[int], size: int) -> Iterator[int]:
    """The rung above, then the one below."""
    at = ladder.index(size if size in ladder or not any(ladder) else _nearest(ladder, size))
    return (ladder[index] for index in (at + 1, at - 1) if 0 <= index < len(ladder))
