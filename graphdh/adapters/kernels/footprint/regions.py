"""The footprints of one call: what the analysis arrives at, and what stands in if it fails."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from graphdh.ir.kernel import Access
from graphdh.ir.region import EMPTY, Region


class Footprint(NamedTuple):
    """The regions of an `Effect`, and what else an `Argument` tells of them."""

    must_read: Region = EMPTY
    may_read: Region = EMPTY
    must_write: Region = EMPTY
    may_write: Region = EMPTY
    outside: Region = EMPTY
    points: tuple[Access, ...] = ()


@dataclass(frozen=True)
class Footprints:
    of: Mapping[str, Footprint]
    space: tuple[range, ...] | None = None
    """As `Launch.counters`."""
    visits: int = 0
