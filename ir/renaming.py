"""What a run of swaps comes to."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

from graphdh.ir.buffer import Name
from graphdh.ir.ops import Loop, Node, Swap

Renaming: TypeAlias = dict[Name, Name]
"""For each name that denotes another buffer, the name which that buffer bore before."""


def renaming(body: Iterable[Node]) -> Renaming:
    total: Renaming = {}
    for node in body:
        if isinstance(node, Swap):
            total = then(total, {node.first: node.second, node.second: node.first})
        elif isinstance(node, Loop):
            total = then(total, renaming(node.body), node.count)
    return total


def then(first: Renaming, second: Renaming, times: int = 1) -> Renaming:
    """`first`, and after it `second` so many times."""
    while second and times:
        first = _composed(first, second) if times % 2 else first
        second, times = _composed(second, second) if times > 1 else {}, times // 2
    return first


def inverse(change: Renaming) -> Renaming:
    return {before: after for after, before in change.items()}


def swap_period(loop: Loop) -> int:
    """After how many iterations each name denotes again the buffer that it did."""
    change, period = renaming(loop.body), 1
    for start in change:
        name, length = change[start], 1
        while name != start:
            name, length = change[name], length + 1
        period = math.lcm(period, length)
    return period


def _composed(first: Renaming, second: Renaming) -> Renaming:
    both = first | {name: first.get(source, source) for name, source in second.items()}
    return {name: source for name, source in both.items() if name != source}
