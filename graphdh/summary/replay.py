"""What is known of a fast run beyond its program."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from graphdh.ir.ops import Site
from graphdh.ir.program import Fallback
from graphdh.options import Options

if TYPE_CHECKING:
    from graphdh.runtime.verify import Comparisons


class Seconds(NamedTuple):
    """Where the time in the recorded calls went. The script's own code is no part of it."""

    native: float
    stock: float
    compiling: float
    """Only that for which the script waited."""
    graphdh: float


class Interruption(NamedTuple):
    """A line whose host access has often ended native code after only a few calls."""

    site: Site
    times: int
    calls: int


@dataclass(frozen=True)
class Replay:
    """What became of the calls that were not simply run."""

    correction: Counter[str]
    """What really ran, less what was recorded."""
    fallbacks: tuple[Fallback, ...]
    """The costliest first."""
    native: tuple[tuple[Site | None, int, str], ...]
    """Each compiled loop's first line, its kernel calls, and its strategy in words."""
    options: Options
    """Those of the trace and of its containers together."""
    compared: Comparisons
    outran_compiler: bool
    """Whether a loop ran on stock kernels while its code was being compiled."""
    seconds: Seconds
    seconds_on_stock: float | None
    """What stock kernels would have taken for all the calls, if enough of those were timed."""
    calls: int
    """Of all kinds that can wait."""
    interruption: Interruption | None
    """The one after which most calls ran."""
