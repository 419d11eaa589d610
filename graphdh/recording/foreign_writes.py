"""Whether the script writes its own arrays between two kernel calls, told by comparing values.

A loop in which it never does can stand alone, as a file of C++. If each call recorded what had
changed, a loop with a wandering source would not roll. So one `View` of each buffer stands before
all executions of a call. It says "nothing changed" until something does, and from then on says
"the script may write", for its earlier executions too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from graphdh.arrays import Array, HostArray, on_host
from graphdh.ir.analysis.sweep import margins_left, narrowest
from graphdh.ir.buffer import Buffer, Margins
from graphdh.ir.ops import Launch, Site, View
from graphdh.ir.region import EMPTY
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.call import Call
from graphdh.recording.evidence import few_changes
from graphdh.recording.foreign import Part, whole_of
from graphdh.recording.hand_wraps import HandWraps, changed_parts, equal_parts, unequal_parts
from graphdh.recording.stores import StoreLog

_LEAST_SHARE = 1 / 8
"""A smaller part of a buffer, such as one step of a history, is not worth comparing all of it."""


class ForeignWrites:
    """It keeps a copy of each array, for as long as the array lives."""

    def __init__(self, table: ArrayTable) -> None:
        self._table = table
        self._copies: WeakKeyDictionary[object, dict[Buffer, HostArray]] = WeakKeyDictionary()
        self._met: set[Buffer] = set()
        self._lines: set[Site] = set()
        """Those that have made a call."""
        self._wraps = HandWraps()
        self._margins: dict[tuple[int, ...], Margins] = {}
        """For each shape, the ghost layers that the stencils have left so far."""

    def views(self, launch: Call, arrays: Mapping[Part, Array]) -> list[Call]:
        """What to record before each execution of a launch on these. No other launch gets them."""
        compared, buffers = _wholes(arrays), dict.fromkeys(part.buffer for part in arrays)
        if isinstance(op := launch.op, Launch):
            for argument in op.arguments:
                if left := margins_left(op, argument):
                    shape = argument.effect.buffer.shape
                    self._margins[shape] = narrowest(left, self._margins.get(shape, left))
        ops = (
            View(b, b.cells, held=True, changed=EMPTY, mirrored_along=())
            if b in compared
            else View(b, b.cells, held=True)
            for b in buffers
        )
        return [self._table.call(op, detail=launch) for op in ops]

    def compare(self, calls: Sequence[Call], arrays: Mapping[Part, Array]) -> list[Call]:
        """Before a launch, the last of `calls`. Gives further views to record.

        Those are for writes before a line's first call, which are set-up and no part of its loop,
        and for what the ghost layers show.
        """
        *views, launch = calls
        in_loop = launch.count or launch.site in self._lines
        if not in_loop:
            self._lines.add(launch.site)
        wholes, set_up = _wholes(arrays), []
        for view in views:
            if not isinstance(op := view.op, View) or op.mirrored_along is None:
                continue
            buffer = op.effects[0].buffer
            now, copy = on_host(wholes[buffer]), self._copies_of(buffer).get(buffer)
            if op.changed is not None and buffer in self._met and not _is_same(now, copy):
                if in_loop:
                    view.op = _once_written(op, wholes[buffer], copy)
                else:
                    set_up.append(self._table.call(View(buffer, buffer.cells, mirrored_along=())))
            if ghosts := self._ghost_layers(buffer, now, copy):
                set_up.append(self._table.call(ghosts))
        return set_up

    def _ghost_layers(self, buffer: Buffer, now: HostArray, copy: HostArray | None) -> View | None:
        margins = self._margins.get(buffer.shape)
        if not margins or buffer.members or now.shape != buffer.shape + buffer.value_shape:
            return None
        unequal = EMPTY if buffer in self._met else unequal_parts(buffer, margins, now)
        self._wraps.look(buffer, margins, now)
        own, axes = self._wraps.of(buffer)
        if not (axes or unequal):
            return None
        changed, equal = EMPTY, EMPTY
        if axes:
            equal = equal_parts(buffer, margins, axes, now)
            if copy is not None:
                changed = changed_parts(buffer, margins, now, copy)
            elif buffer in self._met:  # A new array has taken the place of one that was freed.
                changed = buffer.cells
        view = View(buffer, buffer.cells, held=True, changed=changed, mirrored=equal)
        return replace(view, wraps=own, mirrored_along=axes, unequal=unequal)

    def copy(self, arrays: Mapping[Part, Array]) -> None:
        """After a call, so that its writes are not taken for the script's."""
        for buffer, whole in _wholes(arrays).items():
            self._copies_of(buffer)[buffer] = on_host(whole).copy("K")
        self._met.update(part.buffer for part in arrays)

    def _copies_of(self, buffer: Buffer) -> dict[Buffer, HostArray]:
        return self._copies.setdefault(self._table.recorder.buffers.owner(buffer), {})


def _wholes(arrays: Mapping[Part, Array]) -> dict[Buffer, Array]:
    """Of the buffers that can be compared cheaply."""
    return {
        part.buffer: whole_of(array, part.buffer, part.window)
        for part, array in arrays.items()
        if math.prod(array.shape) * array.dtype.itemsize >= _LEAST_SHARE * part.buffer.nbytes
    }


def _once_written(view: View, whole: Array, copy: HostArray | None) -> View:
    """The view of a loop in which the script has just changed the array for the first time."""
    view, buffer = replace(view, held=False, changed=None), view.effects[0].buffer
    if copy is None or buffer.members or copy.shape != buffer.shape + buffer.value_shape:
        return view
    stores = StoreLog(buffer, whole)
    stores.look_back()
    cells = few_changes(on_host(whole), copy, buffer)
    return replace(view, first_change=cells, written_at=stores.written_at if cells else None)


def _is_same(now: HostArray, copy: HostArray | None) -> bool:
    """Bit for bit, so that NaN equals itself."""
    return copy is not None and now.ravel("K").tobytes() == copy.ravel("K").tobytes()
