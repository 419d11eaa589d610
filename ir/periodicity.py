"""Which arrays are periodic, in a program whose kernels make the periodic copies.

A `PatchData` declares no periodicity. An array shows it by being wrapped: along each axis on which
a kernel ever copies its cells by the domain's length, it is periodic from its allocation on. So is
every array that trades names with it. Other arrays of the container are not, since their ghost
cells may be walls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache

from graphdh.ir.buffer import Buffer, Operand, Origin
from graphdh.ir.ops import Allocate, Bind, Exchange, Loop, Node, Swap
from graphdh.ir.program import tally, walk


def with_periodicity(
    body: tuple[Node, ...],
    known: Iterable[tuple[Operand, int]] = (),
    alike: Iterable[tuple[Buffer, Buffer]] = (),
) -> tuple[Node, ...]:
    """The body with `periodic` set on each buffer that kernels wrap, or that is `known` to be
    wrapped along an axis. Of two that are `alike`, each is periodic where the other is."""
    wrapped = _wrapped_axes(body, list(known), alike)

    def declared(buffer: Buffer) -> Buffer:
        axes = wrapped.get(buffer, set()) | {a for a, wraps in enumerate(buffer.periodic) if wraps}
        periodic = tuple(axis in axes for axis in range(len(buffer.shape)))
        if buffer not in wrapped:
            return buffer
        if buffer.block:
            block = replace(buffer.block, periodicity=periodic)
            return replace(buffer, periodic=block.wraps_within, block=block)
        return replace(buffer, periodic=periodic)

    return with_buffers(body, declared) if wrapped else body


def with_rims(body: tuple[Node, ...]) -> tuple[Node, ...]:
    """The body with ghost layers on its bare arrays, where it copies an end to the other end.

    Such a copy moves cells by the length of the inner part. All bare arrays of that shape get the
    same layers, so that they can be tiled together.
    """
    layers: dict[tuple[int, ...], int] = {}
    for op, _ in walk(body):
        if (
            isinstance(op, Exchange)
            and isinstance(target := op.target, Buffer)
            and _is_bare(target)
        ):
            for step, extent in zip(op.copies[0].offset[1:], target.shape, strict=True):
                width, odd = divmod(extent - abs(step), 2)
                if not odd and 0 < 2 * width < min(abs(step), *target.shape):
                    layers.setdefault(target.shape, width)

    def described(buffer: Buffer) -> Buffer:
        width = _is_bare(buffer) and layers.get(buffer.shape)
        return replace(buffer, ghost_layers=width) if width else buffer

    return with_buffers(body, described) if layers else body


def _is_bare(buffer: Buffer) -> bool:
    is_declared = buffer.ghost_layers or buffer.uneven_layers or buffer.periodic or buffer.patch
    return buffer.origin is Origin.FOREIGN and not is_declared


def with_buffers(body: tuple[Node, ...], described: Callable[[Buffer], Buffer]) -> tuple[Node, ...]:
    """The body with each buffer described anew. That must leave its key as it is."""
    known = cache(described)

    def rewritten(nodes: tuple[Node, ...]) -> Iterator[Node]:
        for node in nodes:
            if isinstance(node, Loop):
                yield replace(node, body=tuple(rewritten(node.body)))
            elif isinstance(node, Allocate | Bind) and node.buffer:
                yield replace(node, buffer=known(node.buffer))
            elif any(isinstance(effect.operand, Buffer) for effect in node.effects):
                yield node.rebound(lambda it: known(it) if isinstance(it, Buffer) else it)
            else:
                yield node

    return tuple(rewritten(body))


def _wrapped_axes(
    body: tuple[Node, ...],
    pending: list[tuple[Operand, int]],
    alike: Iterable[tuple[Buffer, Buffer]],
) -> dict[Operand, set[int]]:
    linked: dict[Operand, set[Operand]] = {}
    for buffers in alike:
        for buffer in buffers:
            linked.setdefault(buffer, set()).update(buffers)
    for op, _ in tally(body):
        pair: tuple[Operand, ...] = ()
        if isinstance(op, Swap):
            pair = op.first, op.second
        elif isinstance(op, Allocate | Bind) and op.buffer:
            pair = op.name, op.buffer
        elif isinstance(op, Exchange) and op.wraps is not None:
            pending += ((op.target, axis) for axis in op.wraps)
        elif isinstance(op, Exchange) and op.kernel:
            steps = (step for copy in op.copies for step in enumerate(copy.offset[1:]))
            pending += {(op.target, axis) for axis, step in steps if step}
        for operand in pair:
            linked.setdefault(operand, set()).update(pair)
    wrapped: dict[Operand, set[int]] = {}
    while pending:
        operand, axis = pending.pop()
        if axis not in wrapped.setdefault(operand, set()):
            wrapped[operand].add(axis)
            pending += ((other, axis) for other in linked.get(operand, ()))
    return wrapped
