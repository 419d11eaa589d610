"""Under `fast`: NumPy's ghost-layer copies and wall values, as calls that wait in the queue.

A loop on bare arrays sets its boundaries with NumPy in every step:

    a[0], a[-1] = a[-2], a[1]      two exchanges of `a`
    a[:, 0] = 1.0                  a fill
    kernel(src=a, dst=b)

As accesses, these would run the queue in every step, and nothing could be tiled in time. So each is
queued as the op that does the same. The statement itself cannot be skipped. It runs too early, on
cells that the queue has yet to update, so what it overwrites is saved and is put back before the
queue runs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import islice
from types import FrameType
from typing import NamedTuple

import numpy as np

from graphdh.arrays import Array, HostArray, address_of
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.ops import Exchange, Fill, Window
from graphdh.ir.region import Region
from graphdh.recording.buffers import Buffers
from graphdh.recording.call import PLAIN, Call, Stock
from graphdh.recording.call_path import NO_ARRAYS
from graphdh.recording.foreign import array_of
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.memory import BufferMemory, is_private, locate
from graphdh.recording.recorder import Recorder
from graphdh.recording.selection import shown
from graphdh.recording.sites import current_site
from graphdh.recording.watching.operands import assignment_at
from graphdh.runtime.backends.stock import Action, windowed

_LEAST_BYTES = 1 << 20
_LEAST_SECONDS = 2e-4
"""Queueing a store takes some 20 µs, which only a large array, and much waiting work, repay."""
_MOST_PLACES = 16
"""One instruction that stores into more than these is moving through its array."""


class _Place(NamedTuple):
    buffer: Buffer
    window: Window
    memory: BufferMemory | None


class SliceStores:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._calls: InstructionCache[Call] = InstructionCache(recorder.epoch)
        self._places: Counter[Hashable] = Counter()
        self._quiet_places: dict[Hashable, _Place] = {}
        """By a view's address and layout, until the next access."""
        recorder.quiet.offer_stores_to(self._take)

    def _take(self, frame: FrameType) -> bool:
        """Queue the store that the frame is about to make, if it is one of these."""
        recorder, options = self._recorder, self._recorder.options
        insists = options.strict or options.compile == "always"
        if recorder.log.waiting <= (0 if insists else _LEAST_SECONDS) or options.check:
            return False
        with recorder.lock:
            if not (recorder.lets_calls_wait and (assignment := assignment_at(frame))):
                return False
            target, value = assignment
            place = self._place(target)
            if not place or (place.buffer.nbytes < _LEAST_BYTES and not insists):
                return False
            if not (call := self._call(frame, place, target, value)):
                return False
            if isinstance(call.op, Fill):
                recorder.assign(call, {"value": float(value)})  # type: ignore[arg-type]
            buffer, wholes = place.buffer, {}
            if not place.memory and buffer not in recorder.deferral.bare:
                back = Window(
                    -place.window.offset, buffer.shape + buffer.value_shape, buffer.strides
                )
                wholes[buffer] = windowed(target, back)
            recorder.submit_on_quiet(call, NO_ARRAYS, (), wholes)
            if recorder.log.waiting:
                recorder.quiet.save(call, target)
            return True

    def _place(self, view: HostArray) -> _Place | None:
        """Of a writable view of a quiet array."""
        key = address_of(view), view.shape, view.strides, view.dtype
        if (place := self._quiet_places.get(key)) is None and (place := self._find(view)):
            if len(self._quiet_places) < _MOST_PLACES**2:
                self._quiet_places[key] = place
            self._recorder.quiet.arrays[self] = self._quiet_places.clear
        return place if view.flags.writeable else None

    def _find(self, view: HostArray) -> _Place | None:
        recorder, memory = self._recorder, None
        if found := locate(view):
            memory, buffer, window = found.memory, found.memory.buffer, found.window
        elif is_private(view) and (part := recorder.foreign.part_of_known(view)):
            buffer, window = part.buffer, part.window
        else:
            return None
        fits = window and str(view.dtype) == buffer.dtype
        is_quiet = (memory or buffer) in recorder.quiet.arrays
        return _Place(buffer, window, memory) if window and fits and is_quiet else None

    def _call(self, frame: FrameType, to: _Place, target: HostArray, value: object) -> Call | None:
        shift = None
        if type(value) is np.ndarray:
            source = self._place(value)
            is_alike = (value.shape, value.strides) == (target.shape, target.strides)
            if not (source and source.buffer == to.buffer and is_alike):
                return None
            shift = source.window.offset - to.window.offset
        elif (
            type(value) not in (float, int, np.float64)
            or target.dtype != np.float64
            or (type(value) is int and abs(value) > 2**53)
        ):
            return None
        subject = to.buffer, to.window, shift
        if (call := self._calls.at(frame, subject)) is None:
            site = current_site()
            self._places[site.place] += 1
            if self._places[site.place] > _MOST_PLACES or not (op := _op(to, shift)):
                return None
            stock = PLAIN
            if not to.memory:
                store = partial(_on_bare, self._recorder.buffers, to.buffer, to.window, shift)
                stock = Stock(bind=store, waits_on=(to.buffer,))
            call = self._recorder.calls.get(op, site, to.buffer.handling, None, stock)
            self._calls.put(subject, call)
        return call


def _op(to: _Place, shift: int | None) -> Exchange | Fill | None:
    """`shift` leads from the target to the source, in bytes."""
    buffer, window = to.buffer, to.window
    if not (cells := _box(buffer, window)):
        return None
    if shift is None:
        return Fill(buffer, cells)
    source = _box(buffer, Window(window.offset + shift, window.shape, window.strides))
    if not source or source & cells:
        return None
    copy = Copy(source, cells)
    return (
        Exchange(buffer, (copy,), buffer.itemsize) if source.shifted(copy.offset) is cells else None
    )


def _box(buffer: Buffer, window: Window) -> Region | None:
    cells = shown(buffer, window)
    return cells if cells and len(list(islice(cells.boxes(), 2))) == 1 else None


def _on_bare(
    buffers: Buffers, buffer: Buffer, window: Window, shift: int | None, _: Sequence[BufferMemory]
) -> Action:
    """A buffer may come to stand for another array, so that is looked up each time."""

    def store(value: float | Array = 0.0) -> None:
        whole = array_of(buffer, buffers.owner(buffer))
        assert whole is not None
        if shift is not None:
            value = windowed(whole, Window(window.offset + shift, window.shape, window.strides))
        windowed(whole, window)[...] = value

    return store
