"""What a checked run saw that its ops cannot tell, since they hold no array's values."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Site


class Fault(StrEnum):
    """How finite operands came to give NaN or an infinity."""

    DIVISION_BY_ZERO = "division by zero"
    OVERFLOW = "overflow"
    DOMAIN = "domain"
    """A function was taken where it has no finite value, as in `sqrt(-1)` and `log(0)`."""


@dataclass(frozen=True)
class FailedPart:
    """The innermost part of a formula that is not finite."""

    fault: Fault
    text: str
    with_values: str
    """The same with a number for each operand, and its result: "1/0 = inf"."""
    type: str
    underflow: str = ""
    """A product or quotient on the way there that was rounded to zero, if there is one."""


@dataclass(frozen=True)
class NonFinite:
    """The kernel call that made the NaN or infinity which a loop then carried."""

    site: Site | None
    kernel: str
    earlier_calls: int
    """How often its line had called this kernel before."""
    buffer: Buffer
    cell: tuple[int, ...]
    """The first one, as an index of the array. `cells` counts all that failed in this way."""
    cells: int
    value: str
    reads: tuple[tuple[str, float], ...] = ()
    """The fields and scalars that it rests on, each with its value."""
    part: FailedPart | None = None
    path: tuple[tuple[str, Site | None], ...] = ()
    """The kernels that passed the value on, until it came back to the last, with their lines."""


@dataclass(frozen=True)
class Observations:
    non_finite: NonFinite | None = None
    unwatched: str | None = None
    """Why non-finite values could not be traced, if they could not."""
    timed: tuple[Site, ...] = ()
    """The lines that called a kernel from code that uses a clock, as a benchmark does."""
