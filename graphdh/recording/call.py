"""A call: one line of the script doing one thing, however often and with whatever scalars."""

from __future__ import annotations

import math
import statistics
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import repeat
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeAlias

from graphdh.ir.buffer import Operand
from graphdh.ir.ops import Op, Site
from graphdh.ir.rolling import Repeat
from graphdh.records import Record

if TYPE_CHECKING:
    from graphdh.recording.storage import Storage

Scalars: TypeAlias = Mapping[str, int | float]
Shelf: TypeAlias = "dict[str, Storage]"
"""One side of one handling: the storage that bears each name."""

_SAMPLES = 15


class Stream:
    """The values of one scalar, execution by execution. The last one stands for all after it."""

    def __init__(self, integer: bool) -> None:
        self.values: array[Any] = array("q" if integer else "d")

    def set(self, index: int, value: int | float) -> None:
        values = self.values
        del values[index:]
        if values:
            last = values[-1]
            if last == value and math.copysign(1, last) == math.copysign(1, value):
                return
            if last != last and value != value:
                return
            values.extend(repeat(last, index - len(values)))
        values.append(value)

    def __getitem__(self, index: int) -> int | float:
        value: int | float = self.values[min(index, len(self.values) - 1)]
        return value


@dataclass(eq=False, slots=True)
class Call:
    """The symbol that the roller stores. It holds no array, so a trace keeps none alive."""

    handlings: frozenset[int]
    operands: tuple[Operand, ...]
    """The names and buffers whose values it touches."""
    lower: Callable[[], Op]
    describe: Callable[[Scalars], Record]
    run: Callable[[Scalars], object] | None = None
    """Runs it as stock would. None if only its maker can, so that it is never run later."""
    swaps: tuple[Shelf, str, str] | None = None
    invoke: Any = None
    """For the interpreter: a launch's stock kernel, or a transfer's array handler."""
    refusal: str | None = None
    """Why it cannot be replayed natively, with the remedy."""
    proven: bool = True
    """Whether stock is sure to accept it. If not, it first runs at once, to raise at its line."""
    synchronize: Callable[[], None] | None = None
    """Waits for a real GPU, whose launches return before the work is done."""
    site: Site | None = None

    count: int = field(default=0, init=False)
    scalars: Scalars = field(default_factory=dict, init=False)
    """Those of the next execution."""
    streams: dict[str, Stream] = field(default_factory=dict, init=False)
    cost: float = field(default=0.0, init=False)
    """Estimated seconds; set once it may be deferred."""
    next_sample: int = field(default=0, init=False)
    _samples: list[float] = field(default_factory=list, init=False)
    _op: Op | None = field(default=None, init=False)
    given: Mapping[str, Any] | None = field(default=None, init=False)
    """Keywords that are known to mean `scalars`."""

    def assign(self, scalars: Scalars, uncounted: int = 0) -> None:
        """Set the scalars of the next execution, and of those after it."""
        self.given = None
        for name, value in scalars.items():
            if name not in self.streams:
                self.streams[name] = Stream(isinstance(value, int))
            self.streams[name].set(self.count + uncounted, value)
        self.scalars = scalars

    def takes_as_scalars(self, keywords: Mapping[str, Any]) -> bool:
        """Whether a kernel call's keywords are just its scalars, and all floats."""
        if keywords.keys() != self.scalars.keys():
            return False
        for name, value in keywords.items():
            if not (isinstance(value, float) and isinstance(self.scalars[name], float)):
                return False
        return True

    def scalars_at(self, index: int) -> Scalars:
        return {name: stream[index] for name, stream in self.streams.items()}

    def timed(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Run one execution under the clock. Samples thin out as the count grows."""
        if self.synchronize:
            self.synchronize()
        start = perf_counter()
        result = action(*arguments)
        if self.synchronize:
            self.synchronize()
        self._samples.append(perf_counter() - start)
        del self._samples[:-_SAMPLES]
        self.next_sample = self.count + 1 + self.count // 4
        return result

    @property
    def seconds(self) -> float | None:
        """The median of the latest samples, which leaves out warming up and stray delays."""
        return float(f"{statistics.median_low(self._samples):.3g}") if self._samples else None

    @property
    def op(self) -> Op:
        """The op, without the scalars that are kept in streams."""
        self._op = self._op or replace(self.lower(), site=self.site)
        return self._op

    def record(self, index: int) -> Record:
        record = self.describe(self.scalars_at(index))
        return replace(record, file=self.site.file, line=self.site.line) if self.site else record


@dataclass(eq=False)
class Group:
    """One run of a `TimeLoop`, and the calls that it made."""

    items: Items
    time_steps: int
    site: Site
    timeloop: Callable[[], Any] = field(repr=False)


Symbol: TypeAlias = Call | Group
Items: TypeAlias = tuple[Symbol | Repeat[Symbol], ...]
