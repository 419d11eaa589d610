"""What the driver asks of a back end: which stretch of a plan it supports, and code for that.

    Backend.supports(stretch) ──► Backend.compile(stretch) ──► Code.link() ──► Code.bind(run)
    ╰──────────────── once for each plan ──────────────────╯   until it can    for each run

A new back end is a file with these two classes, and a line in `COMPILING_BACKENDS` in driver.py.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from threading import Thread
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphdh.ir.errors import GraphdhError
from graphdh.runtime.resources import Resources

if TYPE_CHECKING:  # Plain recording imports this file, and should not wait for these.
    from graphdh.ir.ops import Node, Op, Site
    from graphdh.ir.program import Fallback
    from graphdh.planning.fragment import SlotValues
    from graphdh.planning.messages import Message
    from graphdh.planning.plan import Plan
    from graphdh.planning.strategy import Strategy
    from graphdh.runtime.libraries import Library

Action: TypeAlias = Callable[..., object]
Stop: TypeAlias = Callable[[], bool]
POLL_SECONDS = 0.2
"""How often a loop asks whether it should stop."""

Highest: TypeAlias = Callable[[float], float]
"""Gives the highest of the values that the processes which run a plan together pass to it."""


class Stretch(NamedTuple):
    """Consecutive stages of a plan."""

    plan: Plan
    stages: Sequence[Node | Message]
    whole: bool = False
    """Whether it is all of the plan, loops included. Any other stretch holds no loop."""


class Backend(Protocol):
    def supports(self, stretch: Stretch) -> bool:
        """Raises `NotNative` in place of answering no, where the user should hear why not."""

    def compile(self, stretch: Stretch) -> Code:
        """Returns at once. The driver decides when the code's libraries are built."""


class Unfit(GraphdhError):
    """Code cannot run on the arrays at hand. The message says why, and what would help."""


class Faulty(Unfit):
    """Code cannot be trusted, or cannot be had. The user is warned once."""


class CompilerThread(Thread):
    """One in which a back end compiles. It runs none of the script's code."""


class Code(ABC):
    """A stretch, as one back end runs it."""

    libraries: Sequence[Library] = ()
    """What must be built before it can run."""
    site: Site | None = None
    """The line by which the summary names native code."""
    left_to_stock: Sequence[Fallback] = ()
    """Why a whole plan's code calls stock kernels for some of its ops, each at its site."""

    def is_native(self, op: Op) -> bool:
        """For an op of a whole plan."""
        return True

    def aim_at(self, resources: Resources) -> None:  # noqa: B027
        """Before `link`, for code that depends on the device that has the arrays."""

    def build(self) -> None:  # noqa: B027
        """Start on whatever it needs besides its `libraries`."""

    def wait(self, seconds: float) -> None:  # noqa: B027
        """Until what `build` has started is done, or the time is up."""

    def link(self) -> bool:
        """Whether it can run. Raises `BuildError` if it never will."""
        return True

    @abstractmethod
    def bind(self, run: Run) -> Sequence[Action]:
        """What to call, in order, each time that the stretch is to run. It may raise `Unfit`.

        Binding changes no array. A whole plan's code runs the open loop itself, for `run.rounds`.
        If that code is native, its actions may be called for any number of runs on the same arrays,
        which they must not keep alive. `run.sites` is then a new list whenever a scalar differs.
        """


class Run:
    """One run of a plan: the values of its slots, and the live objects that it works on."""

    def __init__(
        self,
        resources: Resources,
        sites: Sequence[SlotValues],
        rounds: int = 0,
        stop: Stop | None = None,
        patient: bool = False,
    ) -> None:
        self.resources, self.sites = resources, sites
        self.rounds = rounds
        """Of the open loop."""
        self.stop = stop
        """To be asked a few times a second, between rounds, whether to end the loop early."""
        self.patient = patient
        """Whether to wait for the compiler, where a faster strategy needs other code."""
        self.strategy: Strategy | None = None
        """The best one that was found, if a back end tuned any."""
        self.device_launches = 0
        """The kernels, copies and graphs that have been issued to a device."""
        self.at_finish: set[Action] = set()
        """What `finish` is to call, once: a stretch may have left work running on a device."""

    def count_launches(self, count: int) -> None:
        self.device_launches += count

    def make_rounds(self, make: Callable[[int], None], least: int, highest: Highest = float) -> int:
        """Make the `rounds`, or once it is to stop at least `least`. Gives their number."""
        done, end = 0, self.rounds
        # Asking after each round would cost a message on ranks, and leave a GPU idle. So batches
        # grow. All ranks go by the slowest one's time, and so ask after the same rounds.
        batch = 1 if self.stop else end
        while done < end:
            start, batch = perf_counter(), min(batch, end - done)
            make(batch)
            done += batch
            if self.stop and done < end:
                seconds = highest(perf_counter() - start)
                end = max(done, least) if self.stop() else end
                batch = max(int(batch * POLL_SECONDS / max(seconds, POLL_SECONDS / 8)), 1)
        return done

    def finish(self, rounds: int, strategy: Strategy | None = None) -> None:
        """Whoever ran the open loop says how that went: after a stop, it ran fewer rounds."""
        self.rounds, self.strategy = rounds, strategy
        while self.at_finish:
            self.at_finish.pop()()

    def rewind(self) -> None:
        """Let `keywords` start again from the first execution."""
        vars(self).pop("keywords", None)

    @cached_property
    def keywords(self) -> list[Iterator[dict[str, object]]]:
        """For each slot, its scalars in each execution, shared by all the ops that use it."""
        return [_rows(site) for site in self.sites]


def _rows(site: SlotValues) -> Iterator[dict[str, object]]:
    values: dict[str, object] = dict(site.values())
    if not site.varies:
        return repeat(values)
    columns = (v.tolist() if isinstance(v, np.ndarray) else repeat(v) for v in values.values())
    return (dict(zip(values, row, strict=True)) for row in zip(*columns, strict=False))
