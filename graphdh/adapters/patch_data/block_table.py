"""One rank's arrays of a `PatchData` under MPI. Importing this starts MPI.

A field may have no ghost layers, or like a lattice have them at one side only. A block needs room
for its neighbours' cells all the same. So layers are added to its array until it has as many at
every side, one at least, and is then like a data handling's. The script never sees those:

    the serial lattice        0 1 2 3 4 5 g
    rank 0                  + 0 1 2 3               +: an added layer, g: the lattice's own halo
    rank 1                        2 3 4 5 g
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import sympy as sp
from pystencils.codegen import Kernel as StockKernel
from pystencils.grids import IField, PatchData
from pystencils.jit import KernelWrapper

from graphdh.adapters.container import KernelExchanges
from graphdh.adapters.distributed.exchange import exchange_call, passing_on_call
from graphdh.adapters.distributed.requests import REQUESTS
from graphdh.adapters.distributed.table import backlog_of
from graphdh.adapters.kernels.launch import Passed
from graphdh.adapters.patch_data.block_calls import block_call
from graphdh.adapters.patch_data.table import PatchTable, starts_at_zero
from graphdh.arrays import Array
from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Margins, Name, Origin, Side
from graphdh.ir.ops import Exchange
from graphdh.mpi.arrays import GlobalArray, local_array, local_arrays
from graphdh.mpi.decomposition import NotDistributable, decompose, require_thickness
from graphdh.mpi.meetings import together
from graphdh.mpi.world import RANK, SIZE
from graphdh.recording.call import Scalars
from graphdh.recording.memory import laid_out_as, locate
from graphdh.recording.recorder import Recorder

_SPECIMEN_CELLS = 2
"""Along each axis. With fewer, the strides would not show the order of the axes."""
_SIZES = ("_num_cells", "_num_vertices")


class _Cut(NamedTuple):
    """How a field's serial array lies on this rank."""

    block: Block
    layers: int
    added_layers: Margins


class BlockPatchTable(PatchTable):
    """Its fields are cut into blocks. Each rank has all of its scalars and reductions."""

    is_distributed = True

    def __init__(self, recorder: Recorder, data: PatchData) -> None:
        if not (data.target.is_cpu() or data.target.is_gpu()):
            raise NotDistributable(
                f"under MPI, a PatchData cannot have the target {data.target.name}"
            )
        with recorder.lock:
            together("a new PatchData", data.num_cells)
        super().__init__(recorder, data.dimensionality)
        self._domains = {"CELLS": data.num_cells, "VERTICES": data.num_vertices}
        self._zeros = data.array_module.zeros
        self._cuts: dict[str, _Cut] = {}
        self._shrunk = ExitStack()
        self.borrowing = backlog_of(recorder).borrowing
        REQUESTS.add(self)

    # Arrays

    @contextmanager
    def adding(self, data: PatchData) -> Iterator[None]:
        """Stock allocates only a specimen, from which the block's array takes its layout."""
        with self._shrunk as shrunk:
            shrunk.callback(vars(data).update, {name: getattr(data, name) for name in _SIZES})
            vars(data).update(dict.fromkeys(_SIZES, (_SPECIMEN_CELLS,) * self._dimensions))
            yield

    def allocate_uniform(self, name: Name, array: Array, is_zero: bool) -> None:
        self._shrunk.close()  # The field's own code may run next.
        super().allocate_uniform(name, self._like(name, array) if is_zero else array, is_zero)

    def _like(self, name: Name, specimen: Array) -> Array:
        field = cast("IField", self._keys[name.array])
        bare = laid_out_as(specimen, Buffer(self.number, name.array, name.side))
        small = super().describe(bare)
        if any(len(axis) != _SPECIMEN_CELLS for axis in small.inner_ranges):
            raise _own_class(name.array)
        block = decompose(self._domains[field.grid.placement.name], (), SIZE, 1).of_rank(RANK)
        layers = max(1, *map(max, small.margins))
        require_thickness(block, name.array, layers)
        added = tuple((layers - below, layers - above) for below, above in small.margins)
        self._cuts[name.array] = _Cut(block, layers, added if any(map(any, added)) else ())
        shape = (*(length + 2 * layers for length in block.shape), *small.value_shape)
        order = sorted(range(len(shape)), key=lambda axis: -specimen.strides[axis])
        zeros = self._zeros([shape[axis] for axis in order], specimen.dtype)
        return cast("Array", zeros.transpose([order.index(axis) for axis in range(len(shape))]))

    def describe(self, buffer: Buffer) -> Buffer:
        name, count = buffer.array, self._dimensions
        if isinstance(key := self._keys[name], sp.Symbol):
            return super().describe(buffer)
        if buffer.origin is Origin.FOREIGN:
            if hasattr(key, "create_ndarray") and not starts_at_zero(key):
                raise _own_class(name)
            raise NotDistributable(
                f"under MPI, the field {name!r} cannot be given an array of the script's or of "
                f"another PatchData. Add the field, and copy the values: data[{name}][...] = values"
            )
        block, layers, added = self._cuts[name]
        return replace(
            buffer,
            shape=buffer.shape[:count],
            value_shape=buffer.shape[count:],
            ghost_layers=layers,
            block=block,
            added_layers=added,
            patch=True,
        )

    def get(self, array: str, side: Side) -> Array:
        local, buffer = super().get(array, side), self.names[side][array].buffer
        if self.is_direct or not buffer.block:
            return local
        return cast("Array", GlobalArray(array, local, buffer))

    def as_numpy(self, name: Name, stock: Callable[[], object]) -> object:
        """The serial array on every rank, since a `PatchData` has no word for the root."""
        memory = self.names[name.side][name.array]
        if not (buffer := memory.buffer).block:
            return super().as_numpy(name, stock)
        return super().as_numpy(
            name, lambda: np.array(GlobalArray(name.array, memory.array, buffer))
        )

    def stored(self, value: object) -> object:
        return local_array(value)

    def replace(self, name: Name, array: Array | None, origin: Origin = Origin.FOREIGN) -> None:
        if array is not None and (place := locate(array)) and place.memory.table() is self:
            self._require_alike(name, place.memory.buffer)
        super().replace(name, array, origin)

    def swap(self, subject: Hashable, first: Name, second: Name) -> None:
        self._require_alike(first, self.names[second.side][second.array].buffer)
        super().swap(subject, first, second)

    def _require_alike(self, name: Name, buffer: Buffer) -> None:
        cut = _Cut(buffer.block, buffer.ghost_layers, buffer.added_layers) if buffer.block else None
        if self._cuts.get(name.array) != cut:
            raise NotDistributable(
                f"under MPI, {name.array!r} cannot take the array of {buffer.array!r}: add both "
                "as fields on the same grid, with the same ghost layers"
            )

    # Kernels

    unwrapped = staticmethod(local_arrays)

    def executable(
        self,
        wrapper: KernelWrapper,
        passed: Mapping[str, Passed],
        given: Mapping[str, Array],
        fixed: Scalars,
    ) -> tuple[StockKernel, Callable[..., None]]:
        if call := block_call(wrapper, passed, fixed):
            return call.executable(wrapper)
        return super().executable(wrapper, passed, given, fixed)

    def exchanges_for(
        self, wrapper: KernelWrapper, passed: Mapping[str, Passed], fixed: Scalars
    ) -> KernelExchanges:
        if not (call := block_call(wrapper, passed, fixed)):
            return KernelExchanges()
        instead = (
            Exchange(
                passed[field].operand,
                copies,
                passed[field].buffer.itemsize,
                call.name,
                is_kernel_call=not number,
                wraps=wraps,
            )
            for number, (field, copies, wraps) in enumerate(call.instead)
        )
        return KernelExchanges(
            tuple(exchange_call(self, op) for op in instead),
            tuple(passing_on_call(self, passed[f].operand, each) for f, each in call.after.items()),
        )


def _own_class(name: str) -> NotDistributable:
    return NotDistributable(
        f"under MPI, the field {name!r} cannot be cut into blocks, since its class makes or views "
        "its array in a way of its own. Use a TensorField, a StaggeredField or a Lattice"
    )
