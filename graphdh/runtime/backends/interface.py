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
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphdh.ir.errors import GraphdhError
from graphdh.runtime.resources import Resources

if TYPE_CHECKING:  # Plain recording imports this file, and should not wait for these.
    from graphdh.ir.ops import Node, Site
    from graphdh.planning.fragment import SlotValues
    from graphdh.planning.messages import Message
    from graphdh.planning.plan import Plan
    from graphdh.planning.strategy import Strategy
    from graphdh.runtime.libraries import Library

Action: TypeAlias = Callable[..., object]
Stop: TypeAlias = Callable[[], bool]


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


class Code(ABC):
    """A stretch, as one back end runs it."""

    libraries: Sequence[Library] = ()
    """What must be built before it can run."""
    site: Site | None = None
    """The line by which the summary names native code."""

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

    def finish(self, rounds: int, strategy: Strategy | None = None) -> None:
        """Whoever ran the open loop says how that went: after a stop, it ran fewer rounds."""
        self.rounds, self.strategy = rounds, strategy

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
