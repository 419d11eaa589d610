"""What is known of a kernel's accesses apart from any one call."""

from __future__ import annotations

from functools import cached_property

from pystencils.codegen import Kernel

from graphdh.ir.body.tree import ArrayKind, Body
from graphdh.ir.indexing.grid import Grid
from graphdh.ir.indexing.terms import TRUE, UNKNOWN, Term, component, counter
from graphdh.ir.indexing.touches import Location, touches
from graphdh.ir.kernel import Access


class Stencil:
    """A kernel's touches, with its fields. It holds no reference to the kernel."""

    def __init__(self, kernel: Kernel, body: Body) -> None:
        self.body = body
        self.touches = touches(body)
        self.fields = {field.name: field for field in kernel.get_fields()}
        self.results = list(dict.fromkeys(each.result for each in body.reductions))
        self._arrays = {array.name: array for array in body.arrays}

    def dimensions(self, name: str) -> int:
        """How many axes of an argument are spatial."""
        array = self._arrays.get(name)
        return array.dimensions if array else int(self.fields[name].spatial_dimensions)

    def is_list(self, name: str) -> bool:
        return name in self._arrays and self._arrays[name].kind is ArrayKind.INDEX_LIST

    def _shift(self, location: Location) -> list[Term]:
        """From the visited cell, or for an index list from the visited entry."""
        position = (counter(0),) if self.is_list(location.field) else self.touches.position
        if location.indices is None or self.dimensions(location.field) != len(position):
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
        if not self.body.index_list or self.is_list(name) or not grid.visits:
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
        array = self.body.array(location.field)
        return component(location.indices[array.dimensions :], array.value_shape)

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
        return sum(self.body.array(name).itemsize for name, _, _ in moved if name in self.fields)

    @cached_property
    def shaping_scalars(self) -> frozenset[str]:
        """Those in loop bounds, and those that shift a relative access or choose a component.

        A step counter is none of these: it indexes a time series, or acts through `t % 2`.
        """
        names = {name for loop in self.touches.loops for bound in loop for name in bound.scalars}
        for location, _, _ in self._touched:
            for axis, index in enumerate(location.indices or ()):
                if index.counters or axis >= self.dimensions(location.field):
                    parts = index.linear()[1]
                    names.update(part.detail[0] for part in parts if part.kind == "scalar")
        return frozenset(names)


def _order(access: Access) -> tuple[bool, str, int, tuple[int, ...], bool]:
    component = -1 if access.component is None else access.component
    return access.write, access.field, component, access.offset or (), access.certain
