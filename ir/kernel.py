"""What is known of a kernel apart from any one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from graphdh.ir.body.expressions import Type
from graphdh.ir.body.statements import Reduce
from graphdh.ir.body.tree import Body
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
    START = "start"
    """With STOP and STEP, the range of one axis to visit, or of positions in ORDER."""
    STOP = "stop"
    STEP = "step"
    ORDER = "order"
    """Which entry of the index list to visit at each position."""


@dataclass(frozen=True)
class Parameter:
    role: Role
    argument: str = ""
    """The keyword of the Python call that it comes from."""
    axis: int = 0
    type: Type = Type.OTHER
    """Of a scalar."""


@dataclass(frozen=True)
class Source:
    """A C function that does a kernel's work, and how to call it."""

    function: str
    code: str | None
    """None if it is printed from the kernel's `body`."""
    parameters: tuple[Parameter, ...]
    headers: tuple[str, ...] = ()
    """Only those that it needs."""
    compiler: tuple[str, ...] = ()
    """The command and flags that built it on the host, less files. Empty if they are unknown."""
    threaded: bool = False
    """Whether it starts OpenMP threads of its own."""

    @property
    def partial(self) -> bool:
        """Whether a call says which cells to visit. Such code takes any strides, and no threads."""
        return any(parameter.role is Role.START for parameter in self.parameters)


@dataclass(frozen=True)
class CellFunction:
    """A function for the device that visits one cell. It takes the counters first."""

    source: Source
    axes: tuple[int, ...]
    """Those of the counters, beginning with the one along which neighbouring threads lie."""
    over_list: bool = False
    """Whether its one counter numbers the entries of an index list."""


def is_fast_math(flags: Sequence[str]) -> bool:
    """Whether a compiler with these flags may regroup floating-point arithmetic."""
    switches = [flag for flag in flags if flag in ("-ffast-math", "-fno-fast-math")]
    levels = [flag for flag in flags if flag.startswith("-O")]
    return (switches or levels or [""])[-1] in ("-ffast-math", "-Ofast")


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
    """pystencils' own code, for `side`."""
    host_source: Source | None = None
    """The code that a native loop runs on the host, if there is any."""
    chosen_sweep: bool = False
    """Whether the script said which cells to visit, by `ghost_layers` or `iteration_slice`."""
    cell_function: CellFunction | None = None
    """For a device kernel whose cells need nothing of each other's threads."""
    parallel_axes: tuple[int, ...] = ()
    """The counters whose values go to different threads: all on a GPU, OpenMP's on the host."""
    body: Body | None = None
    """None if it could not be captured, and in a trace of format 1."""

    @property
    def reductions(self) -> tuple[Reduce, ...]:
        return self.body.reductions if self.body else ()

    def __hash__(self) -> int:
        return hash((self.name, self.source and self.source.code))
