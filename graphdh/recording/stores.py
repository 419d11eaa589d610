"""Which cells the script's statements store into, through its views of one buffer.

Comparing values misses a store of what was there already, such as a second `a[...] = 0`. The
statement itself tells, and `bytecode` finds it in two ways:

    a = dh.cpu_arrays["u"]      when a view is taken: ahead, to the stores into that very value
    a[:n] = 0                   |
    ...                         v
    a[n:] = 0                   ^
    dh.to_gpu("u")              when a call is made: back, to the stores through variables

Indices are worked out from constants, variables and plain attributes. No code of the script's runs
for that. A store that is not found, as one inside a function that was given the view, is left to
the comparison of values.
"""

from __future__ import annotations

import operator
import sys
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from inspect import CO_OPTIMIZED, getattr_static
from itertools import product, takewhile
from types import CodeType, FrameType
from typing import NamedTuple
from weakref import finalize

import numpy as np

from graphdh.arrays import Array, address_of, is_array, may_share_memory
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Site, Stored
from graphdh.ir.region import EMPTY, Region
from graphdh.recording.bytecode import Expression, Reading, Store, reads
from graphdh.recording.sites import is_users, site_at, user_frame

_ARITHMETIC: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "negative": operator.neg,
}
_SLICE_MAKERS = ("IndexExpression", "SliceMaker")  # np.s_ and ps.make_slice
_MOST_STEPS = 200
_MOST_STORES = 64
"""Of those before a call, the latest so many are considered."""

_READINGS: dict[int, Reading] = {}
"""By the code's id, for as long as the code lives."""


class Ahead(NamedTuple):
    """The stores that the script is about to make into a view that it is taking."""

    stores: tuple[tuple[Store, Region], ...] = ()
    """Each with the cells that it surely overwrites."""
    at_once: bool = False
    """Whether the statement that takes the view makes the last of them."""


NO_STORES = Ahead()


class StoresAhead:
    """For one instruction that takes one view: finds the stores each time that it runs."""

    def __init__(self, frame: FrameType) -> None:
        reading = _reading(frame.f_code)
        self._position = reading.instruction_at(frame.f_lasti)
        self._through = reading.through.get(self._position, [])
        self._deciding = [
            (taken, index)
            for store, taken, indices in self._through
            if _overwrites(store, taken)
            for index in indices
            if not _is_literal(index)
        ]
        """The indices on whose values the cells depend."""
        self._known: dict[Hashable, Ahead] = {}
        self.constant: Ahead | None = None
        """What `find` gives, once it is known to be always the same."""

    def find(self, frame: FrameType, buffer: Buffer, whole: Array, view: Array) -> Ahead:
        values = _Values(frame, self._position, {taken: view for _, taken, _ in self._through})
        key = tuple([_plain(values.of(index)) for _, index in self._deciding])
        if (found := self._known.get(key)) is None:
            log, stores, at_once = StoreLog(buffer, whole), [], False
            for store, taken, indices in self._through:
                cells = log.cells_stored(store, taken, view, [values.of(each) for each in indices])
                if cells is not None:
                    stores.append((store, cells))
                    at_once = all(each.kind == "item" for each in _up_to(store, taken))
            if len(self._known) >= _MOST_STORES:
                self._known.clear()
            found = self._known[key] = Ahead(tuple(stores), at_once)
            self.constant = None if self._deciding else found
        return found


class StoreLog:
    """The stores into one buffer since its last `View` op."""

    def __init__(self, buffer: Buffer, whole: Array) -> None:
        self._buffer, self._whole = buffer, whole
        self._cells, self._walls = EMPTY, False
        self._noted: set[Store] = set()
        self.last: Store | None = None
        self._positions: dict[int, int] = {}
        """For each frame of the script, by id: where it stood at the last `View` op."""

    def look_back(self) -> None:
        """Note the stores through variables that the script's frames have made since last time."""
        before, self._positions = self._positions, {}
        frame: FrameType | None = user_frame()
        while frame and is_users(frame):
            reading, position = _reading(frame.f_code), frame.f_lasti
            self._positions[id(frame)] = position
            stores, since = reading.block_at(position).stores, before.get(id(frame), -1)
            first, last = (
                bisect_left(stores, each, key=operator.attrgetter("offset"))
                for each in (since if since <= position else -1, position)
            )
            for store in stores[max(first, last - _MOST_STORES) : last]:
                if store not in self._noted:
                    self._note_if_ours(store, _Values(frame, position, {}))
            frame = frame.f_back

    def note_present(self, frame: FrameType) -> bool:
        """Note the store that the frame is about to make, if it is ours. True if that is news."""
        store = _reading(frame.f_code).stores[frame.f_lasti]
        is_news = store not in self._noted
        if is_news:
            self._note_if_ours(store, _Values(frame, frame.f_lasti, {}))
        return is_news and store in self._noted

    @property
    def written_at(self) -> Site | None:
        return _site(self.last.line) if self.last else None

    @property
    def stored(self) -> Stored:
        if not self._cells or not self._buffer.inner <= self._cells:
            return Stored.SOME if self._noted else Stored.UNKNOWN
        if not self._buffer.cells <= self._cells:
            return Stored.INNER
        return Stored.ALL_WITH_WALLS if self._walls else Stored.ALL

    def clear(self) -> None:
        self._cells, self._walls, self.last = EMPTY, False, None
        self._noted.clear()

    def _note_if_ours(self, store: Store, values: _Values) -> None:
        for base, indices in store.target.bases():
            if is_array(view := values.of(base)):
                if may_share_memory(view, self._whole):
                    cells = self.cells_stored(store, base, view, [*map(values.of, indices)])
                    if cells is not None:
                        self.note(store, cells)
                return

    def cells_stored(
        self, store: Store, base: Expression, view: Array, indices: list[object]
    ) -> Region | None:
        """Those that it surely overwrites. None if it stores into a mapping or a struct."""
        if any(isinstance(index, str) for index in indices):
            return None
        cells = EMPTY
        if _overwrites(store, base) and (axes := self._axes(view)):
            with suppress(IndexError, TypeError, ValueError):  # an index that is unknown, or a mask
                cells = _cells(self._buffer, _indexed(axes, indices))
                cells &= self._by_global_indices(view, indices, cells)
        return cells

    def note(self, store: Store, cells: Region) -> None:
        buffer = self._buffer
        self._noted.add(store)
        self.last = store
        if cells is buffer.cells:
            self._walls = False
        elif not cells & buffer.inner:  # ghost cells alone, or cells that are not known
            self._walls = True
        elif self._cells is buffer.cells:
            self._walls |= not cells <= buffer.inner
        self._cells |= cells

    def _by_global_indices(self, view: Array, indices: list[object], cells: Region) -> Region:
        """Under MPI the script may index a stand-in for the serial array, of which the buffer is a
        part. The cells that the indices mean in that case; without MPI, `cells`."""
        block = self._buffer.block
        if block is None or view.shape != self._whole.shape:
            return cells
        axes = [range(length) for length in view.shape]
        for axis, start in enumerate(block.offset):
            axes[axis] = range(
                -start, len(axes[axis]) + block.domain[axis] - block.shape[axis] - start
            )
        return _cells(self._buffer, _indexed(axes, indices))

    def _axes(self, view: Array) -> list[range] | None:
        """The view's extent along each axis of the buffer, if it is a plain slice of that."""
        whole = self._whole
        if view.strides != whole.strides:
            return None
        left, starts = address_of(view) - address_of(whole), [0] * len(whole.shape)
        for axis in sorted(range(len(starts)), key=lambda axis: -whole.strides[axis]):
            if whole.shape[axis] > 1 and whole.strides[axis] > 0:
                starts[axis], left = divmod(left, whole.strides[axis])
        axes = [range(start, start + size) for start, size in zip(starts, view.shape, strict=True)]
        inside = all(a.start >= 0 and a.stop <= n for a, n in zip(axes, whole.shape, strict=True))
        return axes if inside and not left else None


def store_offsets(code: CodeType) -> set[int]:
    return set(_reading(code).stores)


@lru_cache(maxsize=1024)
def _site(line: tuple[str, int]) -> Site:
    return site_at(*line)


@lru_cache(maxsize=1024)
def _overwrites(store: Store, base: Expression) -> bool:
    """`a[...] = 2 * a` keeps what was in `a`, stale or not."""
    return store.complete and not reads(store.value, base)


def _is_literal(index: Expression) -> bool:
    """As `[1:-1, 0]` is, although Python builds it anew each time."""
    if index.kind in ("slice", "tuple"):
        return all(map(_is_literal, index.parts))
    return index.kind == "constant"


def _plain(index: object) -> Hashable:
    """Equal for two indices only if `_indexed` takes them alike."""
    if type(index) is int or index is None or index is ...:
        return index
    if isinstance(index, tuple):
        return tuple(map(_plain, index))
    if isinstance(index, slice):
        return slice, _plain(index.start), _plain(index.stop), _plain(index.step)
    return (
        int(index) if isinstance(index, np.integer) else str if isinstance(index, str) else _Unknown
    )


def _up_to(store: Store, base: Expression) -> Iterator[Expression]:
    return takewhile(lambda each: each is not base, (each for each, _ in store.target.bases()))


def _reading(code: CodeType) -> Reading:
    if id(code) not in _READINGS:
        _READINGS[id(code)] = Reading(code)
        finalize(code, _READINGS.pop, id(code)).atexit = False
    return _READINGS[id(code)]


def _indexed(axes: list[range], indices: Sequence[object]) -> list[range]:
    """The extents after NumPy's basic indexing. An axis picked by a number stays in the list."""
    axes, free = list(axes), list(range(len(axes)))
    for index in indices:
        parts = list(index) if isinstance(index, tuple) else [index]
        dots = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        del parts[dots : dots + 1]
        parts[dots:dots] = [slice(None)] * (len(free) - len(parts))
        for axis, part in zip(list(free), parts, strict=True):
            if isinstance(part, slice):
                ends = (part.start, part.stop, part.step)
                axes[axis] = axes[axis][slice(*(n if n is None else _integer(n) for n in ends))]
            else:
                picked = axes[axis][_integer(part)]
                axes[axis] = range(picked, picked + 1)
                free.remove(axis)
    return axes


def _integer(value: object) -> int:
    if type(value) is int or isinstance(value, np.integer):
        return int(value)
    raise TypeError("not a plain integer")


def _cells(buffer: Buffer, axes: list[range]) -> Region:
    if not all(axes) or any(abs(axis.step) > 1 for axis in axes if len(axis) > 1):
        return EMPTY
    axes = [range(min(axis[0], axis[-1]), max(axis[0], axis[-1]) + 1) for axis in axes]
    space, values = axes[: len(buffer.shape)], axes[len(buffer.shape) :]
    if tuple(map(len, values)) == buffer.value_shape:
        return Region.box(range(buffer.components), *space)
    flat = (int(np.ravel_multi_index(at, buffer.value_shape)) for at in product(*values))
    return Region.union(Region.box(range(at, at + 1), *space) for at in flat)


class _Unknown:
    """The value of an expression that only running it would give."""


class _Values:
    """Evaluates expressions of the block in which a frame stands."""

    def __init__(self, frame: FrameType, position: int, given: dict[Expression, object]) -> None:
        self._frame, self._position, self._given = frame, position, given
        self._steps = 0

    def of(self, expression: Expression) -> object:
        self._steps = 0
        return self._evaluate(expression)

    def _evaluate(self, expression: Expression) -> object:
        kind, name = expression.kind, str(expression.name)
        self._steps += 1
        if kind == "constant":
            return expression.detail
        if expression in self._given or self._steps > _MOST_STEPS:
            return self._given.get(expression, _Unknown)
        if kind == "variable" and expression.offset < self._position < expression.until:
            return _variable(self._frame, name)
        match kind, [self._evaluate(part) for part in expression.parts]:
            case "variable", [assigned]:
                return assigned
            case "tuple", parts:
                return tuple(parts)
            case "slice", parts:
                return slice(*parts)
            case "call", [function, *parts] if function is slice and 1 <= len(parts) <= 3:
                return slice(*parts)
            case "attribute", [owner]:
                if is_array(owner):
                    return owner.shape if name == "shape" else _Unknown
                return getattr_static(owner, name, _Unknown)
            case "item", [owner, index] if type(owner).__name__ in _SLICE_MAKERS:
                return index
            case "item", [tuple() | list() | dict() as owner, int() | str() as index]:
                with suppress(LookupError, TypeError):
                    if type(owner) in (tuple, list, dict):
                        return owner[index]  # type: ignore[index]
            case _, parts if kind in _ARITHMETIC:
                with suppress(TypeError, ZeroDivisionError):
                    return _ARITHMETIC[kind](*map(_integer, parts))
        return _Unknown


def _variable(frame: FrameType, name: str) -> object:
    code = frame.f_code
    is_function = code.co_flags & CO_OPTIMIZED
    if is_function and name not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        return frame.f_globals.get(name, frame.f_builtins.get(name, _Unknown))
    names = frame.f_locals
    if not is_function:
        known = (each for each in (names, frame.f_globals, frame.f_builtins) if type(each) is dict)
        return next((each[name] for each in known if name in each), _Unknown)
    value = names.get(name, _Unknown)
    # Before Python 3.13 this is a copy that the frame keeps, and with it views that the function
    # drops later. Unless the script has it too, from `locals()`, nothing else needs it.
    if type(names) is dict and sys.getrefcount(names) <= 3:
        names.clear()
    return value
