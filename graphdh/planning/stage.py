"""One op, and whether its cells may be visited in any order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import TypeAlias

from graphdh.ir.body.statements import Reduce, Reduction
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.dependences.cells import are_independent
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.errors import GraphdhError
from graphdh.ir.kernel import Role, Source, is_fast_math
from graphdh.ir.ops import Exchange, Fill, Launch, Op, Transfer
from graphdh.ir.printer import format_op
from graphdh.planning.grid import Grid, grid_of
from graphdh.planning.links import Link, links_of

Work: TypeAlias = Launch | Exchange | Transfer | Fill

MAX_AXES = 3
_MOST_COMPONENTS = 1 << 16
_LONGEST_LISTED_AXIS = 1 << 24


class NotNative(GraphdhError):
    """An op that no native loop can hold. The message says why, and what would help."""

    def __init__(self, reason: str, op: Op) -> None:
        super().__init__(reason)
        self.site = op.site


@dataclass(frozen=True, eq=False)
class Stage(AccessPattern):
    op: Work
    """Resolved. The values of its scalars mean nothing here."""
    unread: frozenset[Buffer] = frozenset()
    """What it writes into these is overwritten before anything reads it."""
    whole: bool = False
    """Whether it is to run uncut and in order, although it could be cut."""

    @cached_property
    def grid(self) -> Grid | None:
        """Where it may be cut; None if it must run whole and in order."""
        op = self.op
        if self.whole:
            return None
        if isinstance(op, Launch):
            return self._launch_grid(op)
        grid = grid_of(op.effects[-1].buffer)
        if isinstance(op, Exchange):
            in_place = all(
                copy.offset[1 + ring.axis] % ring.period == 0
                for copy in op.copies
                for ring in grid.rings
                if copy.source
            )
            if not (in_place and are_independent(self)):
                return None
        return grid if grid.rings else None

    @cached_property
    def links(self) -> tuple[Link, ...]:
        """The copies that stand in for a boundary kernel, if it only makes those."""
        return links_of(self, self.grid.rings[0].extent) if self.grid else ()

    @cached_property
    def source(self) -> Source | None:
        """The code of a kernel call. Whatever is not cut keeps pystencils' own, and its threads."""
        if not isinstance(self.op, Launch) or self.links:
            return None
        kernel = self.op.kernel
        return kernel.source if kernel.side is Side.HOST and not self.grid else kernel.host_source

    @cached_property
    def work(self) -> int:
        """About how many cells a kernel visits. Copies count for little."""
        if isinstance(self.op, Launch):
            sizes = (e.buffer.cells.size // max(e.buffer.components, 1) for e in self.op.effects)
            return 1 + (max(sizes, default=0) if self.op.kernel.opaque else self.op.visits)
        return 1 + self.op.effects[-1].may_write.size // 16

    def _launch_grid(self, op: Launch) -> Grid | None:
        source = op.kernel.host_source
        if not (self.is_known and source and source.partial):
            return None
        if not all(_may_regroup(op, each) for each in op.kernel.reductions):
            return None
        others = (buffer for buffer in (*self.written, *self.buffers) if buffer not in self.totals)
        fields = [buffer for buffer in others if not self.by_entry(buffer)]
        if not (fields and fields[0].shape):
            return None
        grid = grid_of(fields[0])
        # `space` counts the ghost layers of the field that has most, and this may be another.
        room = zip_longest(fields[0].shape, op.origin, fillvalue=0)
        extents = dict(enumerate(map(sum, room))) | {ring.axis: ring.extent for ring in grid.rings}
        if not self._visits_within(op, tuple(extents.values())):
            return None
        return grid if are_independent(self) else None

    def _visits_within(self, op: Launch, shape: tuple[int, ...]) -> bool:
        if self.index_list is None:
            return len(op.space or ()) == len(shape) and all(
                not axis or (axis[0] >= 0 and axis[-1] < extent)
                for axis, extent in zip(op.space or (), shape, strict=True)
            )
        cells = self.entries
        if cells is None or cells.shape[1] != len(shape) or len(cells) >= 2**31:
            return False
        return max(shape) <= _LONGEST_LISTED_AXIS and bool(((cells >= 0) & (cells < shape)).all())


def _may_regroup(op: Launch, reduce: Reduce) -> bool:
    """Whether the cells may enter the reduction in another order than a serial loop's."""
    if reduce.operation in (Reduction.MIN, Reduction.MAX) or not reduce.value.type.is_float:
        return True
    stock = op.kernel.source if op.kernel.side is Side.HOST else None
    return not stock or stock.threaded or is_fast_math(stock.compiler)


def require_native(stage: Stage) -> None:
    op = stage.op
    if any(len(b.strides) != len(b.shape + b.value_shape) for b in stage.buffers):
        raise NotNative(f"the layout of the arrays in '{format_op(op)}' is unknown", op)
    if wide := next((b for b in stage.buffers if b.components > _MOST_COMPONENTS), None):
        raise NotNative(f"array {wide.array!r} has too many values per cell; split it", op)
    if isinstance(op, Launch):
        _require_callable(stage, op)
    else:
        require_native_moves(op)


def require_native_moves(op: Exchange | Transfer | Fill) -> None:
    buffer = op.effects[-1].buffer
    if len(buffer.shape) > MAX_AXES or (isinstance(op, Fill) and buffer.itemsize > 8):
        raise NotNative(
            f"array {buffer.array!r} has over {MAX_AXES} spatial axes, or values of over 8 bytes; "
            "keep its fills and copies out of the loop",
            op,
        )
    if op.has_peers:
        raise NotNative(f"the exchange of {buffer.array!r} sends messages; run on one rank", op)
    if isinstance(op, Exchange) and any(copy.source & copy.destination for copy in op.copies):
        raise NotNative(
            f"array {buffer.array!r} is thinner than its ghost layers; use fewer of them", op
        )


def _require_callable(stage: Stage, op: Launch) -> None:
    source, name = op.kernel.host_source if stage.links else stage.source, op.kernel.name
    if source is None or op.kernel.host_source is None:
        raise NotNative(
            f"kernel {name!r} has no code that a loop on the host can call; "
            "create it for the CPU, from the fields of a data handling",
            op,
        )
    if op.kernel.side is Side.HOST and not source.compiler:
        raise NotNative(
            f"the compiler and flags that built kernel {name!r} are unknown; "
            "compile it with pystencils' own CpuJit, after the trace has begun",
            op,
        )
    given = {argument.field for argument in op.arguments} | {name for name, _ in op.scalars}
    bounds = (Role.START, Role.STOP, Role.STEP)
    if missing := {p.argument for p in source.parameters if p.role not in bounds} - given:
        raise NotNative(f"kernel {name!r} is called without {min(missing)!r}; pass it", op)
    dimensions = 1 + max((p.axis for p in source.parameters if p.role in bounds), default=-1)
    if source.partial and not stage.index_list and len(op.space or ()) != dimensions:
        raise NotNative(
            f"which cells kernel {name!r} visits is unknown; "
            "pass it whole arrays, and leave its launch grid to pystencils",
            op,
        )
