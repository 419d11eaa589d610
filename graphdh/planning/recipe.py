"""The optimised form of a fragment, for any count of its long loop."""

from __future__ import annotations

from collections import Counter

from graphdh.ir.ops import Loop
from graphdh.ir.passes.dead_kernels import DeadKernels
from graphdh.ir.passes.pipeline import REPLAY_PASSES, optimize
from graphdh.ir.totals import counts
from graphdh.planning.fragment import Fragment, is_long

# The n-th execution at a call site takes that site's n-th scalars, so none may be dropped.
_PASSES = tuple(name for name in REPLAY_PASSES if name != DeadKernels.name)

SETTLED = 3
"""The rounds after which the analyses' facts about an endless loop hold for a finite one too."""


class Recipe:
    """Serves all fragments of one form. Its scalars are the numbers of their call sites.

    Of the long loop's iterations, `peeled` stand outside `long`, and each round makes `unrolled`.
    """

    def __init__(self, fragment: Fragment) -> None:
        optimized = optimize(fragment.template(), _PASSES)
        self.body, self.skipped = optimized.program.body, optimized.skipped
        found = (node for node in self.body if isinstance(node, Loop) and is_long(node.count))
        self.long = next(found, None) if fragment.long is not None else None
        self.unrolled = round(fragment.stand_in / self.long.count) if self.long else 1
        self.peeled = fragment.stand_in - self.unrolled * self.long.count if self.long else 0
        self._once = counts(node for node in self.body if node is not self.long)
        self._each_round = counts(self.long.body if self.long else ())

    def rounds(self, fragment: Fragment) -> int | None:
        """The count of `long` for this fragment; None if the recipe does not fit it."""
        if self.long is None:
            return 0
        rounds, rest = divmod(fragment.count - self.peeled, self.unrolled)
        return rounds if rounds >= SETTLED and not rest else None

    def add_counts(self, rounds: int, total: Counter[str]) -> int:
        """Returns the kernel calls among them."""
        for key, count in self._once.items():
            total[key] += count + rounds * self._each_round[key]
        return self._once["kernel_calls"] + rounds * self._each_round["kernel_calls"]
