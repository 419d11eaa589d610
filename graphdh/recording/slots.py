"""The scalars of a queue that has run before, read straight from its calls' streams.

They come in the order in which `lowering` puts the ops, which is that of the slots of their plan.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from graphdh.arrays import HostArray
from graphdh.ir.column import Scalar
from graphdh.ir.rolling import Repeat
from graphdh.recording.call import Call, Items, Scalars
from graphdh.recording.lowering import executions


class Values(NamedTuple):
    """Those of one slot in one run."""

    by_name: list[tuple[str, Scalar | HostArray]]
    varies: bool

    def values(self) -> list[tuple[str, Scalar | HostArray]]:
        return self.by_name


class _Slot(NamedTuple):
    call: Call
    first: int
    last: int
    offsets: HostArray
    """Of its executions, from `first`. All three count from the call's first in the queue."""

    def read(self, start: int) -> Values:
        by_name: list[tuple[str, Scalar | HostArray]] = list(self.call.op.scalars)
        first, varies = start + self.first, False
        for name, stream in self.call.streams.items():
            if self.first == self.last or first >= len(stream.values) - 1:
                by_name.append((name, stream[first]))
            else:
                window = np.array(stream.values[first : start + self.last + 1])
                by_name.append((name, window.take(self.offsets, mode="clip")))
                varies = True
        by_name.sort()
        return Values(by_name, varies)


class Slots:
    def __init__(self, items: Items) -> None:
        self._slots = list(_slots(items, Counter(), ()))
        self._calls = list(dict.fromkeys(slot.call for slot in self._slots))
        self._last: list[Values] = []
        self._constant: list[Scalars] | None = None
        """Each call's `scalars` at the last reading, if those held for all of that run."""

    def read(self, behind: Mapping[Call, int]) -> list[Values]:
        """The same list as last time if no scalar was assigned since.

        Each call's first execution in the queue is so many `behind` its count.
        """
        if self._constant is not None:
            for call, scalars in zip(self._calls, self._constant, strict=True):
                if call.scalars is not scalars:
                    break
            else:
                return self._last
        self._last = [slot.read(slot.call.count - behind[slot.call]) for slot in self._slots]
        constant = all(call.is_constant_from(call.count - behind[call]) for call in self._calls)
        self._constant = [call.scalars for call in self._calls] if constant else None
        return self._last


def _slots(
    items: Items, done: Counter[Call], loops: tuple[tuple[int, Counter[Call]], ...]
) -> Iterator[_Slot]:
    """`loops` has each loop around the items: its count, and the executions in one iteration."""
    for item in items:
        if isinstance(item, Repeat):
            each = executions(item.body)
            yield from _slots(item.body, done, (*loops, (item.count, each)))
            done.update({call: times * (item.count - 1) for call, times in each.items()})
        elif isinstance(item, Call):
            if (item.streams or item.op.scalars) and not item.stock.exchanges:
                offsets = np.zeros(1, int)
                for count, each in loops if item.streams else ():
                    offsets = np.add.outer(offsets, np.arange(count) * each[item]).ravel()
                yield _Slot(item, done[item], done[item] + int(offsets[-1]), offsets)
            done[item] += 1
