"""A kernel's body: its statements, the arrays that they touch, and the cells that they visit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cached_property

from graphdh.ir.body.expressions import Counter, Expression, Type, Value
from graphdh.ir.body.statements import (
    Declare,
    OpaqueStatement,
    Part,
    Reduce,
    Statement,
    needed,
    nested,
    parts,
)


class ArrayKind(StrEnum):
    FIELD = "field"
    INDEX_LIST = "index list"
    POINTER = "pointer"
    """Passed as a bare pointer, as the result of a reduction is."""


@dataclass(frozen=True)
class Array:
    """What the kernel assumes of one argument."""

    name: str
    type: Type
    itemsize: int
    dimensions: int
    """How many axes are spatial."""
    value_shape: tuple[int | None, ...] = ()
    """None for a length that only a call settles."""
    writable: bool = False
    kind: ArrayKind = ArrayKind.FIELD
    members: tuple[tuple[str, Type, int], ...] = ()
    """Of a struct: each name, type and offset in bytes."""


@dataclass(frozen=True)
class Sweep:
    """The values of one counter. Those of a triangle's inner loop depend on the outer counter."""

    counter: Counter
    start: Expression
    stop: Expression
    step: Expression

    @property
    def bounds(self) -> tuple[Expression, Expression, Expression]:
        return self.start, self.stop, self.step


@dataclass(frozen=True, eq=False)
class Body:
    """It is the same for every target: nothing in it is optimised, vectorised or threaded."""

    arrays: tuple[Array, ...]
    sweeps: tuple[Sweep, ...]
    """Outermost first: one for each spatial axis, or one over the entries of `index_list`."""
    statements: tuple[Statement, ...]
    index_list: str | None = None
    coordinates: tuple[Declare, ...] = ()
    """They come before `statements`, and read the visited cell from the index list."""
    visits_all: bool = True
    """False where the script sizes a GPU's launch grid, which may then leave cells out."""
    chosen_sweep: bool = False
    """Whether the script gave the loops' bounds, and not the stencil's reach."""

    def array(self, name: str) -> Array:
        return self._arrays[name]

    @cached_property
    def position(self) -> tuple[Expression, ...]:
        """The visited cell's index along each axis."""
        if self.index_list:
            return tuple(each.local for each in self.coordinates)
        return tuple(sweep.counter for sweep in self.sweeps_by_axis)

    @property
    def sweeps_by_axis(self) -> list[Sweep]:
        return sorted(self.sweeps, key=lambda sweep: sweep.counter.axis)

    @property
    def visits_a_box(self) -> bool:
        """Whether no bound depends on a counter."""
        bounds = (bound for sweep in self.sweeps for bound in sweep.bounds)
        return not any(isinstance(part, Counter) for part in parts(bounds))

    @cached_property
    def essential(self) -> tuple[Statement, ...]:
        """All that one visit has to execute."""
        return needed([*self.coordinates, *self.statements])

    @cached_property
    def reductions(self) -> tuple[Reduce, ...]:
        return tuple(each for each in nested(self.statements) if isinstance(each, Reduce))

    @cached_property
    def opaque(self) -> str | None:
        """Why it is not known what the body does, if it is not."""
        found = (each for each in nested(self.statements) if isinstance(each, OpaqueStatement))
        return next((each.reason for each in found), None)

    def parts(self) -> Iterator[Part]:
        """Every node, each before its children."""
        loops = (part for sweep in self.sweeps for part in (sweep.counter, *sweep.bounds))
        return parts([*loops, *self.coordinates, *self.statements])

    # A sum of n terms is n levels deep. So bodies are compared and pickled without recursion.

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Body) and self._flat == other._flat)

    def __hash__(self) -> int:
        return hash((self.arrays, len(self.statements)))

    def __reduce__(self) -> tuple[Callable[..., Body], tuple[object, ...]]:
        children_first = list(self.parts())[::-1]
        return _unpickled, (children_first, *(getattr(self, each.name) for each in fields(self)))

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        return {array.name: array for array in self.arrays}

    @cached_property
    def _flat(self) -> str:
        head = self.arrays, len(self.sweeps), self.index_list, len(self.coordinates)
        return repr([*head, self.visits_all, self.chosen_sweep, *map(_label, self.parts())])


def _label(part: Part) -> list[object]:
    """All of a node but its children, of which it gives only the numbers."""
    label: list[object] = [type(part).__name__]
    for value in vars(part).values():
        if isinstance(value, tuple) and not all(isinstance(each, int | str) for each in value):
            label.append(len(value))
        elif not isinstance(value, Value):
            label.append(str(value))
    return label


def _unpickled(_children_first: list[Part], *values: object) -> Body:
    """The nodes come first only so that pickle has each one before it meets its parent."""
    return Body(*values)  # type: ignore[arg-type]
