"""A call: one line of the script doing one op, however often and with whatever scalars.

The op is all that is said of what the call does. Its public record (call_records.py), running it at
once (execution.py) and replaying it (fragment.py) are derived from that.
"""

from __future__ import annotations

import math
import statistics
import sys
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from time import perf_counter
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

from graphdh.arrays import Array
from graphdh.gpu import Gpu
from graphdh.ir.buffer import Buffer, Name, Origin, Side
from graphdh.ir.ops import Exchange, Launch, Op, Site, Swap
from graphdh.ir.rates import moved_bytes
from graphdh.ir.rolling import Repeat
from graphdh.ir.totals import launches_of
from graphdh.recording.buffers import Buffers, Names
from graphdh.recording.memory import BufferMemory, geometry
from graphdh.recording.timers import caller_uses_a_clock
from graphdh.runtime.backends.stock import Action
from graphdh.runtime.resources import ArrayHandler

P = ParamSpec("P")
T = TypeVar("T")
Scalars: TypeAlias = Mapping[str, int | float]

SAMPLED = 2
"""Executions in a row, where a call is run only to be timed. The first finds cold caches."""
_SAMPLED_IF_LIGHT = 8
"""The second execution of a call of some microseconds still takes twice as long as later ones."""
_SAMPLES = 15
_HEAVY_SECONDS = 2.5e-4
_GAIN_ALONE = 4e-5
_PYTHON_SECONDS = 2.5e-6
_NATIVE_SHARE = 0.08
"""Of `cost`, which is several times too high for arrays that fit the cache."""


class Stock(NamedTuple):
    """The live objects that do an op's work, and what is known of them. It holds no array."""

    kernel: Callable[..., None] | None = None
    """For a launch: takes arrays and scalars by keyword."""
    array_handler: ArrayHandler | None = None
    """For a transfer."""
    bind: Callable[[Sequence[BufferMemory]], Action] | None = None
    """Given the op's memories, the way to run it at once, if that is not the op's own."""
    gpu: Gpu | None = None
    """The device that does the work, if one does. Its calls return before that is done."""
    exchange: Callable[[Array], object] | None = None
    """For an exchange on a device: the library's own kernels for it."""
    surely_accepts: bool = True
    """If not, the call first runs at once, so that stock raises at its line."""
    refusal: str | None = None
    """Why the call cannot be replayed, with the remedy."""
    in_earlier_container: bool = False
    """For a launch: whether its arrays are those of a stock container from before the trace."""
    foreign_arrays: Mapping[str, Callable[[], Array | None]] = {}
    """For a launch's record: weak references to what the script passed of its own, by field."""
    exchanges: tuple[Exchange, ...] = ()
    """For a launch that only makes periodic copies: what stands for it in a program."""
    waits_on: tuple[Buffer, ...] | None = None
    """For a call that may wait although the script passes arrays: the buffers of its own ones."""
    integers: Mapping[str, range] = {}
    """For a launch: the values that each integer scalar takes as they are."""


PLAIN = Stock()


def _signs_agree(first: float, second: float) -> bool:
    return math.copysign(1, first) == math.copysign(1, second)


class ScalarStream:
    """The values of one scalar, execution by execution. The last one stands for all after it."""

    def __init__(self, integer: bool) -> None:
        self.values: array[float] = array("q" if integer else "d")

    def set(self, index: int, value: int | float) -> None:
        values = self.values
        del values[index:]
        if values:
            last = values[-1]
            if last == value and _signs_agree(last, value):
                return
            if last != last and value != value:
                return
            if index > len(values):
                values.extend(repeat(last, index - len(values)))
        values.append(value)

    def __getitem__(self, index: int) -> int | float:
        return self.values[min(index, len(self.values) - 1)]


class Call:
    """The symbol that the call log rolls. It holds no array, so a trace keeps none alive."""

    __slots__ = (
        *("_cost", "_gain", "_samples", "containers", "count", "detail", "keywords", "named"),
        *("next_sample", "op", "operands", "scalars", "site", "stock", "streams", "swaps"),
    )

    def __init__(
        self, op: Op, site: Site, container: int, detail: Hashable, stock: Stock, buffers: Buffers
    ) -> None:
        self.op, self.site, self.stock = replace(op, site=site), site, stock
        self.detail = detail
        """What its record holds beyond the op, such as an exchange's stencil."""
        self.operands = tuple(effect.operand for effect in op.effects)
        self.containers = frozenset([each.handling for each in self.operands] or [container])
        self.named = tuple(
            (buffers.names(each.handling, each.side), each.array)
            for each in self.operands
            if isinstance(each, Name)
        )
        """Where to look up each operand that is a name."""
        self.swaps: tuple[Names, str, str] | None = None
        if isinstance(op, Swap):
            self.swaps = buffers.names(container, op.first.side), op.first.array, op.second.array
        self.count = 0
        """Its executions so far. The call log keeps this."""
        self.scalars: Scalars = {}
        """Those of the next execution."""
        self.keywords: Mapping[str, object] | None = None
        """What the script passed that is known to mean `scalars`."""
        self.streams: dict[str, ScalarStream] = {}
        self.next_sample = 0
        self._samples: list[float] = []
        self._cost = self._gain = 0.0

    def assign(
        self, scalars: Scalars, uncounted: int = 0, keywords: Mapping[str, object] | None = None
    ) -> None:
        """Set the scalars of the next execution, and of those after it."""
        for name, value in scalars.items():
            if name not in self.streams:
                self.streams[name] = ScalarStream(isinstance(value, int))
            self.streams[name].set(self.count + uncounted, value)
        self.scalars, self.keywords = scalars, keywords

    def scalars_in(self, keywords: Mapping[str, object]) -> Scalars | None:
        """The scalars of a kernel call with these keywords: `scalars` itself if none differs.

        None if the keywords may mean another op, or if a value has yet to be converted.
        """
        last, integers, same = self.scalars, self.stock.integers, True
        for name, before in last.items():
            value = keywords.get(name)
            if name in integers:
                if type(value) is not int or value not in integers[name]:
                    return None
                same = same and value == before
            elif isinstance(value, float):
                same = same and value == before and (value != 0 or _signs_agree(value, before))
            else:
                return None
        if self.op.scalars or len(keywords) > len(last):
            if not isinstance(self.op, Launch) or any(
                a.field in keywords for a in self.op.arguments
            ):
                return None
            for name, fixed in self.op.scalars:
                if type(keywords.get(name)) is not int or keywords[name] != fixed:
                    return None
        return last if same else cast("Scalars", {name: keywords[name] for name in last})

    def is_constant_from(self, index: int) -> bool:
        """Whether each execution from this one on has `scalars`."""
        return all(index >= len(stream.values) - 1 for stream in self.streams.values())

    def scalars_at(self, index: int) -> Scalars:
        return {name: stream[index] for name, stream in self.streams.items()}

    @property
    def may_wait(self) -> bool:
        """Whether stock is known to accept it, so that no error can come late."""
        return self.stock.surely_accepts or self.count > 0

    @property
    def cost(self) -> float:
        """Seconds on a slowish core, within a factor that the first full queue corrects."""
        if not self._cost:
            op = self.op
            seconds = (moved_bytes(op) or 8 * sum(e.may_write.size for e in op.effects)) / 4e9
            if isinstance(op, Launch):
                seconds = max(seconds, op.visits * (op.kernel.operations or 0) / 2e9)
            self._cost = seconds + 1e-6 + 1e-5 * launches_of(op)
        return self._cost

    @property
    def gain(self) -> float:
        """Roughly the seconds that it gains by waiting: its Python, and some of its work.

        One that may run natively alone gains only from sharing a sweep with others.
        """
        if not self._gain:
            gain = _PYTHON_SECONDS + _NATIVE_SHARE * self.cost
            self._gain = min(gain, _GAIN_ALONE) if self.may_run_alone else gain
        return self._gain

    @property
    def is_heavy(self) -> bool:
        """Whether its work dwarfs its Python."""
        return self.cost > _HEAVY_SECONDS

    @property
    def may_run_alone(self) -> bool:
        """Whether it is a kernel that is worth running natively even if it cannot wait."""
        on_host = all(isinstance(each, Name) and each.side is Side.HOST for each in self.operands)
        is_kernel = isinstance(self.op, Launch) and not (self.stock.exchanges or self.stock.refusal)
        return is_kernel and on_host and self.is_heavy

    def stop_sampling(self) -> None:
        """It no longer runs on its stock kernel. An execution that is being timed is left out."""
        self.next_sample = sys.maxsize

    def timed(self, action: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
        """Run one execution under the clock. Samples thin out as the count grows."""
        gpu = self.stock.gpu
        if gpu and not gpu.wait():
            return action(*arguments, **keywords)
        start = perf_counter()
        result = action(*arguments, **keywords)
        if gpu:
            gpu.wait()
        if self.next_sample == sys.maxsize:
            return result
        self._samples.append(perf_counter() - start)
        del self._samples[:-_SAMPLES]
        self.next_sample = self.count + 1 + self.count // 4
        return result

    @property
    def seconds(self) -> float | None:
        """The median of the latest samples, which leaves out warming up and stray delays."""
        return float(f"{statistics.median_low(self._samples):.3g}") if self._samples else None


def executions_to_sample(calls: Iterable[Call]) -> int:
    """How many iterations of a loop of these calls must run on stock kernels, to time them."""
    return SAMPLED if any(call.is_heavy for call in calls) else _SAMPLED_IF_LIGHT


class KnownCalls:
    """Gives one object for each call, since the log rolls them by identity."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._calls: dict[Hashable, Call] = {}
        self.timed: dict[Site, None] = {}
        """The lines that have called a kernel from code that uses a clock."""
        self.gpus: set[Gpu] = set()
        """Those that any call has used."""

    def get(
        self, op: Op, site: Site, container: int, detail: Hashable = None, stock: Stock = PLAIN
    ) -> Call:
        # A name may come to denote an array of another layout, which stock may not accept.
        memories = (self._buffers.memory(effect.operand) for effect in op.effects)
        layouts = (each and geometry(each.buffer) for each in memories)
        key = site.place, op, container, detail, *layouts
        call = self._calls.get(key)
        if call is None:
            call = self._calls[key] = Call(op, site, container, detail, stock, self._buffers)
            if isinstance(op, Launch) and caller_uses_a_clock():
                self.timed[site] = None
            self.gpus.update(filter(None, [stock.gpu]))
        return call

    def variant(self, call: Call, position: int) -> Call:
        """A call like this one with scalars of its own, the same one for each `position`."""
        if (call, position) not in self._calls:
            parts = call.op, call.site, min(call.containers), call.detail, call.stock
            self._calls[call, position] = Call(*parts, self._buffers)
        return self._calls[call, position]

    def waiting(self, call: Call) -> Call:
        """Stands for a launch to which the script passes arrays, whenever that may wait.

        The launch itself may have run beside the queue, and then stands in it for the trace alone.
        """
        if (call, None) not in self._calls:
            bound = (each for each in call.operands if isinstance(each, Buffer))
            own = (b for b in bound if b.origin is Origin.FOREIGN and not self._buffers.memory(b))
            stock = call.stock._replace(waits_on=tuple(dict.fromkeys(own)))
            parts = call.op, call.site, min(call.containers), call.detail, stock
            self._calls[call, None] = Call(*parts, self._buffers)
        return self._calls[call, None]


@dataclass(eq=False)
class LoopRun:
    """One run of a time loop object, and the calls that it made."""

    items: Items
    time_steps: int
    site: Site
    loop: Callable[[], object] = field(repr=False)
    """A weak reference."""


Symbol: TypeAlias = Call | LoopRun
Items: TypeAlias = tuple[Symbol | Repeat[Symbol], ...]
