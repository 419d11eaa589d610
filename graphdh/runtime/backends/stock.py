"""Runs ops as stock pystencils does: through its compiled kernels, and NumPy's assignments.

Plain recording runs its calls through `prepare` too, so this file imports no pass and no planning.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import TypeAlias, assert_never

import numpy as np

from graphdh import gpu
from graphdh.arrays import Array, HostArray
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Copy, Side
from graphdh.ir.region import Region
from graphdh.ir.totals import launches_of
from graphdh.positions import flat_view, positions_in
from graphdh.runtime.backends.interface import Action, Code, Run, Stretch
from graphdh.runtime.resources import ArrayHandler, DeviceExchange, Resources

__all__ = [
    "Action",
    "ArrayHandler",
    "Resources",
    "StockBackend",
    "copier",
    "indices",
    "prepare",
    "windowed",
    "with_slot",
]

Index: TypeAlias = tuple[int | slice, ...]

_CELLS_A_CALL = 100


class StockBackend:
    """Supports any op that stays on one rank, and leaves loops to the driver."""

    def supports(self, stretch: Stretch) -> bool:
        return all(isinstance(each, ops.Op) and not each.has_peers for each in stretch.stages)

    def compile(self, stretch: Stretch) -> Code:
        return _Code([stage for stage in stretch.stages if isinstance(stage, ops.Op)])


class _Code(Code):
    def __init__(self, body: Sequence[ops.Op]) -> None:
        # An unrolled loop holds each op several times, and preparing one may take many views.
        numbers: dict[ops.Op, int] = {}
        self._order = [numbers.setdefault(op, len(numbers)) for op in body]
        self._distinct = list(numbers)
        self._uses_device = any(map(launches_of, numbers))

    def bind(self, run: Run) -> list[Action]:
        actions = [with_slot(op, run) for op in self._distinct]
        in_order = [actions[number] for number in self._order]
        if self._uses_device:
            launches = [device_launches(op, run.resources) for op in self._distinct]
            in_order.append(partial(run.count_launches, sum(launches[n] for n in self._order)))
        return in_order


def with_slot(op: ops.Op, run: Run) -> Action:
    """A function that runs an op of a plan once, with the next scalars from its slot."""
    action, slot = prepare(op, run.resources), op.slot
    if slot is None:
        return action
    keywords = run.keywords[slot]
    return lambda: action(**next(keywords))


def prepare(op: ops.Op, resources: Resources) -> Action:
    """A function that runs the resolved op once, each time it is called.

    Its keywords override the op's scalars, and a launch's arrays by their fields' names. A launch
    must get those arrays that `resources` lacks in that way.
    """
    arrays = resources.arrays
    match op:
        case ops.Launch():
            passed = {
                argument.field: windowed(array, argument.window)
                for argument in op.arguments
                if (array := arrays.get(argument.effect.buffer)) is not None
            }
            return partial(resources.kernels[op.kernel], **passed, **dict(op.scalars))
        case ops.Allocate() | ops.Bind() | ops.Swap():
            return _nothing
        case ops.Exchange():
            buffer = op.effects[0].buffer
            array = arrays[buffer]
            if op.has_peers and resources.with_peers:
                return resources.with_peers(op, array)
            if kernels := _stock_exchange(op, resources):
                return partial(kernels.run, array)
            return _gatherer(array, buffer, op.copies) or copier(
                array, op.copies, buffer.value_shape
            )
        case ops.Fill():
            buffer = op.effects[0].buffer
            views = [arrays[buffer][index] for index in indices(op.cells, buffer.value_shape)]
            return partial(_on_device_of(arrays[buffer], _filler(views)), **dict(op.scalars))
        case ops.Transfer():
            source, target = (arrays[effect.buffer] for effect in op.effects)
            assert resources.array_handler is not None
            if op.upload:
                return partial(_upload, resources.array_handler, target, source)
            return partial(resources.array_handler.download, source, target)
        case ops.View() | ops.HostCall() | ops.CustomData() | ops.Opaque():
            return partial(resources.on_external, op) if resources.on_external else _nothing
        case _:
            assert_never(op)


def copier(array: Array, copies: tuple[Copy, ...], value_shape: tuple[int, ...]) -> Action:
    """A function that makes the copies within `array`, in order."""
    views = [(array[to], array[source]) for source, to in _index_pairs(copies, value_shape)]

    def copy() -> None:
        for to, source in views:
            to[...] = source

    return _on_device_of(array, copy)


def _stock_exchange(op: ops.Exchange, resources: Resources) -> DeviceExchange | None:
    """The exchange that `op` is, or was trimmed from. On a device, fewer calls beat fewer cells."""
    buffer = op.effects[0].buffer
    candidates = {
        each.op.copies: each
        for each in resources.exchanges
        if each.op.site == op.site and each.serves(buffer) and _is_part(op.copies, each.op.copies)
    }
    only = next(iter(candidates.values())) if len(candidates) == 1 else None
    return candidates.get(op.copies, only)


@lru_cache(maxsize=256)
def _is_part(copies: tuple[Copy, ...], whole: tuple[Copy, ...]) -> bool:
    return bool(copies) and all(
        any(copy.offset == each.offset and copy.source <= each.source for each in whole)
        for copy in copies
    )


def _on_device_of(array: Array, action: Action) -> Action:
    device = gpu.gpu_of(array)
    if not device:
        return action

    def run(**scalars: float) -> None:
        with device.entered():
            action(**scalars)

    return run


def device_launches(op: ops.Op, resources: Resources) -> int:
    """The kernels and copies that `prepare`'s function issues to a device."""
    if not (isinstance(op, ops.Exchange) and op.target.side is Side.DEVICE):
        return launches_of(op)
    if kernels := _stock_exchange(op, resources):
        return len(kernels.op.copies)
    return len(_index_pairs(op.copies, op.effects[0].buffer.value_shape))


def _gatherer(array: Array, buffer: Buffer, copies: tuple[Copy, ...]) -> Action | None:
    """Makes many small copies in one NumPy call, since a call costs as much as a hundred cells."""
    if type(array) is not np.ndarray or array.strides != buffer.strides:
        return None
    positions = _gathered_positions(
        copies, buffer, buffer.strides, buffer.value_shape, buffer.itemsize
    )
    if positions is None:
        return None
    flat, (sources, destinations) = flat_view(array), positions

    def copy() -> None:
        flat[destinations] = flat[sources]

    return copy


@lru_cache(maxsize=256)
def _gathered_positions(
    copies: tuple[Copy, ...], buffer: Buffer, *layout: object
) -> tuple[HostArray, HostArray] | None:
    """None if slices are faster, or if the order of the copies matters.

    The `layout` is passed because equal buffers of two traces may differ in it.
    """
    cells = sum(copy.destination.size for copy in copies)
    ascending = all(stride > 0 and stride % buffer.itemsize == 0 for stride in buffer.strides)
    if not (ascending and 0 < cells < _CELLS_A_CALL * (len(copies) - 2)):
        return None
    sources = np.concatenate([positions_in(buffer, copy.source) for copy in copies])
    destinations = np.concatenate([positions_in(buffer, copy.destination) for copy in copies])
    if len(set(destinations.tolist()) - set(sources.tolist())) < cells:
        return None
    return sources, destinations


def indices(region: Region, value_shape: tuple[int, ...]) -> Iterator[Index]:
    """NumPy indices that together select the region. Each gives a view."""
    for components, *space in region.boxes():
        cells = tuple(slice(axis.start, axis.stop) for axis in space)
        if len(components) == math.prod(value_shape):
            yield cells
        elif len(value_shape) == 1:
            yield (*cells, slice(components.start, components.stop))
        else:
            for component in components:
                yield cells + tuple(map(int, np.unravel_index(component, value_shape)))


def windowed(array: Array, window: ops.Window | None) -> Array:
    """The view of an array that `window` describes."""
    if window is None:
        return array
    if not isinstance(array, np.ndarray):
        view: Array = gpu.view(array, window.offset, window.shape, window.strides)
        return view
    strided = np.lib.stride_tricks.as_strided
    first = strided(array, (2,), (window.offset,))[1:]
    return strided(first, window.shape, window.strides)


@lru_cache(maxsize=256)
def _index_pairs(
    copies: tuple[Copy, ...], value_shape: tuple[int, ...]
) -> list[tuple[Index, Index]]:
    return [
        pair
        for copy in copies
        for pair in zip(
            indices(copy.source, value_shape), indices(copy.destination, value_shape), strict=True
        )
    ]


def _filler(views: Sequence[HostArray]) -> Action:
    def fill(value: float) -> None:
        for view in views:
            view.fill(value)

    return fill


def _upload(handler: ArrayHandler, target: Array, source: Array) -> None:
    handler.upload(target, source)
    # From pinned memory CuPy uploads in the background, and the download that made the host wait
    # for that may have been optimised away.
    if device := gpu.gpu_of(target):
        device.wait()


def _nothing() -> None:
    pass
