"""What the validity analysis knows of each buffer.

Every region here is certain: a pass may rely on `mirrored` and `shared`, and an error may rest on
the others. A write that only may happen shrinks them all.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer
from graphdh.ir.region import EMPTY, Region


class State(NamedTuple):
    """What is certain of one buffer."""

    unwritten: Region = EMPTY
    """Cells that hold nothing that anything wrote."""
    stale: Region = EMPTY
    """Cells that are older than a periodic image of theirs."""
    stale_by: ops.Op | None = None
    mirrored: Region = EMPTY
    """Ghost cells that equal the cells they mirror."""
    walls: Region = EMPTY
    """Ghost cells to which the script has given values of its own."""

    mate: Buffer | None = None
    shared: Region = EMPTY
    """Cells that equal the mate's."""
    behind: Region = EMPTY
    """Cells for which the other side holds newer values."""
    behind_by: ops.Op | None = None
    excused: bool = False
    """Whether the script may have rewritten those cells, or has been seen to read them already."""
    ahead: Region = EMPTY
    """Cells written here since the last transfer, and not superseded on the other side."""
    ahead_by: ops.Op | None = None
    consumed: bool = False
    """Whether anything has read the buffer since `ahead_by`."""
    displaced_by: ops.Op | None = None
    just_renamed: bool = False
    """Whether nothing has used it since a swap renamed it."""


_NOTHING_KNOWN = State()


class States(dict[Buffer, State]):
    def __missing__(self, buffer: Buffer) -> State:
        return _NOTHING_KNOWN

    def change(self, buffer: Buffer, **changes: Any) -> None:
        self[buffer] = self[buffer]._replace(**changes)
