"""Which cells a kernel computes from which: what lets a bad value be followed through it.

A footprint says that a cell is read, but not for what. An `Update` is a set of visits in which each
of some writes is certainly computed from each of some reads, all at fixed offsets:

    v[0,0] = u[1,0] if x < 4 else u[0,0]        x < 4:  v[0,0] from u[1,0]
                                                x >= 4: v[0,0] from u[0,0]
    f[c[dir]](inverse[dir]) = f[0,0](dir)       one update for each `dir` in the index list

They come from the kernel's body. A read that a select on values may discard is in no update, while
one that is multiplied by a zero is: NaN survives that.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.analysis.sweep import Points, points, reached, reaching
from graphdh.ir.body.tree import Body
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.errors import Unanalysable
from graphdh.ir.indexing.grid import Grid
from graphdh.ir.indexing.terms import FALSE, UNKNOWN, Term, all_of, component, number
from graphdh.ir.indexing.touches import Location, Touches, touches
from graphdh.ir.ops import Argument, Launch
from graphdh.ir.region import EMPTY, Region

_MOST_OFFSETS = 64
"""An index that takes more, as between two levels of a multigrid, is not followed."""


class Update(NamedTuple):
    cells: Region
    """The visits, in the coordinates of `Launch.space`."""
    reads: tuple[Points, ...]
    """For each argument."""
    writes: tuple[Points, ...]
    """Empty for all if it is not known where the value goes."""
    reduces: bool = False

    def reading(self, argument: int, cells: Region) -> Region:
        """The visits that read any of these cells of an argument."""
        return self.cells & reaching(self.reads[argument], cells)


class Choice(NamedTuple):
    """The reads of the two branches of a select on values, for each argument."""

    then: tuple[Points, ...]
    otherwise: tuple[Points, ...]


def updates(launch: Launch) -> tuple[Update, ...]:
    if launch.unseen:
        return ()
    if launch.kernel.body:
        return _from_body(launch.kernel.body, _Call.of(launch))[0]
    if launch.space is None:
        return ()
    # A trace of format 1 has only the stencil.
    reads, writes = (
        tuple(points(launch, each, write=write) for each in launch.arguments)
        for write in (False, True)
    )
    reduces = any(access.write and access.offset is None for access in launch.kernel.stencil)
    return (Update(Region.box(*launch.space), reads, writes, reduces),)


def choices(launch: Launch) -> tuple[Choice, ...]:
    body = None if launch.unseen else launch.kernel.body
    return _from_body(body, _Call.of(launch))[1] if body else ()


def computed_from(launch: Launch, source: int, cells: Region, target: int) -> Region:
    """The cells of one argument that the kernel computes from these cells of another."""
    cells &= launch.effects[source].must_read
    written = launch.effects[target].must_write
    if not (cells and written):
        return EMPTY
    # Where every read counts, as when a sweep outdates a boundary, no search is needed.
    is_all = cells is launch.effects[source].must_read is launch.effects[source].may_read
    found = (
        reached(each.writes[target], each.cells if is_all else each.reading(source, cells))
        for each in updates(launch)
        if each.reads[source]
    )
    return written & Region.union(found)


def unplaced(launch: Launch, argument: int) -> Region:
    """The certain reads of an argument that are in no update, such as those through a view."""
    placed = (reached(each.reads[argument], each.cells) for each in updates(launch))
    return launch.effects[argument].must_read - Region.union(placed)


class _Array(NamedTuple):
    """All that the updates depend on of one argument."""

    field: str
    seen: tuple[int, ...]
    """The shape that the kernel's code gets."""
    value_shape: tuple[int, ...]
    shift: tuple[int, ...] | None
    """As `Launch.shift`, along each spatial axis. None if its cells are not followed."""
    index_list: Buffer | None
    contents: bytes

    @staticmethod
    def of(launch: Launch, argument: Argument) -> _Array:
        buffer, window = argument.effect.buffer, argument.window
        rims = argument.stripped or ((0, 0),) * len(buffer.shape)
        seen = (n - sum(rim) for n, rim in zip(buffer.shape, rims, strict=False))
        is_list = buffer.origin is Origin.INDEX_LIST
        return _Array(
            argument.field,
            window.shape if window else (*seen, *buffer.value_shape),
            buffer.value_shape,
            None if window or is_list else launch.shift(argument) or (0,) * len(buffer.shape),
            buffer if is_list else None,
            b"" if window else buffer.contents,
        )

    def entries(self) -> Iterator[tuple[str, NDArray[np.generic]]]:
        if (buffer := self.index_list) and self.contents and len(buffer.shape) == 1:
            for member, dtype, offset in buffer.members:
                step = (buffer.itemsize,)
                yield member, np.ndarray(buffer.shape, dtype, self.contents, offset, step)


class _Call(NamedTuple):
    """A launch without the identity of its buffers, so that the steps of a loop share the work."""

    arrays: tuple[_Array, ...]
    counters: tuple[range, ...]
    origin: tuple[int, ...]
    scalars: tuple[tuple[str, int], ...]

    @staticmethod
    def of(launch: Launch) -> _Call:
        arrays = tuple(_Array.of(launch, each) for each in launch.arguments)
        integers = tuple((name, value) for name, value in launch.scalars if type(value) is int)
        return _Call(arrays, launch.counters, launch.origin, integers)


@lru_cache(maxsize=256)
def _from_body(body: Body, call: _Call) -> tuple[tuple[Update, ...], tuple[Choice, ...]]:
    try:
        visits = _Visits(_touches(body), call, {each.result for each in body.reductions})
        return tuple(visits.updates()), tuple(visits.choices())
    except (Unanalysable, LookupError, ValueError, RecursionError):
        return (), ()  # A saved trace's body may not fit its arguments. The footprint still holds.


_touches = lru_cache(maxsize=256)(touches)


class _Place(NamedTuple):
    argument: int
    terms: tuple[Term, ...]
    """The component, and then the offset from the visited cell."""


class _Visits:
    """Evaluates a body's accesses for one call."""

    def __init__(self, touched: Touches, call: _Call, results: set[str]) -> None:
        self._touched, self._call, self._results = touched, call, results
        self._numbers = {array.field: index for index, array in enumerate(call.arrays)}
        loops = [tuple(map(number, (a.start, a.stop, a.step))) for a in call.counters]
        rewritten = {(at.field, at.member) for at in touched.writes}
        entries = {
            (array.field, member): column
            for array in call.arrays
            for member, column in array.entries()
            if (array.field, member) not in rewritten
        }
        shapes = {array.field: array.seen for array in call.arrays}
        self._grid = Grid(loops or touched.loops, shapes, dict(call.scalars), entries)
        self._places: dict[Location, _Place | None] = {}

    def updates(self) -> Iterator[Update]:
        if not self._grid.visits:
            return
        for (guard, reads, _), writes in self._groups().items():
            places = [place for each in writes if (place := self._place(each))]
            varying = {t for each in (*reads, *places) for t in each.terms if t.constant is None}
            for cells, values in self._split(guard, list(varying)):
                yield Update(
                    cells.shifted(self._call.origin),
                    self._points(reads, values),
                    self._points(places, values),
                    any(each.field in self._results for each in writes),
                )

    def choices(self) -> Iterator[Choice]:
        for branches in dict.fromkeys(self._touched.choices):
            then, otherwise = (
                [p for p in map(self._place, reads) if p and None not in _constants(p)]
                for reads in branches
            )
            if then or otherwise:
                yield Choice(self._points(then, {}), self._points(otherwise, {}))

    def _groups(self) -> dict[tuple[Term, frozenset[_Place], bool], list[Location]]:
        """The writes that share a condition and the reads made under it. Those to a place that is
        not known go apart."""
        groups: dict[tuple[Term, frozenset[_Place], bool], list[Location]] = {}
        for write, sources in self._touched.sources.items():
            target = self._numbers.get(write.field)
            if target is None or self._call.arrays[target].index_list:
                continue  # what a boundary keeps in its list, such as a force, is not followed
            by_guard: dict[Term, set[_Place]] = {}
            for read, guard in sources.items():
                if guard not in (UNKNOWN, FALSE) and (place := self._place(read)):
                    by_guard.setdefault(guard, set()).add(place)
            for guard, reads in by_guard.items():
                key = guard, frozenset(reads), self._place(write) is None
                groups.setdefault(key, []).append(write)
        return groups

    def _place(self, location: Location) -> _Place | None:
        if location not in self._places:
            self._places[location] = self._locate(location)
        return self._places[location]

    def _locate(self, location: Location) -> _Place | None:
        argument, position = self._numbers.get(location.field), self._touched.position
        if argument is None or location.indices is None:
            return None
        array = self._call.arrays[argument]
        if array.shift is None or len(array.shift) != len(position):
            return None
        # pystencils gives a scalar field a value axis of length 1.
        values = location.indices[len(position) :][: len(array.value_shape)]
        axes = zip(location.indices, position, array.shift, strict=False)
        terms = (
            component(values, array.value_shape),
            *(to - at - number(-by) for to, at, by in axes),
        )
        for each in terms:
            taken = self._grid.distinct([each]) if each.constant is None else [(0,)]
            if taken is None or len(taken) > _MOST_OFFSETS:
                return None
        return _Place(argument, terms)

    def _split(self, guard: Term, terms: list[Term]) -> Iterator[tuple[Region, dict[Term, int]]]:
        """The visits for which the guard holds, grouped by the values of the terms."""
        grid, position = self._grid, self._touched.position
        if not terms:
            cells, exact = grid.reach(position, [0] * len(position), guard)
            if cells and exact:
                yield cells, {}
            return
        columns = [grid.values(each) for each in (all_of(grid.guard, guard), *terms, *position)]
        known = [each for each in columns if each is not None]
        if len(known) < len(columns):
            return
        picked, *rest = (each.ravel() for each in np.broadcast_arrays(*known))
        rows = np.stack(rest, axis=1)[picked != 0]
        rows = rows[np.lexsort(rows.T[: len(terms)])]
        starts = np.flatnonzero(np.diff(rows[:, : len(terms)], axis=0).any(axis=1)) + 1
        for group in np.split(rows, starts) if len(rows) else ():
            values = dict(zip(terms, group[0].tolist(), strict=False))
            yield Region.of_cells(group[:, len(terms) :]), values

    def _points(self, places: Collection[_Place], values: Mapping[Term, int]) -> tuple[Points, ...]:
        found: list[set[tuple[int, tuple[int, ...]]]] = [set() for _ in self._call.arrays]
        for argument, terms in places:
            which, *offset = (values.get(each, each.constant or 0) for each in terms)
            found[argument].add((which, tuple(offset)))
        return tuple(tuple(sorted(each)) for each in found)


def _constants(place: _Place) -> Sequence[int | None]:
    return [each.constant for each in place.terms]
