"""Peeling and unrolling that keep columns in step, which cutting a body by hand would not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from graphdh.ir.column import Column
from graphdh.ir.ops import Loop, Node, Op


def iteration(loop: Loop, index: int) -> tuple[Node, ...]:
    """One iteration, to stand where the loop stood."""
    return _reindexed(loop.body, 0, index, None)


def iterations(loop: Loop, first: int, count: int, unroll: int = 1) -> tuple[Node, ...]:
    """`count * unroll` iterations from `first` on: a loop of `count`, if that is more than one."""
    if count <= 1:
        return tuple(n for i in range(count * unroll) for n in iteration(loop, first + i))
    body = (n for i in range(unroll) for n in _reindexed(loop.body, 0, first + i, unroll))
    return (Loop(count, tuple(body), loop.steps and loop.steps * unroll),)


def from_iteration(loop: Loop, first: int, count: int) -> Loop:
    """`count` iterations from `first` on, as a loop however few they are."""
    return replace(loop, count=count, body=_reindexed(loop.body, 0, first, 1))


def unrolled(body: Iterable[Node]) -> Iterator[Op]:
    """Every execution of an op, in order, with plain scalars."""
    for node in body:
        if isinstance(node, Loop):
            for index in range(node.count):
                yield from unrolled(iteration(node, index))
        else:
            yield node


def as_executed(op: Op, indices: Sequence[int]) -> Op:
    """The op with the plain scalars of one iteration of the loops around it, outermost first."""
    if not any(isinstance(value, Column) for _, value in op.scalars):
        return op
    scalars = ((k, v.at(indices) if isinstance(v, Column) else v) for k, v in op.scalars)
    return replace(op, scalars=tuple(scalars))


def _reindexed(
    body: tuple[Node, ...], depth: int, first: int, step: int | None
) -> tuple[Node, ...]:
    def moved(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=_reindexed(node.body, depth + 1, first, step))
        if not any(isinstance(value, Column) for _, value in node.scalars):
            return node
        scalars = (
            (name, value.reindexed(depth, first, step) if isinstance(value, Column) else value)
            for name, value in node.scalars
        )
        return replace(node, scalars=tuple(scalars))

    return tuple(map(moved, body))
