"""What the script did through a view, told by comparing values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.buffer import Buffer
from graphdh.ir.region import EMPTY, Region
from graphdh.recording.storage import Storage, on_host

_MOST_EDGES = 100_000
"""Past this, a scattered change is widened to its bounding box, which is quick to build."""


def snapshot(storage: Storage) -> NDArray[Any]:
    return _bits(storage).copy("K")


def compare(storage: Storage, before: NDArray[Any]) -> tuple[Region, Region]:
    """The cells that differ from the snapshot, and the ghost cells that equal what they mirror."""
    now, buffer = _bits(storage), storage.buffer
    changed = _region(_components_first(now != before, buffer))
    cells = _components_first(now, buffer) if buffer.mirrors else now
    mirrored = []
    for copy in buffer.mirrors:
        if copy.peer is None and copy.destination:
            source, ghosts = copy.source.bounds(), copy.destination.bounds()
            equal = cells[_slices(source)] == cells[_slices(ghosts)]
            mirrored.append(Region.of_mask(equal).shifted([axis.start for axis in ghosts]))
    return changed, Region.union(mirrored)


def matching(storage: Storage, twin: Storage, *, partly: bool) -> Region:
    """The cells that have the same values on both sides: all or none, unless `partly`."""
    ours, theirs = _bits(storage), _bits(twin)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return EMPTY
    equal = _components_first(ours == theirs, storage.buffer)
    if equal.all():
        return storage.buffer.cells
    return Region.of_mask(equal) if partly and not _is_scattered(equal) else EMPTY


def _bits(storage: Storage) -> NDArray[Any]:
    """The values as integers, so that NaN equals itself."""
    values = on_host(storage.array)
    plain = values.dtype.kind == "f" and values.itemsize in (2, 4, 8)
    return values.view(f"u{values.itemsize}") if plain else values


def _components_first(values: NDArray[Any], buffer: Buffer) -> NDArray[Any]:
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
