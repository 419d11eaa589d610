"""Where each non-finite value of a replay came from.

A value's *label* is 0 if it is finite, `GIVEN` if the script put it there, and else that of a
*lineage*: the call that made it, and the calls that have passed it on. A loop *carries* a value
when its lineage comes back to a call that it has been through:

    step 0    weigh   weight = 1/0          weigh
              advect  v = f(u, weight)      weigh → advect
    step 1    weigh   weight = g(u)         weigh → advect → weigh       carried

A scratch value never gets so far. Nor does one that a select discards, that stays in the ghost
layers or an obstacle, or that the script mends.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphdh.ir import ops
from graphdh.ir.body.evaluation import GIVEN, INHERITED
from graphdh.ir.buffer import Buffer
from graphdh.ir.observations import NonFinite
from graphdh.recording.non_finite.explanation import explained
from graphdh.recording.non_finite.kernel_view import KernelView, Outcome, domain_mask


class _Lineage(NamedTuple):
    origin: NonFinite
    rank: int
    """Earlier origins have lower ranks."""
    passed: Mapping[Hashable, ops.Launch]


class Lineages:
    def __init__(self) -> None:
        self._by_label: dict[int, _Lineage] = {}
        self.spoilt = Counter[tuple[Buffer, Hashable]]()
        """How often a call has stored values with a lineage in a buffer's domain."""

    def follow(
        self, view: KernelView, earlier_calls: int, outcomes: Mapping[Buffer, Outcome]
    ) -> NonFinite | None:
        """Extend the lineages over a call, and relabel what it stored. Gives the origin of the
        first value that the call shows to be carried, if there is one."""
        launch = view.launch
        # A call stays the same when a swap gives it other buffers, but not when the script does.
        operands = (
            a.effect.buffer if a.pinned else a.effect.buffer.handling for a in launch.arguments
        )
        call = line_of(launch), *operands
        carried = [
            lineage
            for buffer, outcome in outcomes.items()
            for lineage in self._extend(view, earlier_calls, call, buffer, outcome)
        ]
        if not carried:
            return None
        origin, _, passed = min(carried, key=lambda lineage: lineage.rank)
        path = [*passed.values(), launch][1:]
        return replace(origin, path=tuple((each.kernel.name, each.site) for each in path))

    def _extend(
        self, view: KernelView, earlier_calls: int, call: Hashable, buffer: Buffer, outcome: Outcome
    ) -> Iterator[_Lineage]:
        launch, (values, labels, sources, visits) = view.launch, outcome
        domain = domain_mask(buffer, launch)
        traced = (sources != 0) & (sources != GIVEN)
        self.spoilt[buffer, call] += bool((traced & domain).any())
        for source in map(int, np.unique(sources[traced])[::-1]):
            cells = sources == source
            in_domain = cells & domain
            if source < INHERITED:
                named = in_domain if in_domain.any() else cells
                first = tuple(map(int, np.argwhere(named)[0]))
                where = launch.site, launch.kernel.name, earlier_calls, buffer, first
                origin = NonFinite(*where, int(named.sum()), str(values[first]))
                if visit := int(visits[first]):
                    origin = explained(origin, view, visit - 1, source)
                lineage = _Lineage(origin, len(self._by_label), {})
            else:
                lineage = self._by_label[source]
            if call in lineage.passed and in_domain.any():
                yield lineage
            labels[cells] = self._label(lineage._replace(passed={**lineage.passed, call: launch}))

    def _label(self, lineage: _Lineage) -> int:
        """Where two meet, the higher label wins: the longer lineage, and then the older."""
        label = (len(lineage.passed) << 40) - len(self._by_label)
        self._by_label[label] = lineage
        return label


def line_of(op: ops.Op) -> tuple[str, int, str]:
    """Its file and line, and the kernel that it calls."""
    name = op.kernel.name if isinstance(op, ops.Launch) else ""
    return (op.site.file, op.site.line, name) if op.site else ("", 0, name)
