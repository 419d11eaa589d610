"""What runs for all fragments of one form, with slots for their trip count and their scalars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeAlias, TypeGuard

from graphdh.ir.ops import Launch, Loop, Node, Op
from graphdh.ir.passes.dead_kernels import DeadKernels
from graphdh.ir.passes.pipeline import REPLAY_PASSES, optimize
from graphdh.ir.resolve import resolve
from graphdh.ir.symbols import TripCount
from graphdh.ir.totals import COUNTS, counts
from graphdh.planning.fragment import Fragment
from graphdh.planning.last_round import with_last_rounds_apart
from graphdh.planning.messages import Message

# The n-th execution at a call site takes that site's n-th scalars, so none may be dropped.
_PASSES = tuple(name for name in REPLAY_PASSES if name != DeadKernels.name)

_SETTLED = 3
"""The rounds after which the analyses' facts about an endless loop hold for a finite one too."""


Iterations: TypeAlias = Sequence[Sequence[Op | Message]]


class Sections(NamedTuple):
    """A plan's stages, in order. Without an open loop, all are `before`."""

    before: Sequence[Node | Message]
    each_round: Sequence[Node | Message] = ()
    after: Sequence[Node | Message] = ()


class Plan:
    """A resolved body whose scalars are `ScalarSlot`s, and in which one loop may be open.

    One iteration of that loop is a *round*. It makes `unrolled` of the fragment's iterations, and
    `peeled` more stand before or after the loop.
    """

    on_ranks: ClassVar[bool] = False
    """Whether all ranks run it together, so that they must agree on when it ends."""

    def __init__(
        self, body: tuple[Node, ...], remainder: int, least_rounds: int, over_budget: bool = False
    ) -> None:
        self.body, self.least_rounds = body, least_rounds
        self.over_budget = over_budget
        """Whether the passes gave up, because the fragment took them too much work."""
        self.open_loop = next(filter(is_open, body), None)
        self.unrolled, self.peeled = 1, 0
        if self.open_loop and isinstance(trips := self.open_loop.count, TripCount):
            self.unrolled = trips.share.denominator
            self.peeled = remainder - self.unrolled * trips.offset
        self._once = counts(node for node in body if node is not self.open_loop)
        self._each_round = counts(self.open_loop.body if self.open_loop else ())

    def rounds(self, fragment: Fragment) -> int | None:
        """The open loop's trip count for this fragment; None if the plan does not fit it."""
        if self.open_loop is None:
            return 0
        rounds, rest = divmod(fragment.iterations - self.peeled, self.unrolled)
        return rounds if rounds >= self.least_rounds and not rest else None

    def add_counts(self, rounds: int, total: Counter[str], runs: int = 1) -> None:
        """The launches on a device depend on the back end, which counts them itself."""
        for key in COUNTS:
            total[key] += runs * (self._once[key] + rounds * self._each_round[key])

    def communicates(self, op: Op) -> bool:
        """Whether the op is a kernel that all ranks must call together."""
        return False

    def iterations(self, may_cut: Callable[[Launch], bool]) -> tuple[Iterations, Iterations]:
        """On ranks: the stages of each iteration in a round, and of each after the last round."""
        return (), ()

    def sections(self, may_cut: Callable[[Launch], bool]) -> Sections:
        """`may_cut` tells which kernels could be called for a part of their cells."""
        if self.open_loop is None:
            return Sections(self.body)
        at = self.body.index(self.open_loop)
        return Sections(self.body[:at], self.open_loop.body, self.body[at + 1 :])


def is_open(node: Node) -> TypeGuard[Loop]:
    return isinstance(node, Loop) and isinstance(node.count, TripCount)


def optimised_plan(fragment: Fragment) -> Plan:
    result = optimize(fragment.template(), _PASSES, explain=False)
    body = result.program.body
    body = body if result.skipped else tuple(with_last_rounds_apart(body))
    return Plan(body, fragment.remainder, _SETTLED, bool(result.skipped))


def plan_as_recorded(fragment: Fragment) -> Plan:
    """It costs little to make, since no pass runs."""
    return Plan(resolve(fragment.template()).body, fragment.remainder, least_rounds=0)
