"""The order of one iteration on one rank, with as much work as possible while messages travel.

exchange @u                     send @u
kernel step @u -> @v     ==>    kernel step @u -> @v    (interior)
                                receive @u
                                kernel step @u -> @v    (rim)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.order import conflicts
from graphdh.ir.ops import Exchange, Launch, Op
from graphdh.ir.receiving import Phase
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.schedule.split import split
from graphdh.planning.messages import Receive, Send


def arrange(
    phase: Phase,
    joins: Sequence[bool],
    may_split: Callable[[Launch], bool],
    communicates: Callable[[Op], bool],
) -> list[Send | Receive | Op]:
    """`joins` tells of each exchange whether it shares the messages of the one before."""
    stages: list[Send | Receive | Op] = []
    awaited: list[Exchange] = []
    for each in _grouped(phase, joins):
        if not awaited:
            stages.append(each)
        elif isinstance(each, Send) or communicates(each):
            stages, awaited = [*stages, Receive(), each], []
        elif conflicts(each, awaited):
            parts = _parts(each, awaited) if isinstance(each, Launch) and may_split(each) else ()
            stages, awaited = [*stages, *parts[:1], Receive(), *parts[1:]], []
            stages += [] if parts else [each]
        else:
            stages.append(each)
        if isinstance(each, Send):
            awaited = [_arrival(op) for op in each.exchanges]
            stages += filter(None, map(_wrap_around, each.exchanges))
    return stages + [Receive()] * bool(awaited)


def _grouped(phase: Phase, joins: Sequence[bool]) -> Iterator[Send | Op]:
    joining, group = iter(joins), list[Exchange]()
    for op in (op for op in phase if op.effects):
        if not (isinstance(op, Exchange) and next(joining)) and group:
            yield Send(tuple(group))
            group = []
        if isinstance(op, Exchange):
            group += [op] * bool(op.copies)
        else:
            yield op
    if group:
        yield Send(tuple(group))


def _arrival(op: Exchange) -> Exchange:
    """What is left to do of the exchange once its messages are on their way."""
    received = (replace(copy, source=EMPTY) for copy in op.copies if copy.peer is not None)
    return replace(op, copies=tuple(received))


def _wrap_around(op: Exchange) -> Exchange | None:
    own = tuple(copy for copy in op.copies if copy.peer is None)
    return replace(op, copies=own) if own else None


def _parts(launch: Launch, awaited: Sequence[Exchange]) -> Sequence[Launch]:
    received = {effect.buffer: effect.may_write for op in awaited for effect in op.effects}
    # Awaited edges reach into the ghost layers of uncut axes, where a rim would only cost time.
    faces = {buffer: cells & _faces(buffer) for buffer, cells in received.items()}
    for cells in (faces, received):
        if (parts := split(launch, cells)) and not conflicts(parts[0], awaited):
            return parts
    return ()


def _faces(buffer: Buffer) -> Region:
    axes, cut = range(len(buffer.shape)), buffer.block.split if buffer.block else ()
    directions = (tuple(step * (a == axis) for a in axes) for axis in cut for step in (-1, 1))
    return Region.union(map(buffer.ghosts, directions))
