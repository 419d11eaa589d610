"""What is known of a kernel's accesses apart from any one call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pystencils import Field, FieldType
from pystencils.codegen.properties import FieldBasePtr

from graphdh.frontend.footprint.grid import Grid
from graphdh.frontend.footprint.terms import TRUE, UNKNOWN, Term, counter, number, weighted
from graphdh.frontend.footprint.touches import Location, touches
from graphdh.frontend.footprint.update import CellUpdate
from graphdh.ir.kernel import Access


class Stencil:
    """A kernel's touches, with its fields. It holds no reference to the kernel."""

    def __init__(self, kernel: Any, update: CellUpdate) -> None:
        self.update = update
        self.touches = touches(update)
        self.fields = {field.name: field for field in kernel.get_fields()}
        self.results = [name for _, name in update.reductions]
        self._itemsizes = {
            pointer.field.name: getattr(pointer.field.dtype, "itemsize", None)
            or parameter.dtype.base_type.itemsize
            for parameter in kernel.parameters
            for pointer in parameter.get_properties(FieldBasePtr)
        }

    def rank(self, name: str) -> int:
        """How many axes of an argument are spatial."""
        field = self.fields.get(name)
        if field is None:
            return 1
        legacy = isinstance(field, Field)
        return int(field.spatial_dimensions if legacy else field.get_iteration_limits().rank)

    def is_list(self, name: str) -> bool:
        return bool(getattr(self.fields.get(name), "field_type", None) == FieldType.INDEXED)

    def _shift(self, location: Location) -> list[Term]:
        """From the visited cell, or for an index list from the visited entry."""
        position = (counter(0),) if self.is_list(location.field) else self.touches.position
        if location.indices is None or self.rank(location.field) != len(position):
            return [UNKNOWN]
        return [to - at for to, at in zip(location.indices, position, strict=False)]

    def offset(self, location: Location) -> tuple[int, ...] | None:
        """None unless it is the same in every visit of every call."""
        offset = [each.constant for each in self._shift(location)]
        return None if None in offset else tuple(each or 0 for each in offset)

    def points(self, name: str, grid: Grid, whole: bool) -> tuple[Access, ...]:
        """For a kernel over an index list, the distinct accesses that the entries make to a field.

        Components and offsets are left open unless the kernel sees the `whole` buffer.
        """
        if not self.update.lookups or self.is_list(name) or not grid.visits:
            return ()
        found = set()
        for at, guard, write in self._touched:
            if at.field == name:
                rows = grid.distinct([self._component(at), *self._shift(at)]) if whole else None
                pairs = [(row[0], row[1:]) for row in rows] if rows else [(None, None)]
                found |= {Access(name, c, offset, write, guard is TRUE) for c, offset in pairs}
        return tuple(sorted(found, key=_order))

    def _component(self, location: Location) -> Term:
        if location.indices is None:
            return UNKNOWN
        field, rank = self.fields[location.field], self.rank(location.field)
        shape = field.shape if isinstance(field, Field) else field.get_buffer_spec().shape
        return component(location.indices[rank:], shape[rank:])

    @cached_property
    def _touched(self) -> list[tuple[Location, Term, bool]]:
        """All touches but those of fields that pystencils optimised away."""
        return [
            (location, guard, write)
            for write, guards in ((False, self.touches.reads), (True, self.touches.writes))
            for location, guard in guards.items()
            if location.field in self.fields or location.indices is None
        ]

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        found = [
            Access(at.field, self._component(at).constant, self.offset(at), write, guard is TRUE)
            for at, guard, write in self._touched
        ]
        found += [Access(name, 0, None, write) for name in self.results for write in (False, True)]
        return tuple(sorted(set(found), key=_order))

    @cached_property
    def bytes_per_cell(self) -> int:
        moved = {(at.field, self._component(at), write) for at, _, write in self._touched}
        return sum(self._itemsizes.get(field, 0) for field, _, _ in moved)

    @cached_property
    def shaping_scalars(self) -> frozenset[str]:
        """Those in loop bounds, and those that shift a relative access or choose a component.

        A step counter is none of these: it indexes a time series, or acts through `t % 2`.
        """
        names = {name for loop in self.touches.loops for bound in loop for name in bound.scalars}
        for location, _, _ in self._touched:
            for axis, index in enumerate(location.indices or ()):
                if index.counters or axis >= self.rank(location.field):
                    parts = index.linear()[1]
                    names.update(part.detail[0] for part in parts if part.kind == "scalar")
        return frozenset(names)


def component(index: Sequence[Term], shape: Sequence[Any]) -> Term:
    """Indices along the value axes, flattened in C order. The first length is not needed."""
    flat = index[0] if index else number(0)
    for at, length in zip(index[1:], shape[1:], strict=True):
        flat = weighted([(flat, length), (at, 1)]) if isinstance(length, int) else UNKNOWN
    return flat


def _order(access: Access) -> tuple[Any, ...]:
    component = -1 if access.component is None else access.component
    return access.write, access.field, component, access.offset or (), access.certain
