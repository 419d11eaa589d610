"""Whether the cells of one op may be visited in any order, or by several threads or ranks at once.

They may unless the visits of two different cells touch one value, and one of them writes it. For a
write at offset w and another access at offset a, those values lie in

    (visited + w)  &  (visited + a)  &  what the op writes  &  what the other access touches

So `u[0] = u[-1] + u[1]` clashes with itself on a whole row, but not on every second cell:

    visited, and so written      . x x x x .        . x . x . .
    read at offset +1            . . x x x x        . . x . x .
    both                         . . x x x .        . . . . . .
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.kernel import Access
from graphdh.ir.ops import Exchange, Launch
from graphdh.ir.region import Region


class Clash(NamedTuple):
    """Two accesses of a kernel, in which the visits of different cells may meet."""

    buffer: Buffer
    write: Access
    other: Access
    cells: Region
    """Where they may meet. Spatial axes only."""

    @property
    def step(self) -> tuple[int, ...] | None:
        """From the cell that makes the other access to the one that writes, if it is constant."""
        if self.write.offset is None or self.other.offset is None:
            return None
        return tuple(a - w for a, w in zip(self.other.offset, self.write.offset, strict=True))


def are_independent(pattern: AccessPattern) -> bool:
    """Whether it is proven that no cell of the op needs another's result, or overwrites it."""
    op = pattern.op
    if isinstance(op, Exchange):
        (effect,) = op.effects
        written_twice = sum(copy.destination.size for copy in op.copies) > effect.may_write.size
        return not (effect.may_read & effect.may_write or written_twice)
    return pattern.is_known and not (isinstance(op, Launch) and any(clashes(pattern)))


def clashes(pattern: AccessPattern) -> Iterator[Clash]:
    """Those among a kernel's known accesses. One may never happen, as under a false condition."""
    for buffer in (each for each in pattern.written if each not in pattern.totals):
        accesses = pattern.accesses(buffer)
        written, read = pattern.cells(buffer, write=True), pattern.cells(buffer, write=False)
        if pattern.by_entry(buffer):
            # Each entry's own element is its alone. Any other may be another visit's.
            elsewhere = (access for access in accesses if access.offset != (0,))
            write = next((access for access in accesses if access.write), None)
            yield from (Clash(buffer, write or a, a, written.projected()) for a in elsewhere)
            continue
        for write in (access for access in accesses if access.write):
            for other in accesses:
                components = {write.component, other.component} - {None}
                # Different components never meet, and equal offsets meet only within one visit.
                if len(components) > 1 or (write.offset and write.offset == other.offset):
                    continue
                both = written if other.write else written & read
                both = both.at(components.pop() or 0) if components else both.projected()
                for offset in (write.offset, other.offset):
                    if both and offset and pattern.visited is not None:
                        both &= pattern.visited.shifted(offset)
                if both:
                    yield Clash(buffer, write, other, both)
