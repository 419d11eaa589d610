"""Ranks that wait in a meeting for others, which wait for them in an MPI call of the script's own.

No meeting can show that, since the others never come to it. So a rank that has stood still for some
seconds, in either way, keeps telling the root where. If all do at once, none will ever go on,
unless the script's call is merely moving a great deal of data. A barrier moves none.
"""

from __future__ import annotations

import sys
import time
from typing import NamedTuple

from graphdh.mpi.ending import abort
from graphdh.mpi.meetings import where_ranks_stand
from graphdh.mpi.world import MPI, RANK, SIZE

_PATIENCE_SECONDS = 3.0
_REPORT_SECONDS = 0.5


class Standstill(NamedTuple):
    where: str
    """The call and its line, in words."""
    is_meeting: bool = False
    may_move_data: bool = False


class Stalemate:
    """One thread on each rank uses it."""

    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()
        self._position: object = None
        self._next_report = 0.0
        self._sent: list[MPI.Request] = []
        self._heard: dict[int, tuple[float, Standstill]] = {}
        self._all_since = 0.0
        self._has_warned = False

    def is_due(self, position: object) -> bool:
        """Whether to `report`. Call it often, with anything that changes as the script goes on."""
        if position != self._position:
            self._position, self._next_report = position, time.monotonic() + _PATIENCE_SECONDS
        if RANK == 0:
            self._listen()
        return time.monotonic() >= self._next_report

    def report(self, standstill: Standstill | None) -> None:
        """None if the script is not waiting for other ranks."""
        self._next_report = time.monotonic() + _REPORT_SECONDS
        self._sent = [each for each in self._sent if not each.Test()]
        if standstill:
            self._sent.append(self._ranks.isend((RANK, standstill), 0))

    def _listen(self) -> None:
        now = time.monotonic()
        while message := self._ranks.improbe():
            rank, standstill = message.recv()
            self._heard[rank] = now, standstill
        recent = (each for each in self._heard.items() if now < each[1][0] + 2 * _REPORT_SECONDS)
        self._heard = dict(recent)
        if len(self._heard) < SIZE:
            self._all_since = now
        # A rank may have gone on just after its last report, so each must have reported again.
        if now < self._all_since + 3 * _REPORT_SECONDS:
            return
        standing = [self._heard[rank][1] for rank in range(SIZE)]
        if len({each.is_meeting for each in standing}) == 2:
            lines = where_ranks_stand([each.where for each in standing])
            if not any(each.may_move_data for each in standing):
                abort(1, f"graphdh: error: under MPI, the ranks wait for each other:{lines}")
            elif not self._has_warned:
                self._has_warned = True
                warning = f"graphdh: warning: the ranks seem to wait for each other:{lines}"
                print(warning, file=sys.stderr, flush=True)
