"""What is known of a kernel apart from any one call."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from graphdh.ir.buffer import Side


@dataclass(frozen=True)
class Access:
    """One point of a stencil: a component of a field, at an offset from the visited cell."""

    field: str
    component: int | None
    """None if it is chosen at run time."""
    offset: tuple[int, ...] | None
    """None if it is not a constant."""
    write: bool = False
    certain: bool = True
    """False under a condition."""


class Role(StrEnum):
    """What a parameter of the C function receives."""

    DATA = "data"
    SHAPE = "shape"
    STRIDE = "stride"
    """In elements."""
    SCALAR = "scalar"


@dataclass(frozen=True)
class Parameter:
    name: str
    ctype: str
    role: Role
    argument: str
    """The keyword of the Python call that it comes from."""
    axis: int = 0


@dataclass(frozen=True)
class Source:
    """A kernel's C text, and how to call it."""

    function: str
    code: str
    parameters: tuple[Parameter, ...]
    headers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kernel:
    name: str
    side: Side = Side.HOST
    stencil: tuple[Access, ...] = ()
    formula: tuple[str, ...] = ()
    """Its assignments, one a line."""
    operations: int | None = None
    """Floating-point operations per visited cell."""
    bytes_per_cell: int | None = None
    """Least memory traffic per visited cell: each component read or written, once."""
    opaque: str | None = None
    """Why its footprint is unknown, if it is. Its calls are then barriers."""
    source: Source | None = None
    """The code for `side`."""
    host_source: Source | None = None
    """The code that a native loop runs on the host, if there is any."""

    def __hash__(self) -> int:
        return hash((self.name, self.source and self.source.code))
