"""The values that a kernel touches at fixed offsets from the visited cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphdh.codegen.cpp.cells import parameter_name
from graphdh.ir.body import expressions as ex
from graphdh.ir.body.tree import Body
from graphdh.ir.kernel import Role


class Element(NamedTuple):
    """One value of a field. Its spatial indices count from the visited cell."""

    field: str
    at: tuple[int, ...]

    def moved(self, axis: int, by: int) -> Element:
        return self._replace(at=(*self.at[:axis], self.at[axis] + by, *self.at[axis + 1 :]))

    def address(self, counters: Sequence[str]) -> str:
        cell = (
            counter + (f" {'-' if by < 0 else '+'} {abs(by)}" if by else "")
            for counter, by in zip(counters, self.at, strict=False)
        )
        indices = ", ".join([*cell, *map(str, self.at[len(counters) :])])
        return f"{accessor(self.field)}({indices})"


def accessor(field: str) -> str:
    """The name of the function from an index of the field to an address."""
    return f"_at{parameter_name(Role.DATA, field)}"


def element_at(body: Body, place: ex.Place) -> Element | None:
    """None unless the place is at a fixed offset from the visited cell."""
    dimensions = len(body.position)
    offsets = [*map(ex.offset_from, body.position, place.index), *place.index[dimensions:]]
    fixed = tuple(int(each.value) for each in offsets if isinstance(each, ex.Constant))
    return Element(place.field, fixed) if dimensions <= len(fixed) == len(offsets) else None


def load_of(body: Body, kind: ex.Type, element: Element) -> ex.Load:
    """The inverse of `element_at`."""
    steps = [ex.Constant(ex.Type.INT64, by) for by in element.at]
    pairs = zip(body.position, steps, strict=False)
    cell = [ex.Binary(ex.Type.INT64, ex.Operator.ADD, *pair) for pair in pairs]
    return ex.Load(kind, element.field, (*cell, *steps[len(cell) :]))
