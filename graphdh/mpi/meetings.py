"""Every collective call begins with a meeting, so that ranks which fall out of step never hang.

A meeting is one small reduction. Each rank says which call it has come for, and the highest and the
lowest of those signatures are equal only if all agree:

    rank 0   kernel ── exchange ── max('u') ─╮
    rank 1   kernel ── exchange ── kernel ───┴─► OutOfStep on both, with their lines

The end of the script is a meeting too. A rank may also come as a *guest*, with a request that needs
the others although it is no collective call. They serve it, and then meet again for their own call.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeVar
from zlib import crc32

import numpy as np

from graphdh.ir.errors import GraphdhError
from graphdh.mpi.world import MPI, RANK, RANKS, SIZE, Communicator, wait

T = TypeVar("T")


class OutOfStep(GraphdhError, RuntimeError):
    """The ranks have come to different collective calls. None can be made after that."""


class Offer(NamedTuple):
    """A loop that a rank could replay in place of the call that it has come for."""

    meetings: int
    """In one iteration."""
    iterations: int


NO_OFFER = Offer(0, 0)


class Host(Protocol):
    """What meetings need of the script that this rank runs."""

    def place(self) -> str:
        """The line at which it stands."""

    def catch_up(self) -> None:
        """Make the collective calls that it has put off."""

    def serve(self) -> None:
        """Do what the guests ask for. All ranks call this together."""

    def stop(self) -> None:
        """End any thread that calls MPI."""


class Meetings:
    def __init__(self) -> None:
        self.number = 0
        """Of the meeting that is going on, or else of the next."""
        self.is_waiting = False
        self.purpose: tuple[str, str | None] = "", None
        """The call that this rank last came for, and its line unless the script stands there."""
        self.failure: OutOfStep | None = None
        self._host: Host | None = None
        self._ranks, self._calls = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self._turn = threading.RLock()
        self._sent: list[MPI.Request] = []
        self._place: Callable[[], str] | None = None

    def set_host(self, host: Host) -> None:
        self._host = host

    def dismiss_host(self) -> None:
        """Before MPI is finalized."""
        if self._host:
            self._host.stop()

    def meet(
        self,
        what: str,
        value: float = 0,
        detail: object = "",
        *,
        place: str | None = None,
        while_waiting: Callable[[float], None] | None = None,
    ) -> float:
        """Gives the highest of the ranks' values.

        `what` names the call for the user. The text of `detail` must agree among the ranks too.
        """
        return self.meet_offering(NO_OFFER, what, value, detail, place, while_waiting)[0]

    def meet_offering(
        self,
        offer: Offer,
        what: str,
        value: float,
        detail: object,
        place: str | None = None,
        while_waiting: Callable[[float], None] | None = None,
    ) -> tuple[float, int]:
        """As `meet`. It also gives the iterations that all ranks offer of the same loop, or 0."""
        if self._host:
            self._host.catch_up()
        signature, step = crc32(f"{what}{detail}".encode()), offer.meetings
        own = signature, -signature, value, step, -step, -offer.iterations, 0
        with self._turn:
            self.purpose = what, place
            while True:
                *found, asked = self._reduce(own, while_waiting)
                if not asked:
                    break
                self._serve()
            highest, lowest, agreed, longest, shortest, fewest = found
            if highest != -lowest:
                self._fail(what, place)
            return agreed, int(-fewest) if longest == -shortest else 0

    @contextmanager
    def standing_at(self, place: Callable[[], str]) -> Iterator[None]:
        """For the meetings of a call that was put off, since the script is at another line now."""
        before, self._place = self._place, place
        try:
            yield
        finally:
            self._place = before

    def ask(self) -> None:
        """Come as a guest. If the others are slow to come, they get a call."""
        called = False

        def call_the_others(_: float) -> None:
            nonlocal called
            if not called:
                others = (rank for rank in range(SIZE) if rank != RANK)
                self._sent = [each for each in self._sent if not each.Test()]
                self._sent += (self._calls.isend(self.number, rank) for rank in others)
                called = True

        if self._host:
            self._host.catch_up()
        with self._turn:
            self.purpose = "dh.iterate()", None
            self._reduce((*[-math.inf] * 6, 1), call_the_others)
            self._serve()

    def calls(self) -> list[int]:
        """The numbers of the meetings to which guests have called since the last time."""
        found = []
        while message := self._calls.improbe():
            found.append(message.recv())
        return found

    def answer(self, number: int) -> None:
        """Go to that meeting in the script's place, unless the script is there or has been."""
        if self._turn.acquire(blocking=False):
            try:
                if number == self.number and not self.failure:
                    self.ask()
            finally:
                self._turn.release()

    def _reduce(
        self, values: Sequence[float], while_waiting: Callable[[float], None] | None
    ) -> list[float]:
        if self.failure:
            raise self.failure
        highest, self.is_waiting = np.array(values, float), True
        try:
            wait([self._ranks.Iallreduce(MPI.IN_PLACE, highest, MPI.MAX)], while_waiting)
        except BaseException:
            self.failure = OutOfStep(f"under MPI, rank {RANK} was interrupted in a collective call")
            raise
        finally:
            self.is_waiting = False
        self.number += 1
        found: list[float] = highest.tolist()
        return found

    def _serve(self) -> None:
        assert self._host
        self._host.serve()

    def _fail(self, what: str, place: str | None) -> None:
        if place is None:
            place = self._place() if self._place else self._host.place() if self._host else ""
        standing: list[str] = self._ranks.allgather(f"{what} at {place}" if place else what)
        if len(set(standing)) == 1:
            self.failure = OutOfStep(
                f"under MPI, the ranks pass different values or arrays to {standing[0]}. Derive "
                "them from the whole domain, as dh.max does, and not from one block or a clock"
            )
        else:
            self.failure = OutOfStep(
                f"under MPI, the ranks are out of step:{where_ranks_stand(standing)}\n"
                "All ranks must make the same kernel calls, exchanges, gathers, reductions and "
                "file output, in the same order: keep those out of a branch that only some take"
            )
        raise self.failure


MEETINGS = Meetings()


def named_ranks(ranks: Sequence[int], most: int = 8) -> str:
    more = f" and {len(ranks) - most:,} more" * (len(ranks) > most)
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:most]))}{more}"


def where_ranks_stand(standing: Sequence[str]) -> str:
    """An indented line for each distinct place, each after a line break."""
    lines = ""
    for where in dict.fromkeys(standing):
        ranks = [rank for rank, each in enumerate(standing) if each == where]
        lines += f"\n  {named_ranks(ranks)}: {where}"
    return lines


def together(what: str = "a time loop", detail: object = "") -> Communicator:
    """`RANKS`, once all ranks have come for the same collective call."""
    MEETINGS.meet(what, detail=detail)
    return RANKS


def highest(value: float) -> float:
    """Of the values that the ranks pass, as they run a loop."""
    return MEETINGS.meet("a time loop", value)


def on_all_ranks(what: str, action: Callable[[], T]) -> T:
    """Do this rank's part of a collective call. If it raises on any rank, it raises on all."""
    try:
        result = action()
    except Exception as error:
        MEETINGS.meet(what, True)
        RANKS.allgather(error)
        raise
    if MEETINGS.meet(what):
        raise next(error for error in RANKS.allgather(None) if error)
    return result
