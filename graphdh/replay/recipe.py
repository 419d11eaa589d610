"""The optimised form of a fragment, and how stock kernels run it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from graphdh.ir.ops import Launch, Loop, Node, Op
from graphdh.ir.passes.dead_kernels import DeadKernels
from graphdh.ir.passes.pipeline import REPLAY_PASSES, optimize
from graphdh.ir.totals import counts
from graphdh.replay.fragments import ENDLESS, CallSite, Fragment
from graphdh.replay.interpreter import Action, Resources, prepare

# The n-th execution at a call site takes that site's n-th scalars, so none may be dropped.
PASSES = tuple(name for name in REPLAY_PASSES if name != DeadKernels.name)

_SETTLED = 3
"""Iterations after which the analyses' facts about an endless loop hold for this one too."""


def is_long(count: int) -> bool:
    """Whether this is what is left of a template's stand-in count."""
    return count >= ENDLESS >> 10


class Recipe:
    """Serves all fragments of one form. Its scalars are the numbers of their call sites."""

    def __init__(self, fragment: Fragment) -> None:
        self.body = optimize(fragment.template(), PASSES).program.body
        found = (node for node in self.body if isinstance(node, Loop) and is_long(node.count))
        self._long = next(found, None) if fragment.long is not None else None
        self._once = counts(node for node in self.body if node is not self._long)
        self._each_round = counts(self._long.body if self._long else ())

    def rounds(self, fragment: Fragment) -> int | None:
        """The count of the long loop for this fragment; None if the recipe does not fit it."""
        if self._long is None:
            return 0
        unrolled = round(fragment.stand_in / self._long.count)
        fewer, rest = divmod(fragment.stand_in - fragment.count, unrolled)
        rounds = self._long.count - fewer
        return rounds if rounds >= _SETTLED and not rest else None

    def add_counts(self, rounds: int, total: Counter[str]) -> int:
        """Returns the kernel calls among them."""
        for key, count in self._once.items():
            total[key] += count + rounds * self._each_round[key]
        return self._once["kernel_calls"] + rounds * self._each_round["kernel_calls"]

    def run_on_stock(self, rounds: int, sites: list[CallSite], resources: Resources) -> None:
        streams = [_stream(site) for site in sites]
        prepared: dict[Op, Action] = {}

        def action(node: Node) -> Action:
            if isinstance(node, Loop):
                count = rounds if node is self._long else node.count
                return partial(_loop, count, [action(each) for each in node.body if _acts(each)])
            if node not in prepared:
                prepared[node] = _action(node, streams, resources)
            return prepared[node]

        _loop(1, [action(node) for node in self.body if _acts(node)])


def site_number(op: Op) -> int:
    """-1 for an op without scalars."""
    return next((number for _, number in op.scalars if isinstance(number, int)), -1)


def _acts(node: Node) -> bool:
    return isinstance(node, Loop | Launch) or bool(node.effects)


def _loop(count: int, actions: list[Action]) -> None:
    for _ in range(count):
        for action in actions:
            action()


def _action(op: Op, streams: list[Iterator[dict[str, Any]]], resources: Resources) -> Action:
    if not op.scalars:
        return prepare(op, resources)
    stream = streams[site_number(op)]
    if isinstance(op, Launch):
        call: Any = prepare(replace(op, scalars=()), resources)
        return lambda: call(**next(stream))
    return lambda: prepare(replace(op, scalars=tuple(next(stream).items())), resources)()


def _stream(site: CallSite) -> Iterator[dict[str, Any]]:
    values = dict(site.values())
    if not any(isinstance(value, np.ndarray) for value in values.values()):
        return repeat(values)
    columns = (v.tolist() if isinstance(v, np.ndarray) else repeat(v) for v in values.values())
    return (dict(zip(values, row, strict=True)) for row in zip(*columns, strict=False))
