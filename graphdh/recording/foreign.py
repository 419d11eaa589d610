"""Arrays that reach a kernel but belong to no container: the script's own, and index lists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeAlias
from weakref import finalize, ref

import numpy as np

from graphdh.arrays import Array, address_of, base_of, copy_of, is_array, on_host, set_values
from graphdh.ir.buffer import Buffer, Origin, Side
from graphdh.ir.ops import Window
from graphdh.ir.slicing import slicing
from graphdh.ir.strides import span
from graphdh.recording.buffers import Buffers
from graphdh.recording.foreign_layout import cells_around
from graphdh.recording.memory import (
    BARE_ROOTS,
    has_elements_of,
    is_near_container,
    is_private,
    laid_out_as,
    lies_in,
    window_on,
)
from graphdh.recording.variables import ArrayNames
from graphdh.recording.watching.watcher import WATCHER
from graphdh.runtime.backends.stock import windowed


class IndexList:
    """An index list, with its bytes as of the last call that used it.

    Its integers name cells, and are part of the op. Its other members, such as a wall's velocity,
    may change from call to call.
    """

    def __init__(self, buffer: Buffer, array: Array) -> None:
        self.buffer, self.array = buffer, ref(array)
        self.seen = _bytes_of(array)
        self.is_private = False
        """Whether the script cannot reach it, so that queued calls may write it."""

    def set_private(self, is_private: bool) -> None:
        """Nothing that is queued may use the list."""
        self.is_private = is_private

    def is_unchanged(self, array: Array) -> bool:
        """By the script."""
        return self.is_private or _bytes_of(array) == self.seen

    def note_change(self, array: Array) -> None:
        """Call this once nothing that is queued needs the old entries."""
        self.seen = _bytes_of(array)

    def names_same_cells(self, array: Array) -> bool:
        now = on_host(array)
        if now.shape != self.buffer.shape:
            return False
        then = np.frombuffer(self.buffer.contents, now.dtype).reshape(now.shape)
        if now.dtype.names is None:
            return np.array_equal(now, then)
        integers = (name for name in now.dtype.names if now.dtype[name].kind in "iu")
        return all(np.array_equal(now[name], then[name]) for name in integers)

    def is_current(self, array: Array) -> bool:
        return self.is_unchanged(array) or self.names_same_cells(array)

    def rewind(self, array: Array) -> Callable[[], None]:
        """Put back what queued calls saw, if the script has changed it. Gives the way forward."""
        if self.is_unchanged(array):
            return lambda: None
        now = _bytes_of(array)
        _set_bytes(array, self.seen)
        return partial(_set_bytes, array, now)

    def as_seen(self, array: Array) -> Array:
        """What queued calls saw, in an array that the script cannot write while they run."""
        if not self.is_private:
            _set_bytes(array := copy_of(array), self.seen)
        return array


def _bytes_of(array: Array) -> bytes:
    return on_host(array).tobytes()


def _set_bytes(array: Array, content: bytes) -> None:
    set_values(array, np.frombuffer(content, array.dtype).reshape(array.shape))


class Part:
    """A buffer of the script's own, or a window on it. Equal ones are one object, quick to hash."""

    __slots__ = ("buffer", "window")

    def __init__(self, buffer: Buffer, window: Window | None) -> None:
        self.buffer, self.window = buffer, window


class _Root:
    """An array that owns its memory. No other gets its buffers for as long as this lives."""

    __slots__ = ("__weakref__", "buffers", "parts", "watch")

    def __init__(self, watch: Callable[[], Array | None]) -> None:
        self.watch = watch
        """Kept alive so that it reports the array's end."""
        self.buffers: list[tuple[int, Buffer]] = []
        """Each with the address of its first cell. A view with other elements needs its own."""
        self.parts: dict[Hashable, Part] = {}
        """By a view's address and layout."""


_Layout: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], np.dtype[np.generic]]


class ForeignArrays:
    """The buffers of one recorder's foreign arrays, which it holds weakly."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers, self._names = buffers, ArrayNames()
        self._roots: dict[int, _Root] = {}
        self._passed: dict[int, tuple[Part, _Layout, object]] = {}
        """For each array object, with its layout then, which NumPy lets the script change."""
        self._private: dict[int, object] = {}
        """Those entries of `_passed` whose arrays were found to be private."""
        self._parts: dict[tuple[Buffer, Window | None], Part] = {}
        self._lists: dict[int, IndexList] = {}
        self._in_use: Counter[str] = Counter()
        """The names of the buffers whose arrays live."""

    def known(self, array: Array) -> Part | None:
        """What `part` gave for this very object, if that still holds. Any object may be asked."""
        passed = self._passed.get(id(array))
        return (
            passed[0] if passed and passed[1] == (array.shape, array.strides, array.dtype) else None
        )

    def shares_root_with(self, array: Array) -> bool:
        """Whether any of these arrays has the same owner."""
        return id(_outermost(array)) in self._roots

    def forget_objects(self) -> None:
        """A container has taken in an array of the script's, which may be one of these."""
        self._passed.clear()

    def part(self, array: Array, container: int, field: str, dimensions: int | None) -> Part:
        """The buffer that the array is, or is a window on.

        A new buffer is the `container`'s. It is named after the script's variable, or else after
        the `field` for which the array is passed, which has so many spatial `dimensions`.
        """
        owner, address = _outermost(array), address_of(array)
        root = self._roots.get(id(owner))
        if root is None:
            root = self._roots[id(owner)] = _Root(ref(owner, partial(self._end_root, id(owner))))
        layout = array.shape, array.strides, array.dtype
        part = root.parts.get((address, layout))
        if part is None:
            found = next(_windows(root, array, address), None)
            if found is None:
                WATCHER.stop()  # Its proof may take the array for one that no kernel uses.
                BARE_ROOTS[id(owner)] = owner
                self._private.clear()
                cells = cells_around(array, owner)
                side = Side.HOST if isinstance(array, np.ndarray) else Side.DEVICE
                name = self._names.name(array, field, self._in_use)
                spatial = dimensions if len(cells.shape) == len(array.shape) else None
                like = _buffer_like(container, name, side, cells, spatial, array.dtype)
                buffer = self._buffers.unowned(like)
                self._buffers.claim(buffer, root)
                self._in_use[name] += 1
                root.buffers.append((address + cells.offset, buffer))
                found = buffer, window_on(buffer, -cells.offset, array)
            part = self._parts.get(found) or self._parts.setdefault(found, Part(*found))
            root.parts[address, layout] = part
        self._passed[id(array)] = part, layout, ref(array, partial(self._passed.pop, id(array)))
        return part

    def part_of_known(self, view: Array) -> Part | None:
        """As `part`, if an earlier array has made its buffer."""
        root, address = self._roots.get(id(_outermost(view))), address_of(view)
        if root is None:
            return None
        key = address, (view.shape, view.strides, view.dtype)
        if key not in root.parts and (found := next(_windows(root, view, address), None)):
            root.parts[key] = self._parts.get(found) or self._parts.setdefault(found, Part(*found))
        return root.parts.get(key)

    def is_private(self, array: Array, part: Part) -> bool:
        """Whether only the script's own statements can reach it, and no other buffer shares it."""
        if (passed := self._passed.get(id(array))) and self._private.get(id(array)) is passed:
            return True
        root = self._buffers.owner(part.buffer)
        is_sole = isinstance(root, _Root) and len(root.buffers) == 1
        if not (is_sole and is_private(array) and not is_near_container(array)):
            return False
        if len(self._private) > 2 * len(self._passed):
            self._private.clear()
        self._private[id(array)] = passed
        return True

    def _end_root(self, key: int, _: object) -> None:
        self._names.forget(key)
        for _, buffer in self._roots.pop(key).buffers:
            self._in_use[buffer.array] -= 1
            if not self._in_use[buffer.array]:
                del self._in_use[buffer.array]

    def known_list(self, array: Array) -> IndexList | None:
        return self._lists.get(id(array))

    def new_list(self, array: Array, container: int, name: str, side: Side) -> IndexList:
        entries = on_host(array)
        zero_padded = np.zeros(entries.shape, entries.dtype)
        for member in entries.dtype.names or (...,):
            zero_padded[member] = entries[member]
        like = laid_out_as(array, Buffer(container, name, side, origin=Origin.INDEX_LIST))
        buffer = self._buffers.unowned(replace(like, contents=zero_padded.tobytes()))
        if id(array) not in self._lists:
            finalize(array, self._lists.pop, id(array))
        found = self._lists[id(array)] = IndexList(buffer, array)
        self._buffers.claim(buffer, found)
        return found


def whole_of(view: Array, buffer: Buffer, window: Window | None) -> Array:
    """All of the buffer on which the view is this window."""
    if window is None:
        return view
    return windowed(view, Window(-window.offset, buffer.shape + buffer.value_shape, buffer.strides))


def array_of(buffer: Buffer, owner: object) -> Array | None:
    """All of a foreign buffer, given its owner in `Buffers`. None if the script has dropped it."""
    if isinstance(owner, IndexList):
        return owner.array()
    if not isinstance(owner, _Root) or (root := owner.watch()) is None:
        return None
    start = next(address for address, each in owner.buffers if each == buffer)
    if not has_elements_of(root, buffer):
        return None
    if not isinstance(root, np.ndarray):
        return None if window_on(buffer, address_of(root) - start, root) else root
    cells = Window(start - address_of(root), buffer.shape + buffer.value_shape, buffer.strides)
    return windowed(root, cells)


def _outermost(array: Array) -> Array:
    """The last array in the chain of bases. Beyond it may be an owner without cells, like bytes."""
    base = base_of(array)
    while base is not None:
        array, base = base if is_array(base) else array, base_of(base)
    return array


def _windows(root: _Root, view: Array, address: int) -> Iterator[tuple[Buffer, Window | None]]:
    """The root's buffers that hold every cell of the view, each with the view's place in it."""
    for start, buffer in root.buffers:
        window = window_on(buffer, address - start, view)
        if has_elements_of(view, buffer) and (window is None or _holds(buffer, window)):
            yield buffer, window


def _holds(buffer: Buffer, window: Window) -> bool:
    shape = buffer.shape + buffer.value_shape
    low, high = span(shape, buffer.strides)
    if high - low + buffer.itemsize == buffer.nbytes:  # no gaps between its cells
        return lies_in(buffer, window)
    return slicing(shape, buffer.strides, window) is not None


@lru_cache(maxsize=256)
def _buffer_like(
    container: int,
    name: str,
    side: Side,
    cells: Window,
    dimensions: int | None,
    dtype: np.dtype[np.generic],
) -> Buffer:
    shape = tuple(map(int, cells.shape))
    like = laid_out_as(np.empty(0, dtype), Buffer(container, name, side, origin=Origin.FOREIGN))
    spatial = shape[:dimensions]
    return replace(like, shape=spatial, value_shape=shape[len(spatial) :], strides=cells.strides)
