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

from graphdh.arrays import Array, on_host
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Site, View
from graphdh.ir.region import EMPTY
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.call import Call
from graphdh.recording.foreign import Part, whole_of

_LEAST_SHARE = 1 / 8
"""A smaller part of a buffer, such as one step of a history, is not worth comparing all of it."""


class ForeignWrites:
    """It keeps a copy of each array, for as long as the array lives."""

    def __init__(self, table: ArrayTable) -> None:
        self._table = table
        self._copies: WeakKeyDictionary[object, dict[Buffer, bytes]] = WeakKeyDictionary()
        self._met: set[Buffer] = set()
        self._lines: set[Site] = set()
        """Those that have made a call."""

    def views(self, launch: Call, arrays: Mapping[Part, Array]) -> list[Call]:
        """What to record before each execution of a launch on these. No other launch gets them."""
        compared, buffers = _wholes(arrays), dict.fromkeys(part.buffer for part in arrays)
        ops = (
            View(b, b.cells, held=True, changed=EMPTY if b in compared else None) for b in buffers
        )
        return [self._table.call(op, detail=launch) for op in ops]

    def compare(self, calls: Sequence[Call], arrays: Mapping[Part, Array]) -> list[Call]:
        """Before a launch, the last of `calls`. Gives further views to record.

        Those are for writes before a line's first call, which are set-up and no part of its loop.
        """
        *views, launch = calls
        in_loop = launch.count or launch.site in self._lines
        if not in_loop:
            self._lines.add(launch.site)
        wholes, set_up = _wholes(arrays), []
        for view in views:
            op = view.op
            if isinstance(op, View) and op.changed is not None:
                buffer = op.effects[0].buffer
                copy = self._copies_of(buffer).get(buffer)
                if buffer in self._met and copy != _bytes_of(wholes[buffer]):
                    if in_loop:
                        view.op = replace(op, held=False, changed=None)
                    else:
                        set_up.append(self._table.call(View(buffer, buffer.cells)))
        return set_up

    def copy(self, arrays: Mapping[Part, Array]) -> None:
        """After a call, so that its writes are not taken for the script's."""
        for buffer, whole in _wholes(arrays).items():
            self._copies_of(buffer)[buffer] = _bytes_of(whole)
        self._met.update(part.buffer for part in arrays)

    def _copies_of(self, buffer: Buffer) -> dict[Buffer, bytes]:
        return self._copies.setdefault(self._table.recorder.buffers.owner(buffer), {})


def _wholes(arrays: Mapping[Part, Array]) -> dict[Buffer, Array]:
    """Of the buffers that can be compared cheaply."""
    return {
        part.buffer: whole_of(array, part.buffer, part.window)
        for part, array in arrays.items()
        if math.prod(array.shape) * array.dtype.itemsize >= _LEAST_SHARE * part.buffer.nbytes
    }


def _bytes_of(array: Array) -> bytes:
    return on_host(array).ravel("K").tobytes()
