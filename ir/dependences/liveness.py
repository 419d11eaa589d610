"""Which cells hold a value that something will still read.

Going backward, an op's certain writes end the life of cells, and its possible reads begin it:

    op                         live in u before it
    fill u[0:8]                . . . . . . . .
    fill u[2:6]                x x . . . . . .
    read u[0:4]                x x x x . . . .       so half of the second fill is dead
    (nothing matters here)     . . . . . . . .
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import TypeAlias

from graphdh.ir.analysis.flow import annotate
from graphdh.ir.analysis.halo import trimmed
from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.order import meets_the_outside
from graphdh.ir.ops import Allocate, Effect, Exchange, Loop, Node, Op, Transfer
from graphdh.ir.program import walk
from graphdh.ir.region import EMPTY, Region

Live: TypeAlias = tuple[Region, ...]
"""For each effect of an op, the cells of its buffer that are live after the op."""


class Liveness:
    """Runs backward. Copies read only what they carry to a live cell.

    `at_end` gives what is live after the last op; of a buffer that it omits, every cell is.
    Ops that are `removable` and dead read nothing, so that a whole dead chain shows at once.
    """

    backward = True

    def __init__(
        self,
        at_end: Mapping[Buffer, Region] | None = None,
        removable: Callable[[Op], bool] = lambda _: False,
    ) -> None:
        self._live = dict(at_end or {})
        self._removable = removable

    def __getitem__(self, buffer: Buffer) -> Region:
        return self._live.get(buffer, buffer.cells)

    def step(self, op: Op) -> Live:
        buffers = [effect.buffer for effect in op.effects]
        after = tuple(self[buffer] for buffer in buffers)
        if isinstance(op, Allocate):
            self._live[op.buffer] = EMPTY
        elif isinstance(op, Exchange):
            self._live[buffers[0]] = trimmed(op.copies, after[0])[1]
        elif isinstance(op, Transfer) and buffers[0].cells is buffers[1].cells:
            # The source is live where it was anyway, and where its copy is.
            self._live[buffers[0]] = after[0] | (after[1] & op.cells)
            self._live[buffers[1]] = after[1] - op.cells
        elif not (self._removable(op) and is_dead(op, after)):
            for buffer, effect in zip(buffers, op.effects, strict=True):
                if effect.must_write:
                    self._live[buffer] = self[buffer] - effect.must_write
            for buffer, effect in zip(buffers, op.effects, strict=True):
                self._live[buffer] = self[buffer] | self.read(op, effect)
        return after

    def read(self, op: Op, effect: Effect) -> Region:
        """The cells that one effect keeps alive."""
        return effect.buffer.cells if op.unseen else effect.may_read


def is_dead(op: Op, live: Live) -> bool:
    """Whether nothing depends on the op."""
    if meets_the_outside(op):
        return False
    pairs = zip(op.effects, live, strict=True)
    return bool(op.effects) and not any(effect.may_write & cells for effect, cells in pairs)


def dead_outputs(loop: Loop, after: Iterable[Node]) -> frozenset[Buffer]:
    """The buffers that a loop only writes, with values that the nodes `after` it overwrite unread.

    Everything counts as live at the next loop, so asking of each loop in turn takes linear time.
    Raises `OverBudget` if the enclosing `budget` runs out.
    """
    effects = [effect for op, _ in walk(loop.body) for effect in op.effects]
    only_written = {e.buffer for e in effects} - {e.buffer for e in effects if e.may_read}
    if not only_written:
        return frozenset()
    liveness = Liveness()
    annotate(tuple(takewhile(lambda node: not isinstance(node, Loop), after)), liveness)
    needed = {e.buffer for e in effects if e.may_write & liveness[e.buffer]}
    return frozenset(only_written - needed)
