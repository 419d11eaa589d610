"""Cuts a long fragment into pieces that are planned apart.

    4,096 fills;  loop 300: step    ==>    64 fills | 64 fills | ... | loop 300: step

Planning compares each op with the others, and costs far more than running it once. So a long set-up
must neither be planned as a whole, nor count against the loop that follows it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from graphdh.ir.buffer import Side
from graphdh.ir.loops import from_iteration
from graphdh.ir.ops import Bind, Loop, Node
from graphdh.ir.program import Program, names_in, walk
from graphdh.ir.renaming import renaming

T = TypeVar("T")

PIECE = 64
"""The most calls in a piece, unless that is one loop."""


def is_sprawling(program: Program) -> bool:
    """Whether the fragment has too many ops besides those of its largest loop to plan it whole.

    So has one with work on a device and a loop on the host, since no back end takes both.
    """
    loops = (node for node in program.body if isinstance(node, Loop))
    if _uses_device(program.body) and not all(_uses_device([loop]) for loop in loops):
        return True
    return scattered([len(list(walk([n]))) for n in program.body if not isinstance(n, Bind)]) > 0


def scattered(sizes: Sequence[int]) -> int:
    """Of nodes with so many ops each: those outside the largest, or 0 if one plan holds all."""
    largest = max(sizes, default=0)
    others = sum(sizes) - largest
    # The part of an iteration before a loop and the part after it are no set-up.
    return others if others > max(PIECE, 2 * largest) else 0


def _uses_device(body: Iterable[Node]) -> bool:
    return any(e.operand.side is Side.DEVICE for op, _ in walk(body) for e in op.effects)


def pieces(program: Program) -> Iterator[Program]:
    """Fragments that do the same when run in turn. Each first binds the names that it uses."""
    buffers = {node.name: node.buffer for node in program.body if isinstance(node, Bind)}
    nodes = (node for node in program.body if not isinstance(node, Bind))
    for body in groups(nodes, lambda node: sum(times for _, times in walk([node]))):
        yield Program((*(Bind(name, buffers[name]) for name in names_in(body)), *body))
        buffers |= {name: buffers[source] for name, source in renaming(body).items()}


def part_of_loop(program: Program, first: int, count: int) -> Program:
    """So many iterations of a fragment's one loop, from `first` on."""
    *binds, loop = program.body
    assert isinstance(loop, Loop)
    buffers = {node.name: node.buffer for node in binds if isinstance(node, Bind)}
    swapped = renaming([replace(loop, count=first)])
    now = (Bind(name, buffers[swapped.get(name, name)]) for name in buffers)
    return Program((*now, from_iteration(loop, first, count)))


def groups(items: Iterable[T], calls_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Consecutive items of at most `PIECE` calls together, or one of more."""
    group: list[T] = []
    calls = 0
    for item in items:
        more = calls_of(item)
        if group and calls + more > PIECE:
            yield group
            group, calls = [], 0
        group.append(item)
        calls += more
    if group:
        yield group
