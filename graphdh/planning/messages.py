"""The stages of a plan that deal with other MPI ranks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.ops import Exchange, Launch


@dataclass(frozen=True)
class Send:
    """Start the exchanges' copies with peers, as one message to each peer and one from it."""

    exchanges: tuple[Exchange, ...]

    @property
    def copies(self) -> list[tuple[Buffer, tuple[Copy, ...]]]:
        return [(op.effects[0].buffer, op.copies) for op in self.exchanges]


@dataclass(frozen=True)
class Receive:
    """Wait for what the last `Send` asked for, and store it."""


@dataclass(frozen=True)
class Collective:
    """Call a kernel that communicates: it reduces, or writes into the cells of other ranks."""

    launch: Launch


Message: TypeAlias = Send | Receive | Collective
