"""Exchanges, transfers, fills and the links of walls, as the `Move`s of moves.hpp."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Exchange, Fill, Launch, Transfer
from graphdh.ir.region import Region
from graphdh.planning.grid import grid_of
from graphdh.planning.padding import Strides
from graphdh.planning.stage import MAX_AXES, Stage


class Place(NamedTuple):
    buffer: Buffer | None
    """None for the op's scalar."""
    offset: int = 0
    strides: tuple[int, ...] = (0,) * MAX_AXES


class Move(NamedTuple):
    box: tuple[range, ...]
    """The target's cells, along the axes of its grid."""
    nbytes: int
    target: Place
    source: Place


class Stored(NamedTuple):
    """A buffer as it lies in memory."""

    buffer: Buffer
    strides: tuple[int, ...]


def moves_of(stage: Stage, strides: Strides) -> list[Move]:
    """Those of a stage that has no `source`."""
    if not isinstance(stage.op, Launch):
        return moves(stage.op, strides)
    assert stage.grid
    axes, missing = stage.grid.axes, MAX_AXES - len(stage.grid.axes)

    def place(buffer: Buffer, index: tuple[int, ...]) -> Place:
        steps = strides.get(buffer, buffer.strides)
        offset = sum(at * step for at, step in zip(index, steps, strict=False))
        return Place(buffer, offset, (*(steps[axis] for axis in axes), *(0,) * missing))

    found = []
    for cells, target, to, source, start in stage.links:
        ends = place(target, to), place(source, start)
        for box in cells.boxes():
            ordered = (*(box[axis] for axis in axes), *(range(1),) * missing)
            found.append(Move(ordered, target.itemsize, *ends))
    return found


def moves(op: Exchange | Transfer | Fill, strides: Strides) -> list[Move]:
    """To be made in order."""
    stored = [Stored(e.buffer, strides.get(e.buffer, e.buffer.strides)) for e in op.effects]
    if isinstance(op, Exchange):
        copies = (copy for copy in op.copies if copy.source)
        return [m for c in copies for m in moved(c.destination, stored[0], stored[0], c.offset)]
    return list(moved(op.cells, stored[-1], stored[0] if isinstance(op, Transfer) else None))


def moved(
    cells: Region, target: Stored, source: Stored | None, shift: tuple[int, ...] = ()
) -> Iterator[Move]:
    """The moves that give each of `cells` the value that `source` has `shift` before it."""
    buffer, dimensions = target.buffer, len(target.buffer.shape)
    axes, shift = grid_of(buffer).axes, shift or (0,) * (1 + dimensions)
    missing, values = MAX_AXES - dimensions, list(product(*map(range, buffer.value_shape)))

    def place(stored: Stored, component: int, back: tuple[int, ...]) -> Place:
        index = [*(-by for by in back[1:]), *values[component - back[0]]]
        offset = sum(at * stride for at, stride in zip(index, stored.strides, strict=False))
        return Place(stored.buffer, offset, (*(stored.strides[a] for a in axes), *(0,) * missing))

    for components, *space in cells.boxes():
        box = (*(space[axis] for axis in axes), *(range(1),) * missing)
        last: Move | None = None
        for component in components:
            to = place(target, component, (0,) * (1 + dimensions))
            start = place(source, component, shift) if source else Place(None)
            if last and (to.offset, start.offset) == _ends(last):  # A cell's values lie together.
                last = last._replace(nbytes=last.nbytes + buffer.itemsize)
                continue
            if last:
                yield last
            last = Move(box, buffer.itemsize, to, start)
        if last:
            yield last


def _ends(move: Move) -> tuple[int, int]:
    return move.target.offset + move.nbytes, move.source.offset + move.nbytes
