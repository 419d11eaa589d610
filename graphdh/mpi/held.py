"""What one rank holds of a distributed array."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from graphdh.arrays import Array
from graphdh.ir.buffer import Buffer


class Held(Protocol):
    @property
    def buffer(self) -> Buffer: ...
    @property
    def array(self) -> Array:
        """The buffer's own array, and no view of it."""


class BufferArray(NamedTuple):
    """The plainest `Held`."""

    buffer: Buffer
    array: Array
