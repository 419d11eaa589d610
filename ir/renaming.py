"""What a run of swaps comes to."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

from graphdh.ir.buffer import Name
from graphdh.ir.ops import Allocate, Bind, Loop, Node, Op, Swap

Renaming: TypeAlias = dict[Name, Name]
"""For each name that denotes another buffer, the name which that buffer bore before."""


def renamed(op: Op) -> tuple[Name, ...]:
    """The names to which the op gives another buffer."""
    if isinstance(op, Swap):
        return op.first, op.second
    return (op.name,) if isinstance(op, Allocate | Bind) else ()


def renaming(body: Iterable[Node]) -> Renaming:
    total: Renaming = {}
    for node in body:
        if isinstance(node, Swap):
            extend(total, {node.first: node.second, node.second: node.first})
        elif isinstance(node, Loop):
            extend(total, renaming(node.body), node.count)
    return total


def extend(total: Renaming, change: Renaming, times: int = 1) -> None:
    """Add `change` to `total` so many times, at a cost that does not depend on `total`."""
    while change and times:  # by repeated squaring, since a loop may run 10**9 times
        if times % 2:
            _append(total, change)
        if times := times // 2:
            change = dict(change)
            _append(change, change)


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


def _append(total: Renaming, change: Renaming) -> None:
    for name, source in [(name, total.get(source, source)) for name, source in change.items()]:
        if name == source:
            total.pop(name, None)
        else:
            total[name] = source
