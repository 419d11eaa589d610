"""The rules that every program obeys, whether it was recorded, loaded or made by a pass."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.column import Column
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.kernel import Kernel, Role
from graphdh.ir.printer import format_op, format_operand, format_site
from graphdh.ir.program import Program, walk
from graphdh.ir.region import Region
from graphdh.ir.resolve import resolve
from graphdh.ir.symbols import TripCount

MAX_NESTING = 32
MAX_REVISITS = 10**6
"""Analyses go through each loop about three times, so their work grows fast with the nesting."""
MAX_EXECUTIONS = 2**62
MAX_BUFFER_BYTES = 2**50
MAX_AXES = 8
MAX_STRIDED_CELLS = 2**22
"""Along one axis of a sweep with a step, since its region has a band for each."""


def verify(program: Program) -> None:
    """Raise `InvalidProgram`, naming the op and the rule, if the program breaks one."""
    _verify_loops(program.body, 0, 1)
    if _revisits(program.body, 1) > MAX_REVISITS:
        raise InvalidProgram(
            f"three iterations of each nested loop come to over the limit of {MAX_REVISITS:,} ops"
        )
    for buffer in program.buffers:
        if fault := _buffer_fault(buffer):
            raise InvalidProgram(f"buffer {format_operand(buffer)} {fault}")
    used: set[Buffer] = set()
    for op, times in walk(resolve(program).body):
        if isinstance(op, ops.Allocate):
            if op.buffer in used or times > 1:
                raise _invalid(op, "allocates a buffer that is in use already")
            used.add(op.buffer)
        used.update(effect.buffer for effect in op.effects)
        if fault := _effects_fault(op) or _op_fault(op):
            raise _invalid(op, fault)
    for other in program.ranks:
        verify(other)
    if program.earlier:
        verify(Program(program.earlier))


def _invalid(op: ops.Op, fault: str) -> InvalidProgram:
    where = f" at {format_site(op.site)}" if op.site else ""
    return InvalidProgram(f"'{format_op(op)}'{where} {fault}")


def _verify_loops(body: Iterable[ops.Node], depth: int, times: int) -> None:
    for node in body:
        if isinstance(node, ops.Loop):
            for count in (node.count, node.steps):
                if count is not None and count < 1:
                    raise InvalidProgram(f"a loop has the count {count}; counts start at 1")
            if not node.body:
                raise InvalidProgram("a loop has no body")
            if depth >= MAX_NESTING:
                raise InvalidProgram(f"loops nest deeper than the limit of {MAX_NESTING}")
            executions = times if isinstance(node.count, TripCount) else times * node.count
            if executions > MAX_EXECUTIONS:
                raise InvalidProgram("a loop runs more often than the limit of 2**62 times")
            _verify_loops(node.body, depth + 1, executions)
        elif not isinstance(node, ops.BaseOp):
            raise InvalidProgram(f"{node!r} is neither an op nor a loop")
        else:
            for name, value in node.scalars:
                if isinstance(value, Column) and not _fits(value, depth):
                    raise InvalidProgram(f"the column of {name!r} does not fit its {depth} loops")


def _revisits(body: Iterable[ops.Node], times: int) -> int:
    return sum(
        _revisits(n.body, times * min(n.count, 3)) if isinstance(n, ops.Loop) else times - 1
        for n in body
    )


def _fits(column: Column, depth: int) -> bool:
    whole = len(column.data) > 0 and len(column.data) % 8 == 0
    return whole and len(column.strides) == depth > 0 and min(column.start, *column.strides) >= 0


def _buffer_fault(buffer: Buffer) -> str | None:
    axes = buffer.shape + buffer.value_shape
    if min(buffer.handling, buffer.generation, buffer.ghost_layers, buffer.itemsize - 1, *axes) < 0:
        return "has a negative size or number"
    if len(axes) > MAX_AXES or math.prod(n or 1 for n in axes) * buffer.itemsize > MAX_BUFFER_BYTES:
        return f"is past the limit of {MAX_AXES} axes and 2**50 bytes"
    if len(buffer.strides) not in (0, len(axes)) or len(buffer.periodic) not in (
        0,
        len(buffer.shape),
    ):
        return "has strides or a periodicity that do not match its shape"
    if buffer.block and not buffer.block.fits(buffer.shape, buffer.ghost_layers):
        return "does not match its block of the domain"
    if any(n < 2 * buffer.ghost_layers for n in buffer.shape):
        return "is thinner than its ghost layers"
    if buffer.origin is Origin.INDEX_LIST and len(buffer.contents) not in (0, buffer.nbytes):
        return "has contents of the wrong length"
    if buffer.contents and not all(_is_member(d, at, buffer) for _, d, at in buffer.members):
        return "has a member that is no plain value within its entries"
    return None


def _is_member(dtype: str, offset: int, buffer: Buffer) -> bool:
    try:
        kind = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):  # such as a nested struct, which nothing reads
        return True
    return not kind.hasobject and 0 <= offset <= buffer.itemsize - kind.itemsize


def _effects_fault(op: ops.Op) -> str | None:
    for effect in op.effects:
        cells = effect.buffer.cells
        pairs = ((effect.must_read, effect.may_read), (effect.must_write, effect.may_write))
        for must, may in pairs:
            if not (_within(must, cells) and _within(may, cells)):
                return f"reaches outside {format_operand(effect.buffer)}"
            if not must <= may:
                return "must touch cells that it may not"
    return None


def _within(region: Region, cells: Region) -> bool:
    return not region or (region.dimensions == cells.dimensions and region <= cells)


def _op_fault(op: ops.Op) -> str | None:
    if op.seconds is not None and not 0 <= op.seconds < 1e9:
        return "has an impossible time"
    match op:
        case ops.Allocate(name, buffer) | ops.Bind(name, buffer) if buffer:
            if name.side != buffer.side:
                return "gives a name a buffer of the other side"
        case ops.Swap(first, second) if (first.side, first.handling) != (
            second.side,
            second.handling,
        ):
            return "swaps across sides or handlings"
        case ops.Transfer(source, target) if source.side == target.side:
            return "stays on one side"
        case ops.Fill() if [name for name, _ in op.scalars] != ["value"]:
            return "needs the one scalar 'value'"
        case ops.Exchange(_, copies):
            for copy in copies:
                if copy.peer is None and not _congruent(copy.source, copy.destination):
                    return "copies between regions of different shapes"
        case ops.View() if not (_within(op.mirrored, op.cells) and _within(op.matched, op.cells)):
            return "has mirrored or matched cells outside its buffer"
        case ops.View() if not _within(op.unequal, op.cells):
            return "has unequal ghost cells outside its buffer"
        case ops.Launch():
            return _launch_fault(op)
    return None


def _launch_fault(op: ops.Launch) -> str | None:
    space = op.space or ()
    if op.visits < 0 or any(axis.step < 1 for axis in space):
        return "visits a negative number of cells"
    if len(space) > MAX_AXES or any(a.step > 1 and len(a) > MAX_STRIDED_CELLS for a in space):
        return f"sweeps past the limit of {MAX_AXES} axes, or of 2**22 cells on one with a step"
    for each in filter(None, (*op.boundaries, op.applies)):
        if each.cells and any(len(step) != each.cells.dimensions for step in each.directions):
            return "has boundaries whose directions do not fit their cells"
    for window in (argument.window for argument in op.arguments if argument.window):
        if len(window.shape) != len(window.strides) or min(window.shape, default=0) < 0:
            return "is given a view whose shape is negative or does not match its strides"
    for argument in (argument for argument in op.arguments if argument.stripped):
        if min(map(min, argument.stripped)) < 0 or len(space) not in (0, len(argument.stripped)):
            return (
                "strips a negative number of cells off an array, or along other axes than its own"
            )
    arrays, scalars = _taken(op.kernel)
    if any(a.field in scalars for a in op.arguments) or any(n in arrays for n, _ in op.scalars):
        return "passes an array for a scalar, or a scalar for an array"
    return None


@lru_cache(maxsize=256)
def _taken(kernel: Kernel) -> tuple[set[str], set[str]]:
    """The keywords that the kernel's code takes as arrays, and those that it takes as scalars."""
    every = [p for code in (kernel.source, kernel.host_source) if code for p in code.parameters]
    arrays = {p.argument for p in every if p.role is not Role.SCALAR}
    return arrays, {p.argument for p in every if p.role is Role.SCALAR}


@lru_cache(maxsize=4096)
def _congruent(source: Region, destination: Region) -> bool:
    if source.dimensions != destination.dimensions:
        return False
    pairs = zip(source.bounds(), destination.bounds(), strict=True)
    return source.shifted([to.start - start.start for start, to in pairs]) is destination
