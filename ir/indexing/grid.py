"""The cells that one call of a kernel visits, and what its terms come to on them.

A term is evaluated for all visits at once, with one NumPy axis for each loop. Most indices are a
counter plus a constant, and reach a plain range. Only the axes that are tied together, by a guard
or by sharing a counter, are listed point by point:

    u[x + 1, y, z] if (x + y) % 2 == 0     ──►    {listed points (x + 1, y)} × range of z
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.indexing.terms import (
    FALSE,
    OPERATORS,
    TRUE,
    UNKNOWN,
    Term,
    all_of,
    applied,
    counter,
    number,
)
from graphdh.ir.region import EMPTY, POINT, Region

Values: TypeAlias = NDArray[np.int64]
"""A term's value for each visit, with one axis a loop; of length 1 where it makes no difference."""

MOST_POINTS = 1 << 21
"""Terms that tie several axes together, like a checkerboard, are unknown on more cells."""


class Grid:
    """The loops of one call. `ranges` bound them, and `guard` picks the visits from that box.

    `ranges` is None if the bounds are unknown.
    """

    def __init__(
        self,
        loops: Sequence[Sequence[Term]],
        shapes: Mapping[str, Sequence[int]],
        scalars: Mapping[str, int | float],
        entries: Mapping[tuple[str, str], NDArray[np.generic]],
    ) -> None:
        self._shapes, self._scalars, self._entries = shapes, scalars, entries
        self._dimensions = len(loops)
        self._ranges: dict[int, range] = {}
        self._values: dict[Term, Values | None] = {UNKNOWN: None}
        self._listed: dict[tuple[Term, ...], Region | None] = {}
        self.guard = TRUE
        for _ in loops:  # Outer loops first: a bound may depend on their counters.
            for axis, loop in enumerate(loops):
                outer = frozenset().union(*(bound.counters for bound in loop))
                if axis not in self._ranges and outer <= self._ranges.keys():
                    self._add_loop(axis, *loop)
        known = len(self._ranges) == len(loops)
        self.ranges = tuple(self._ranges[axis] for axis in range(len(loops))) if known else None

    def _add_loop(self, axis: int, start: Term, stop: Term, step: Term) -> None:
        first, last, stride = map(self.values, (start, stop, step))
        if first is None or last is None or stride is None or (stride <= 0).any():
            return
        if not (first.size and last.size and stride.size):
            self._ranges[axis] = range(0)
        elif not start.counters | stop.counters | step.counters:
            self._ranges[axis] = range(first.item(), last.item(), stride.item())
        else:
            self._ranges[axis] = range(first.min(), last.max())
            at = counter(axis)
            in_step = applied("==", applied("%", at - start, step), FALSE)
            between = applied(">=", at, start), applied("<", at, stop)
            self.guard = all_of(self.guard, *between, in_step)

    @property
    def visits(self) -> int:
        """How many visits the loops make; an upper bound where `guard` is unknown."""
        box = math.prod(map(len, self.ranges)) if self.ranges else 0
        picked = self.values(self.guard) if box else None
        return box if picked is None else box // picked.size * int(np.count_nonzero(picked))

    def reach(self, axes: Sequence[Term], shape: Sequence[int], guard: Term) -> tuple[Region, bool]:
        """The points that `axes` take on the visits where `guard` holds, and whether exactly.

        Otherwise it is a superset, which spans `shape` along each axis that is unknown.
        """
        if self.ranges is None:
            return Region.box(*map(range, shape)), False
        if not all(self.ranges):
            return EMPTY, True
        guards = [each for each in (self.guard, guard) if self.values(each) is not None]
        exact = len(guards) == 2
        spans: list[range | None] = []
        tied: list[Term] = []
        for index, axis in enumerate(axes):
            others = [*axes[:index], *axes[index + 1 :], *guards]
            span = self._span(axis, frozenset().union(*(other.counters for other in others)))
            if span is None and self.values(axis) is None:
                span, exact = range(shape[index]), False
            spans.append(span)
            if span is None:
                tied.append(axis)
        points = self._points(tied, all_of(*guards))
        if points is None:
            return Region.box(*map(range, shape)), False
        return _interleaved(points, tuple(spans)), exact

    def _span(self, axis: Term, taken: frozenset[int]) -> range | None:
        """The values of a term that is constant, or linear in a counter that is not `taken`."""
        start, parts = axis.linear()
        loop, stride = range(1), 1
        if len(axis.counters) > 1 or axis.counters & taken:
            return None
        for part, factor in parts.items():
            if part.kind == "counter":
                loop, stride = self._ranges[part.detail[0]], factor
            elif not part.counters and (value := self.values(part)) is not None:
                start += factor * value.item()
            else:
                return None
        return range(start + stride * loop.start, start + stride * loop.stop, stride * loop.step)

    def _points(self, axes: Sequence[Term], guard: Term) -> Region | None:
        if guard is TRUE and not axes:
            return POINT
        # The accesses of a stencil differ by constants, so they share one sort of the points.
        shift = [axis.linear()[0] for axis in axes]
        key = guard, *(axis - number(by) for axis, by in zip(axes, shift, strict=True))
        if key not in self._listed:
            self._listed[key] = self._list_points(*key)
        points = self._listed[key]
        return points and points.shifted(shift)

    def _list_points(self, guard: Term, *axes: Term) -> Region | None:
        known = [values for values in map(self.values, (guard, *axes)) if values is not None]
        if len(known) <= len(axes) or self._too_many(guard, *axes):
            return None
        guards, *columns = np.broadcast_arrays(*known)
        picked = guards != 0
        if not columns:
            return POINT if picked.any() else EMPTY
        return Region.of_cells(np.stack([column[picked] for column in columns], axis=1))

    def distinct(self, terms: Sequence[Term]) -> list[tuple[int, ...]] | None:
        """The values that the terms take together, in order; None if one is unknown."""
        columns = [values for values in map(self.values, terms) if values is not None]
        if len(columns) < len(terms):
            return None
        lows = [column.min() for column in columns]
        digits = [column - low for column, low in zip(columns, lows, strict=True)]
        bases = [digit.max() + 1 for digit in digits]
        codes = np.sort(np.ravel_multi_index(digits, bases), axis=None)
        codes = codes[np.diff(codes, prepend=-1) > 0]  # np.unique would import numpy.ma: 30 ms
        return list(map(tuple, (np.transpose(np.unravel_index(codes, bases)) + lows).tolist()))

    def _too_many(self, *terms: Term) -> bool:
        counters = frozenset().union(*(each.counters for each in terms))
        return len(counters) > 1 and math.prod(len(self._ranges[c]) for c in counters) > MOST_POINTS

    def values(self, term: Term) -> Values | None:
        """None if they are unknown."""
        if term not in self._values:
            found = None if self._too_many(term) else self._evaluate(term)
            self._values[term] = None if found is None else np.asarray(found, np.int64)
        return self._values[term]

    def _evaluate(self, term: Term) -> object:
        operands = [self.values(operand) for operand in term.operands]
        known = [operand for operand in operands if operand is not None]
        if len(known) < len(operands):
            return None
        match term.kind, term.detail:
            case "sum", (constant, *factors):
                return sum(
                    (f * operand for f, operand in zip(factors, known, strict=True)), constant
                )
            case "counter", (axis,):
                loop = self._ranges[axis]
                shape = [-1 if other == axis else 1 for other in range(self._dimensions)]
                return np.arange(loop.start, loop.stop, loop.step).reshape(shape)
            case "scalar", (name,):
                return self._scalars.get(name)
            case "extent", (field, axis):
                return self._shapes[field][axis]
            case "entry", (field, member):
                return _picked(self._entries.get((field, member)), known)
            case "table", shape:
                return None if term.counters else np.reshape(known, shape)
            case "pick", _:
                return _picked(known[0], known[1:])
            case "/" | "%", _ if not known[1].all():
                return None
        return OPERATORS[term.kind](*known)


def _picked(table: NDArray[np.generic] | None, indices: list[Values]) -> object:
    if table is None or table.ndim != len(indices):
        return None
    pairs = zip(indices, table.shape, strict=True)
    return table[tuple(indices)] if all(((i >= 0) & (i < n)).all() for i, n in pairs) else None


@lru_cache(maxsize=1 << 12)
def _interleaved(points: Region, spans: tuple[range | None, ...]) -> Region:
    """The product of `spans` and `points`, whose axes go where a span is None."""
    if not any(span is not None for span in spans):
        return points
    span, rest = spans[0], spans[1:]
    if span is not None:
        return _interleaved(points, rest).across(span)
    return Region.of_bands((a, b, _interleaved(inner, rest)) for a, b, inner in points.bands)
