"""Gives ghost layers and periodicity to arrays that declare none, from what the program does.

Nothing says which cells of a bare array are its domain, or that it is periodic. But a stencil's
sweep leaves a margin, and a script that copies cells into that margin from the other end of the
domain means it to be periodic:

    step(src=a, dst=b)          visits a[1:-1]          one ghost layer
    wrap(u=a)                   a[0] = a[n]             periodic; the call is an exchange
    a[0] = a[-2]                seen in the values      periodic; see `View.wraps`

The checks then treat such an array like any other. The passes never see this guess.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

from graphdh.ir import ops
from graphdh.ir.analysis import sweep
from graphdh.ir.analysis.halo import halo_of
from graphdh.ir.analysis.updates import updates
from graphdh.ir.buffer import Buffer, Copy, Margins, Origin
from graphdh.ir.periodicity import with_buffers, with_periodicity
from graphdh.ir.program import Program, walk
from graphdh.ir.region import EMPTY, Region

_Shape: TypeAlias = tuple[int, tuple[int, ...]]
"""A container's number, and the shape of some of its arrays."""


def with_own_ghost_layers(program: Program) -> Program:
    """The program must be resolved."""
    margins = _margins(program.body)

    def framed(buffer: Buffer) -> Buffer:
        found = margins.get((buffer.handling, buffer.shape)) if _has_none(buffer) else None
        return replace(buffer, uneven_layers=found) if found and any(map(any, found)) else buffer

    body = with_buffers(program.body, framed) if margins else program.body
    body = tuple(_with_exchanges(body))
    views = (op for op, _ in walk(body) if isinstance(op, ops.View))
    known = {(view.target, axis) for view in views for axis in view.wraps}
    body = with_periodicity(body, known, _taking_turns(body))
    if wrapped := _wrapped_by_numpy(body):
        body = tuple(_with_evidence_alone(body, dict.fromkeys(wrapped, False)))
    return replace(program, body=body)


def _has_none(buffer: Buffer) -> bool:
    declared = any(map(any, buffer.margins)) or any(buffer.periodic) or buffer.block
    return not declared and buffer.origin is not Origin.INDEX_LIST


def _margins(body: tuple[ops.Node, ...]) -> dict[_Shape, Margins]:
    """For each container and shape, the cells that all its stencils' sweeps leave out."""
    found: dict[_Shape, Margins] = {}
    for launch in (op for op, _ in walk(body) if isinstance(op, ops.Launch)):
        for argument in launch.arguments:
            buffer = argument.effect.buffer
            if _has_none(buffer) and (left := sweep.margins_left(launch, argument)):
                key = buffer.handling, buffer.shape
                found[key] = sweep.narrowest(left, found.get(key, left))
    return found


def _with_exchanges(body: tuple[ops.Node, ...]) -> Iterator[ops.Node]:
    for node in body:
        if isinstance(node, ops.Loop):
            yield replace(node, body=tuple(_with_exchanges(node.body)))
        elif isinstance(node, ops.Launch) and (found := _periodic_copies(node)):
            for buffer, copies in found.items():
                exchange = ops.Exchange(buffer, copies, buffer.itemsize, node.kernel.name)
                yield replace(exchange, site=node.site, number=node.number)
        else:
            yield node


def _periodic_copies(launch: ops.Launch) -> dict[Buffer, tuple[Copy, ...]]:
    """If it sets nothing but ghost cells, each from the cell that a periodic domain has there."""
    written = {e.buffer: e.may_write for e in launch.effects if e.may_write}
    if launch.applies or any(b.block or cells & b.inner for b, cells in written.items()):
        return {}
    copies: dict[Buffer, list[Copy]] = {buffer: [] for buffer in written}
    for update in updates(launch):
        reads, writes = (
            [
                (e.buffer, point)
                for e, each in zip(launch.effects, side, strict=True)
                for point in each
            ]
            for side in (update.reads, update.writes)
        )
        if len(reads) != 1 or len(writes) != 1:
            return {}
        (buffer, source), (target, to) = reads[0], writes[0]
        steps = zip(source[1], to[1], buffer.inner_ranges, strict=True)
        by_period = all(abs(here - there) in (0, len(axis)) for here, there, axis in steps)
        if buffer != target or source[0] != to[0] or source == to or not by_period:
            return {}
        ends = [sweep.reached((point,), update.cells) for point in (source, to)]
        copies[buffer].append(Copy(ends[0], ends[1]))
    if any(Region.union(c.destination for c in copies[b]) is not written[b] for b in written):
        return {}
    return {buffer: tuple(each) for buffer, each in copies.items()}


def _wrapped_by_numpy(body: Iterable[ops.Node]) -> set[_Shape]:
    return {_shape(op) for op, _ in walk(body) if isinstance(op, ops.View) and op.mirrored_along}


def _shape(view: ops.View) -> _Shape:
    buffer = view.effects[0].buffer
    return buffer.handling, buffer.shape


def _with_evidence_alone(body: Iterable[ops.Node], seen: dict[_Shape, bool]) -> Iterator[ops.Node]:
    """Until the script is `seen` to wrap an array, its copies may have changed nothing, and count
    as made. From then on the views that compare say all, and a bare array's others nothing."""
    for node in body:
        seen |= dict.fromkeys(_wrapped_by_numpy([node]), True)
        if isinstance(node, ops.Loop):
            yield replace(node, body=tuple(_with_evidence_alone(node.body, seen)))
        elif isinstance(node, ops.View) and node.mirrored_along == () and _shape(node) in seen:
            buffer = node.effects[0].buffer
            ghosts = EMPTY if seen[_shape(node)] else halo_of(buffer.mirrors).ghosts
            changed = node.changed or EMPTY
            yield (
                replace(node, changed=changed, mirrored=node.mirrored | ghosts)
                if buffer.mirrors
                else node
            )
        else:
            yield node


def _taking_turns(body: tuple[ops.Node, ...]) -> Iterator[tuple[Buffer, Buffer]]:
    """Bare arrays that a kernel uses as each other's source and destination: they have no names
    for a swap to link."""
    steps: dict[str, set[tuple[str, Buffer, Buffer]]] = {}
    for op, _ in walk(body):
        if isinstance(op, ops.Launch):
            bare = [a for a in op.arguments if a.effect.buffer.origin is Origin.FOREIGN]
            steps.setdefault(op.kernel.name, set()).update(
                (read.field, read.effect.buffer, written.effect.buffer)
                for read in bare
                for written in bare
                if read.effect.may_read and written.effect.may_write
            )
    for each in steps.values():
        sources, targets = {(field, read) for field, read, _ in each}, {to for *_, to in each}
        for field, read, written in each:
            if read in targets and (field, written) in sources and read.shape == written.shape:
                yield read, written
