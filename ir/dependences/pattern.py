"""From which cell an op touches which values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.body.statements import Reduction
from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Access, Role
from graphdh.ir.ops import Launch, Op
from graphdh.ir.region import Region

_COORDINATES = "xyz"


@dataclass(frozen=True, eq=False)
class AccessPattern:
    """A resolved op, seen as one *visit* for each cell of its box or entry of its index list.

    It goes by buffer and not by field, so two arguments that are one array count as one.
    """

    op: Op

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(effect.buffer for effect in self.op.effects))

    @cached_property
    def written(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.buffers if self.cells(buffer, write=True))

    @cached_property
    def totals(self) -> dict[Buffer, Reduction]:
        """The buffers that it only reduces into, which its visits may do in any order."""
        if not isinstance(self.op, Launch):
            return {}
        how = {each.result: each.operation for each in self.op.kernel.reductions}
        found = {a.effect.buffer: how[a.field] for a in self.op.arguments if a.field in how}
        passed = [argument.effect.buffer for argument in self.op.arguments]
        return {buffer: each for buffer, each in found.items() if passed.count(buffer) == 1}

    def cells(self, buffer: Buffer, write: bool) -> Region:
        """What all visits together may write, or may read."""
        effects = (effect for effect in self.op.effects if effect.buffer == buffer)
        return Region.union(e.may_write if write else e.may_read for e in effects)

    def accesses(self, buffer: Buffer) -> list[Access]:
        """How one visit touches a buffer that is no index list.

        An op that is no kernel call counts as touching only the visited cell. Of an exchange, that
        is true on a grid that identifies each ghost cell with the cell that it is copied from.
        """
        if isinstance(self.op, Launch):
            return [
                _shifted(access, self.op.shift(argument))
                for argument in self.op.arguments
                if argument.effect.buffer == buffer
                for access in argument.points or self.op.kernel.stencil
                if access.field == argument.field
            ]
        here = (0,) * len(buffer.shape)
        return [Access(buffer.array, None, here, write) for write in (False, True)]

    @property
    def is_known(self) -> bool:
        """Whether `accesses` are all that the op does, and count in the buffers' coordinates."""
        arguments = self.op.arguments if isinstance(self.op, Launch) else ()
        return not (self.op.unseen or any(each.window or each.outside for each in arguments))

    @cached_property
    def index_list(self) -> Buffer | None:
        """The buffer whose entries the kernel visits, if native code can choose among them."""
        if not (isinstance(self.op, Launch) and self.op.kernel.host_source):
            return None
        fields = [p.argument for p in self.op.kernel.host_source.parameters if p.role is Role.ORDER]
        return next((a.effect.buffer for a in self.op.arguments if a.field in fields), None)

    @cached_property
    def entries(self) -> NDArray[np.int64] | None:
        """The cell of each entry of the index list, a row each, if they are known."""
        buffer = self.index_list
        if buffer is None or len(buffer.shape) != 1 or len(buffer.contents) != buffer.nbytes:
            return None
        members = {name: (dtype, offset) for name, dtype, offset in buffer.members}
        columns: list[NDArray[np.generic]] = [
            np.ndarray(buffer.shape, members[name][0], buffer.contents, offset, (buffer.itemsize,))
            for name in _COORDINATES
            # NumPy accepts no offset into the bytes of an empty list.
            if name in members and (offset := members[name][1] * bool(buffer.nbytes)) >= 0
        ]
        return np.stack(columns, axis=1).astype(np.int64) if columns else None

    def by_entry(self, buffer: Buffer) -> bool:
        """Whether offsets into the buffer may count from the visited entry, and not its cell."""
        return self.index_list is not None and buffer.shape == self.index_list.shape

    @cached_property
    def visited(self) -> Region | None:
        """Holds each cell whose visit has an effect. Spatial axes only; None if it is unknown."""
        if self.entries is not None:
            return Region.of_cells(self.entries)
        if isinstance(self.op, Launch) and self.op.space:
            return Region.box(*self.op.space)
        # As under a condition on the coordinates. A visit has an effect only by writing, so it lies
        # one write's offset away from a written cell.
        writers = []
        for buffer in self.written:
            offsets = {access.offset for access in self.accesses(buffer) if access.write}
            if not offsets or None in offsets or self.by_entry(buffer):
                return None
            cells = self.cells(buffer, write=True).projected()
            writers += [cells.shifted([-step for step in each]) for each in offsets if each]
        return Region.union(writers)


def _shifted(access: Access, shift: tuple[int, ...]) -> Access:
    if not shift or access.offset is None:
        return access
    return replace(access, offset=tuple(a + b for a, b in zip(access.offset, shift, strict=False)))
