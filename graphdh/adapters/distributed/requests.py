"""`dh.iterate()` is no collective call, and yet its ghost cells must be those of the serial array.

So a rank that iterates comes to the next meeting as a guest, and asks for an exchange. Mostly all
ranks do that at the same line. If it is alone, the others serve it at their next collective call.
They may never come to one, if they wait for this rank in a call of the script's own, such as a
barrier. A thread on each rank therefore goes in its script's place. For the same reason it works
through a backlog of calls (backlog.py) that has stopped growing, or has waited for long.
"""

from __future__ import annotations

import atexit
import signal
import sys
import threading
import time
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from itertools import count
from types import FrameType, ModuleType
from typing import Protocol
from weakref import WeakValueDictionary

from graphdh.adapters.distributed.backlog import WAITING, run_waiting
from graphdh.adapters.distributed.borrowing import Borrowing
from graphdh.adapters.distributed.reach import line_reaches, method_called
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Site
from graphdh.ir.printer import format_site
from graphdh.mpi.ending import abort
from graphdh.mpi.meetings import MEETINGS, together
from graphdh.mpi.stalemate import Stalemate, Standstill
from graphdh.mpi.world import HAS_THREADS, MPI, RANK, SIZE
from graphdh.recording.buffers import Names
from graphdh.recording.memory import BufferMemory
from graphdh.recording.recorder import Recorder
from graphdh.recording.signals import PENDING
from graphdh.recording.sites import calling_frames, current_site, is_users, site_at

_POLL_SECONDS = 0.02
_SECONDS_IN_OTHER_CALL = 30.0
"""A script that is merely slow may yet write its block, so the thread waits for it that long."""
_SECONDS_TO_TERMINATE = 3.0
_SECONDS_IN_BACKLOG = 2.0
_BLOCKING = {"barrier", "bcast", "gather", "allgather", "scatter", "reduce", "allreduce", "recv"}


class Table(Protocol):
    recorder: Recorder
    names: dict[Side, Names]
    borrowing: Borrowing


class Requests:
    """This rank's side of the meetings."""

    def __init__(self) -> None:
        self._tables: WeakValueDictionary[int, Table] = WeakValueDictionary()
        self._numbers = count()
        self._wanted: dict[Hashable, Site] = {}
        self._ended = threading.Event()
        self._stalemate = Stalemate()
        self._made = 0
        """The backlog's count of calls when the thread last looked."""
        MEETINGS.set_host(self)
        self._thread = threading.Thread(target=self._attend, name="graphdh", daemon=True)
        if SIZE > 1 and HAS_THREADS:
            self._thread.start()
            atexit.register(self.stop)

    def add(self, table: Table) -> int:
        """Gives a number for it, which is the same on all ranks."""
        self._tables[number := next(self._numbers)] = table
        return number

    def ask_for(self, number: int, side: Side) -> None:
        """Bring the borrowed cells of that table's arrays up to date. The caller has its lock."""
        memories = self._tables[number].names[side].values()
        self._wanted = dict.fromkeys((_key(number, each) for each in memories), current_site())
        MEETINGS.ask()

    def place(self) -> str:
        return format_site(current_site())

    def catch_up(self) -> None:
        run_waiting()

    def serve(self) -> None:
        tables, wanted = dict(self._tables), self._wanted
        self._wanted = {}
        held = {
            _key(number, memory): (table, memory)
            for number, table in tables.items()
            for names in table.names.values()
            for memory in names.values()
        }
        own = {key: t.borrowing.staleness(m, m.buffer.ghost_layers) for key, (t, m) in held.items()}
        requests, accounts = zip(*together("dh.iterate()").allgather((wanted, own)), strict=True)
        for key, site in {key: site for each in requests for key, site in each.items()}.items():
            if all(key in account for account in accounts):  # Else a rank has dropped the handling.
                (table, memory), level = held[key], max(account[key] for account in accounts)
                with table.recorder.lock:
                    if table.borrowing.outdated({memory: level}, "dh.iterate()"):
                        table.borrowing.refresh(memory, site)

    # The thread

    def _attend(self) -> None:
        called_to, position, since = -1, None, 0.0
        while not self._ended.wait(_POLL_SECONDS) and not MPI.Is_finalized():
            called_to = max((called_to, *MEETINGS.calls()))
            _end_if_terminated()
            self._see_to_backlog()
            frame = sys._current_frames().get(threading.main_thread().ident or 0)
            instruction = None if MEETINGS.is_waiting or not frame else (id(frame), frame.f_lasti)
            if self._stalemate.is_due((instruction, MEETINGS.number)) and frame:
                self._stalemate.report(_standstill(frame))
            if called_to != MEETINGS.number or MEETINGS.is_waiting or not frame:
                position = None
            elif position != (id(frame), frame.f_lasti):
                position, since = (id(frame), frame.f_lasti), time.monotonic()
            elif _is_in_mpi_call(frame) or time.monotonic() > since + _SECONDS_IN_OTHER_CALL:
                self._answer(called_to, {table.recorder for table in self._tables.values()})
            del frame  # and with it the script's arrays

    def _see_to_backlog(self) -> None:
        for backlog in list(WAITING):
            is_idle, self._made = backlog.made == self._made, backlog.made
            if is_idle or time.monotonic() > backlog.since + _SECONDS_IN_BACKLOG:
                backlog.flush_in_thread()

    def _answer(self, meeting: int, recorders: Iterable[Recorder]) -> None:
        with ExitStack() as stack:
            for recorder in recorders:
                if not recorder.lock.is_free:
                    return
                stack.enter_context(recorder.lock)
            if not WAITING:
                MEETINGS.answer(meeting)

    def stop(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join(1)


def _key(table: int, memory: BufferMemory) -> Hashable:
    """It goes by the buffer, since a rank that is further on may have swapped the names."""
    return table, memory.buffer.array, memory.buffer.side, memory.buffer.generation


def _is_in_mpi_call(frame: FrameType) -> bool:
    def is_mpi(value: object) -> bool:
        module = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
        return module.partition(".")[0] == "mpi4py"

    return line_reaches(frame, is_mpi)


def _standstill(frame: FrameType) -> Standstill | None:
    """Of the script's thread, which has been in this frame or in one meeting for a while."""
    line = next(filter(is_users, calling_frames(frame)), None)
    here = format_site(site_at(line.f_code.co_filename, line.f_lineno)) if line else ""
    if MEETINGS.is_waiting:
        what, place = MEETINGS.purpose
        place = here if place is None else place
        return Standstill(f"{what} at {place}" if place else what, is_meeting=True)
    if _is_in_mpi_call(frame) and (method := method_called(frame)).lower() in _BLOCKING:
        where = f"the script's {method} at {here}"
        return Standstill(where, may_move_data=method.lower() != "barrier")
    return None


def _end_if_terminated() -> None:
    """The signal's handler is put off until the call is over, which it may never be."""
    for each in list(PENDING):
        overdue = time.monotonic() > each.arrived + _SECONDS_TO_TERMINATE
        if each.number == signal.SIGTERM and overdue and MEETINGS.is_waiting:
            why = f"rank {RANK} of {SIZE} was terminated as it waited for the others"
            abort(128 + signal.SIGTERM, f"graphdh: {why}, which ends the job")


REQUESTS = Requests()
