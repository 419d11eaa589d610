"""What the ranks settle before they replay a loop: what to send, and in how many messages."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from graphdh.ir.buffer import Copy
from graphdh.ir.dependences.order import conflicts
from graphdh.ir.ops import Exchange, Op
from graphdh.ir.receiving import Phase
from graphdh.ir.region import EMPTY, Region
from graphdh.mpi.meetings import together
from graphdh.mpi.world import RANKS


def sending_less(whole: Sequence[Phase], trimmed: Sequence[Phase]) -> list[Phase]:
    """`trimmed`, sending only what the peers' trimmed phases receive."""
    wishes = defaultdict[int, list[Region]](list)
    for before, after in zip(_peer_copies(whole), _peer_copies(trimmed), strict=True):
        assert before.peer is not None
        listed = wishes[before.peer]
        if before.destination:
            listed.append(_moved(after.destination, before.destination, -1))
    together()
    requests = [RANKS.isend(listed, peer) for peer, listed in wishes.items()]
    wanted = {peer: iter(RANKS.recv(source=peer)) for peer in wishes}
    for request in requests:
        request.wait()

    def cut(copy: Copy) -> Copy:
        if copy.peer is None or not copy.source:
            return copy
        return replace(copy, source=_moved(next(wanted[copy.peer]), copy.source, 1))

    def sending(op: Op) -> Op:
        if not isinstance(op, Exchange):
            return op
        return replace(
            op, copies=tuple(c for c in map(cut, op.copies) if c.source or c.destination)
        )

    return [tuple(map(sending, phase)) for phase in trimmed]


def shared_messages(whole: Sequence[Phase]) -> list[list[bool]]:
    """For each phase's exchanges: whether it travels with the one before, which all ranks allow."""
    everyone = together().allgather(
        [list(_follows_independent_exchanges(phase)) for phase in whole]
    )
    return [list(map(all, zip(*phase, strict=True))) for phase in zip(*everyone, strict=True)]


def _follows_independent_exchanges(phase: Phase) -> Iterator[bool]:
    adjacent: list[Exchange] = []
    for op in phase:
        if isinstance(op, Exchange):
            yield bool(adjacent) and not conflicts(op, adjacent)
            adjacent.append(op)
        elif op.effects:
            adjacent = []


def _peer_copies(phases: Sequence[Phase]) -> Iterator[Copy]:
    exchanges = (op for op in chain(*phases) if isinstance(op, Exchange))
    return (copy for op in exchanges for copy in op.copies if copy.peer is not None)


def _moved(cells: Region, route: Region, sign: int) -> Region:
    """From or to coordinates that count from the route's corner, and so are both ends' own."""
    return cells.shifted([sign * axis.start for axis in route.bounds()]) if cells else EMPTY
