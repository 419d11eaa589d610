"""Runs a resolved program on real arrays, op by op, through stock kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeAlias, assert_never

import numpy as np

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.column import Column
from graphdh.ir.kernel import Kernel
from graphdh.ir.loops import iteration
from graphdh.ir.program import walk
from graphdh.ir.region import Region

Index: TypeAlias = tuple[int | slice, ...]
Action: TypeAlias = Callable[[], object]


@dataclass(frozen=True)
class Resources:
    """The live objects behind a program's plain data."""

    arrays: Mapping[Buffer, Any]
    """A NumPy array for each host buffer; a CuPy or simulated array for each device buffer."""
    kernels: Mapping[Kernel, Callable[..., None]]
    array_handler: Any = None
    """Makes the transfers, as pystencils' `GPUArrayHandler` does."""
    on_external: Callable[[ops.Op], None] | None = None
    """Stands in for the script at each external op, such as a view or a gather."""


def interpret(body: Iterable[ops.Node], resources: Resources) -> None:
    for node in body:
        if isinstance(node, ops.Loop):
            interpret_loop(node, range(node.count), resources)
        else:
            prepare(node, resources)()


def interpret_loop(loop: ops.Loop, indices: range, resources: Resources) -> None:
    """Run some of a loop's iterations."""
    if any(isinstance(v, Column) for op, _ in walk(loop.body) for _, v in op.scalars):
        for index in indices:
            interpret(iteration(loop, index), resources)
        return
    actions = [
        partial(interpret, (node,), resources)
        if isinstance(node, ops.Loop)
        else prepare(node, resources)
        for node in loop.body
    ]
    for _ in indices:
        for action in actions:
            action()


def prepare(op: ops.Op, resources: Resources) -> Action:
    """A function that runs the op once, each time it is called."""
    buffers = [effect.buffer for effect in op.effects]
    match op:
        case ops.Allocate() | ops.Bind() | ops.Swap():
            return _nothing
        case ops.Fill():
            array = resources.arrays[buffers[0]]
            views = [array[index] for index in indices(op.cells, buffers[0].value_shape)]
            return lambda: [view.fill(dict(op.scalars)["value"]) for view in views]
        case ops.Transfer():
            source, target = (resources.arrays[buffer] for buffer in buffers)
            if op.upload:
                return partial(_upload, resources.array_handler, target, source)
            return partial(resources.array_handler.download, source, target)
        case ops.Exchange():
            return copier(resources.arrays[buffers[0]], op.copies, buffers[0].value_shape)
        case ops.Launch():
            arrays = {
                argument.field: windowed(resources.arrays[buffer], argument.window)
                for argument, buffer in zip(op.arguments, buffers, strict=True)
            }
            return partial(resources.kernels[op.kernel], **arrays, **dict(op.scalars))
        case ops.View() | ops.HostCall() | ops.CustomData() | ops.Opaque():
            return partial(resources.on_external, op) if resources.on_external else _nothing
        case _:
            assert_never(op)


def copier(array: Any, copies: tuple[Copy, ...], value_shape: tuple[int, ...]) -> Action:
    """A function that makes the copies within `array`, in order."""
    views = [(array[to], array[source]) for source, to in _index_pairs(copies, value_shape)]

    def copy() -> None:
        for to, source in views:
            to[...] = source

    return copy


def indices(region: Region, value_shape: tuple[int, ...]) -> Iterator[Index]:
    """NumPy indices that together select the region. Each gives a view."""
    for components, *space in region.boxes():
        cells = tuple(slice(axis.start, axis.stop) for axis in space)
        if len(components) == np.prod(value_shape):
            yield cells
        elif len(value_shape) == 1:
            yield (*cells, slice(components.start, components.stop))
        else:
            for component in components:
                yield cells + tuple(map(int, np.unravel_index(component, value_shape)))


def windowed(array: Any, window: ops.Window | None) -> Any:
    """The view of a NumPy or simulated array that `window` describes."""
    if window is None:
        return array
    if not isinstance(array, np.ndarray):
        return type(array)(windowed(array.memory, window))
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


def _upload(handler: Any, target: Any, source: Any) -> None:
    handler.upload(target, source)
    # From pinned memory CuPy uploads in the background, and the download that made the host wait
    # for that may have been optimised away.
    if device := getattr(target, "device", None):
        device.synchronize()


def _nothing() -> None:
    pass
