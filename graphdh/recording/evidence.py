"""What the script did through a view, told by comparing values."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from graphdh.arrays import HostArray, on_host
from graphdh.ir.buffer import Buffer
from graphdh.ir.region import EMPTY, Region
from graphdh.recording.memory import BufferMemory

_MOST_EDGES = 100_000
"""Past this, a scattered change is widened to its bounding box, which is quick to build."""
_SMALL = 1 << 17
"""Up to so many values, building the regions takes longer than comparing, so they are kept."""
_OUTCOMES_KEPT = 16
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (2, 4, 8)}


class _Known(NamedTuple):
    sources: NDArray[np.intp]
    ghosts: NDArray[np.intp]
    """The ghost cells that mirror those, both by their number in the order of memory."""
    outcomes: dict[tuple[bytes, bytes], tuple[Region, Region]]

    @staticmethod
    def of(values: HostArray, buffer: Buffer) -> _Known:
        numbers = np.empty_like(values, np.intp)
        numbers.ravel("K")[:] = np.arange(values.size)
        cells = _components_first(numbers, buffer)
        copies = [copy for copy in buffer.mirrors if copy.peer is None and copy.destination]
        sources, ghosts = (
            np.concatenate(
                [np.empty(0, np.intp), *(cells[_slices(r.bounds())].ravel() for r in ends)]
            )
            for ends in ([each.source for each in copies], [each.destination for each in copies])
        )
        return _Known(sources, ghosts, {})


_KNOWN: WeakKeyDictionary[BufferMemory, _Known] = WeakKeyDictionary()


def snapshot(memory: BufferMemory) -> HostArray:
    return _bits(memory).copy("K")


def compare(memory: BufferMemory, before: HostArray) -> tuple[Region, Region]:
    """The cells that differ from the snapshot, and the ghost cells that equal what they mirror."""
    now = _bits(memory)
    if now.size > _SMALL:
        return _compared(now, before, memory.buffer)
    known = _KNOWN.get(memory) or _KNOWN.setdefault(memory, _Known.of(now, memory.buffer))
    flat = now.ravel("K")
    differ, mirror = flat != before.ravel("K"), flat[known.sources] == flat[known.ghosts]
    key = np.packbits(differ).tobytes(), mirror.tobytes()
    if (outcome := known.outcomes.get(key)) is None:
        if len(known.outcomes) >= _OUTCOMES_KEPT:
            known.outcomes.clear()
        outcome = known.outcomes[key] = _compared(now, before, memory.buffer)
    return outcome


def _compared(now: HostArray, before: HostArray, buffer: Buffer) -> tuple[Region, Region]:
    changed = _region(_components_first(now != before, buffer))
    cells = _components_first(now, buffer) if buffer.mirrors else now
    mirrored = []
    for copy in buffer.mirrors:
        if copy.peer is None and copy.destination:
            source, ghosts = copy.source.bounds(), copy.destination.bounds()
            equal = cells[_slices(source)] == cells[_slices(ghosts)]
            mirrored.append(Region.of_mask(equal).shifted([axis.start for axis in ghosts]))
    return changed, Region.union(mirrored)


def few_changes(now: HostArray, before: HostArray, buffer: Buffer) -> Region:
    """The cells that differ, unless those are more than an eighth."""
    differ = _components_first((now != before) & ((now == now) | (before == before)), buffer)
    return _region(differ) if 8 * np.count_nonzero(differ) < differ.size else EMPTY


def matching(memory: BufferMemory, other: BufferMemory, *, partly: bool) -> Region:
    """The cells that have the same values on both sides: all or none, unless `partly`."""
    ours, theirs = _bits(memory), _bits(other)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return EMPTY
    equal = _components_first(ours == theirs, memory.buffer)
    if equal.all():
        return memory.buffer.cells
    return Region.of_mask(equal) if partly and not _is_scattered(equal) else EMPTY


def _bits(memory: BufferMemory) -> HostArray:
    """The values as integers, so that NaN equals itself."""
    values = on_host(memory.array)
    unsigned = _UNSIGNED.get(values.itemsize) if values.dtype.kind == "f" else None
    return values if unsigned is None else values.view(unsigned)


def _components_first(values: HostArray, buffer: Buffer) -> HostArray:
    return np.moveaxis(values.reshape(*buffer.shape, buffer.components), -1, 0)


def _slices(box: tuple[range, ...]) -> tuple[slice, ...]:
    return tuple(slice(axis.start, axis.stop) for axis in box)


def _is_scattered(mask: NDArray[np.bool_]) -> bool:
    edges = np.count_nonzero(mask[..., 1:] != mask[..., :-1])
    return bool(edges > _MOST_EDGES + 2 * mask[..., 0].size)


def _region(mask: NDArray[np.bool_]) -> Region:
    if not _is_scattered(mask):
        return Region.of_mask(mask)
    axes = range(mask.ndim)
    present = (np.flatnonzero(mask.any(axis=tuple(a for a in axes if a != axis))) for axis in axes)
    return Region.box(*(range(int(at[0]), int(at[-1]) + 1) for at in present))
