"""One container's arrays by name: what an adapter gives to the recorder, and gets back from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from sys import _getframe
from threading import get_ident
from typing import NamedTuple, ParamSpec, TypeVar, cast
from weakref import finalize

import numpy as np

from graphdh.arrays import Array, is_array, root_of
from graphdh.gpu import Gpu, gpu_of
from graphdh.ir.buffer import Buffer, Name, Origin, Side
from graphdh.ir.ops import Allocate, Bind, Op
from graphdh.recording import ghost_marks
from graphdh.recording.buffers import Names
from graphdh.recording.call import PLAIN, Call, Stock
from graphdh.recording.compiled_gates.running import LESSON
from graphdh.recording.foreign import IndexList, Part
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.memory import (
    BufferMemory,
    Lease,
    Place,
    geometry,
    laid_out_as,
    locate,
    staggered,
)
from graphdh.recording.recorder import Recorder
from graphdh.recording.sites import current_site, is_users
from graphdh.records import Field

P = ParamSpec("P")
T = TypeVar("T")


class Reduction(NamedTuple):
    """A kernel call that puts its results into whole arrays of the script's."""

    call: Call
    views: Sequence[Call]
    results: Mapping[str, Part | None]


class ArrayTable:
    """It lives as long as anything can reach the arrays by name. The trace does not keep it.

    A subclass says in `describe` which axes are spatial, and where the ghost layers are.
    """

    def __init__(self, recorder: Recorder, fields: Mapping[str, Field]) -> None:
        self.recorder = recorder
        self.lock: AbstractContextManager[None] = recorder.lock
        """To be held for each use of the table."""
        with self.lock:
            self.number = recorder.buffers.add_container(fields)
        self.names: dict[Side, Names] = {s: recorder.buffers.names(self.number, s) for s in Side}
        self._last_calls: InstructionCache[Call | Reduction] = InstructionCache(recorder.epoch)
        self._direct_thread: int | None = None
        finalize(self, recorder.drop_container, self.number).atexit = False

    def describe(self, buffer: Buffer) -> Buffer:
        """Complete a buffer that has only its key, its origin and its array's layout."""
        return buffer

    def name(self, array: str, side: Side) -> Name:
        return Name(self.number, array, side)

    def add_follower(self, synchronize: Callable[[], bool]) -> None:
        """Call it before and after each use of the table, until it gives False."""
        self.recorder.followers.add(self.number, synchronize)
        self.lock = _UpdatingLock(self.recorder, self.number)
        with self.recorder.lock:
            self.recorder.end_epoch()  # Gates know nothing of followers.

    # Calls

    def call(
        self, op: Op, detail: Hashable = None, stock: Stock = PLAIN, via: str | None = None
    ) -> Call:
        """The call that does this op at the script's current line, for the library `via`."""
        site = current_site()
        site = replace(site, via=via) if via and not site.via else site
        return self.recorder.calls.get(op, site, self.number, detail, stock)

    def resubmit(self, subject: Hashable, keywords: Mapping[str, object] | None = None) -> bool:
        """Resubmit the call cached for the user's bytecode position. False on a miss.

        This is the fast path, for a method that the script calls, or a library on its behalf.
        """
        with self.lock:
            frame, calls = _getframe(2), self._last_calls
            call = calls.at(frame, subject) if is_users(frame) else calls.get(subject)
            if call is None:
                return False
            if isinstance(call, Reduction):
                return keywords is not None and self._reduce_again(call, keywords)
            if call.keywords != keywords:
                return keywords is not None and self.submit_again(call, keywords)
            self.recorder.submit(call)
            return True

    def submit_again(self, call: Call, keywords: Mapping[str, object]) -> bool:
        """Submit a kernel call anew, unless the keywords may mean another."""
        if (scalars := call.scalars_in(keywords)) is None:
            return False
        if scalars is not call.scalars:
            self.recorder.assign(call, scalars)
        self.recorder.submit(call)
        return True

    def _reduce_again(self, last: Reduction, keywords: Mapping[str, object]) -> bool:
        recorder, others, results = self.recorder, dict(keywords), {}
        for field, part in last.results.items():
            array = results[field] = cast("Array", others.pop(field, None))
            if (
                type(array) is not np.ndarray
                or not part
                or recorder.foreign.known(array) is not part
            ):
                return False
        if recorder.captured is not None or (scalars := last.call.scalars_in(others)) is None:
            return False
        if scalars is not last.call.scalars:
            recorder.assign(last.call, scalars)
        recorder.submit_reduction(last.call, results, last.views)
        return True

    def submit(self, subject: Hashable, make: Callable[[], Call]) -> None:
        """Submit a call that depends on nothing but `subject`, and cache it for `resubmit`."""
        with self.lock:
            self.recorder.submit(cast("Call", self._last_calls.get_or_make(subject, make)))

    def remember(self, subject: Hashable, call: Call | Reduction) -> None:
        """Cache a call for `resubmit`."""
        self._last_calls.put(subject, call)

    def gpu_of(self, array: str, side: Side) -> Gpu | None:
        return gpu_of(self.names[side][array].array)

    # Handing arrays out

    @property
    def is_direct(self) -> bool:
        """Whether the caller is library code that may have the arrays themselves."""
        return self._direct_thread == get_ident()

    def directly(self, action: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Run library code that lets no array escape to the script, unrecorded."""
        with self.lock:
            before, self._direct_thread = self._direct_thread, get_ident()
            try:
                return self.recorder.lock.lend(partial(action, *arguments, **keywords))
            finally:
                self._direct_thread = before

    @contextmanager
    def calling_back(self) -> Iterator[None]:
        """For a callback of the script's that such code makes. It gets leases again."""
        with self.lock:
            self.recorder.flush()
            before, self._direct_thread = self._direct_thread, None
            try:
                with self.recorder.lock.interruptible():
                    yield
            finally:
                self._direct_thread = before

    def get(self, array: str, side: Side) -> Array:
        """What the caller gets for a name: the array itself, or for the script a lease."""
        if self._direct_thread == get_ident():
            return self.names[side][array].array
        with self.lock:
            return self.recorder.lease(self.names[side][array], None, True, array)

    def for_script(self, value: T, writable: bool = True) -> T | Array:
        """What the script gets for a value that library code made of the arrays themselves."""
        if self.is_direct or not is_array(value) or not (place := locate(value)):
            return value
        memory = place.memory
        with self.lock:
            if not (memory.exposed or isinstance(root_of(value), Lease)):
                return self.recorder.lease(memory, place.window, writable)
            self.recorder.lease(memory, None, writable)
            return value  # the library's own view, with its class and its flags

    # Taking arrays in

    def allocate(self, name: Name, array: Array, may_move: bool = False) -> None:
        """Take over an array that nothing else refers to. With `may_move`, zeros may replace it."""
        recorder = self.recorder
        with self.lock:
            recorder.catch_up()
            buffer = recorder.buffers.new(self._buffer_for(name, array, Origin.HANDLING))
            if may_move and recorder.options.fast:
                array = staggered(array, len(self.names[name.side]), buffer)
            self._bind(name, memory := self._new_memory(buffer, array))
            if may_move and recorder.options.check and not buffer.patch:  # Its zeros are specified.
                ghost_marks.mark(memory)
            recorder.log.append(self.call(Allocate(name, buffer)))

    def replace(self, name: Name, array: Array | None, origin: Origin = Origin.FOREIGN) -> None:
        """Give a name an array that the script brings; with None, remove the name."""
        recorder, buffers = self.recorder, self.recorder.buffers
        with self.lock:
            place = None if array is None else locate(array)
            memory = (
                place.memory if array is not None and _is_whole(array, place) and place else None
            )
            if memory and memory is buffers.memory(name):
                return  # as after `arrays[name] += 1`
            recorder.catch_up()
            if array is not None and not (memory and memory.table() is self):
                buffer = buffers.unowned(self._buffer_for(name, array, origin))
                memory = self._new_memory(buffer, array)
            self._bind(name, memory)
            recorder.log.append(self.call(Bind(name, memory.buffer if memory else None)))
            if memory and memory.exposed:
                recorder.lease(memory)

    def index_list(self, array: Array, name: str, side: Side, written: bool = False) -> IndexList:
        """The array as an index list: a new one if it names other cells than at the last call."""
        foreign = self.recorder.foreign
        known = foreign.known_list(array)
        if known and (written or not known.is_unchanged(array)):
            self.recorder.flush()
            known.note_change(array)
            if self.recorder.journal:
                self.recorder.journal.note_write(known.buffer)
            known = known if known.names_same_cells(array) else None
        return known or foreign.new_list(array, self.number, f"{name} cells", side)

    def _buffer_for(self, name: Name, array: Array, origin: Origin) -> Buffer:
        bare = Buffer(self.number, name.array, name.side, origin=origin)
        return self.describe(laid_out_as(array, bare))

    def _new_memory(self, buffer: Buffer, array: Array) -> BufferMemory:
        memory = BufferMemory(self, buffer, array, current_site())
        self.recorder.buffers.claim(buffer, memory)
        self.recorder.foreign.forget_objects()
        return memory

    def _bind(self, name: Name, memory: BufferMemory | None) -> None:
        names = self.names[name.side]
        old = names.get(name.array)
        if old and not (memory and geometry(memory.buffer) == geometry(old.buffer)):
            self.recorder.end_epoch()
        if memory and not old:  # It may give an array a twin on the other side.
            self.recorder.forget_running_shortcuts()
        if memory:
            names[name.array] = memory
        else:
            del names[name.array]
        if old and old not in names.values():
            self.recorder.let_go(old)


class _UpdatingLock:
    """The recorder's lock, for a table that has followers. Other tables do not pay for those."""

    def __init__(self, recorder: Recorder, container: int) -> None:
        self._recorder, self._container = recorder, container

    def __enter__(self) -> None:
        self._recorder.lock.__enter__()
        LESSON.clear()
        try:
            self._recorder.update_followers(self._container)
        except BaseException:
            self.__exit__(None, None, None)
            raise

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._recorder.lock.__exit__(kind, error, traceback)


def _is_whole(array: Array, place: Place | None) -> bool:
    """Whether the array stands for all of a buffer, and adds no mask, flag or type of its own."""
    if place is None or place.window:
        return False
    own, writable = place.memory.array, getattr(getattr(array, "flags", None), "writeable", True)
    return array is own or (type(array), array.dtype, writable) == (type(own), own.dtype, True)
