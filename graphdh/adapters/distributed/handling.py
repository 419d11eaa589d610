"""The data handling of one rank, with the conventions of pystencils' `ParallelDataHandling`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NoReturn, SupportsIndex

import numpy as np
from pystencils import Field

from graphdh import records
from graphdh.adapters.distributed.store import DistributedArrays, DistributedStore
from graphdh.adapters.kernels.localize import cut_down
from graphdh.handling import GraphDataHandling
from graphdh.ir.block import Block
from graphdh.ir.buffer import Side
from graphdh.ir.region import Box
from graphdh.mpi import checkpoint, vtk
from graphdh.mpi.decomposition import NotDistributable, decompose
from graphdh.mpi.gathering import gathered, piece
from graphdh.mpi.selection import index_of, overlap, selected
from graphdh.mpi.world import RANK, SIZE, together
from graphdh.options import Options
from graphdh.recording import host_calls
from graphdh.recording.host_calls import cells_of
from graphdh.recording.scope import Scope

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "sum": operator.add,
    "min": np.minimum,
    "max": np.maximum,
}


class DistributedDataHandling(GraphDataHandling):
    """Its shape, fields, slices and offsets are the whole domain's. Its arrays are one block's."""

    _store_class = DistributedStore
    _store: DistributedStore
    _block: Block | None = None

    def _attach(self, options: Options, joined: Scope | None = None) -> None:
        super()._attach(replace(options, mpi=True), joined)
        first = decompose(self.shape, self.periodicity, SIZE, self.default_ghost_layers)
        store, block = self._store, first.of_rank(RANK)
        self._block = store.block = block
        cut_down(self, block.shape)
        store.domain, store.custom_data = block.shape, (self.custom_data_cpu, self.custom_data_gpu)
        store.periodicity = [
            w and n == 1 for w, n in zip(block.periodicity, block.grid, strict=True)
        ]
        self.__dict__.update(
            cpu_arrays=DistributedArrays(store, Side.HOST),
            gpu_arrays=DistributedArrays(store, Side.DEVICE),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._block.domain if self._block else super().shape

    @property
    def is_root(self) -> bool:
        return RANK == 0

    @property
    def world_rank(self) -> int:
        return RANK

    def log_on_root(self, *args: Any, level: str = "INFO") -> None:
        if self.is_root:
            self.log(*args, level=level)

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        raise NotDistributable(
            "under MPI, a data handling cannot be copied or pickled: use save_all"
        )

    def add_array(self, *args: Any, **kwargs: Any) -> Any:
        local = super().add_array(*args, **kwargs)
        layers = self.ghost_layers_of_field(local.name)
        shape = (*(length + 2 * layers for length in self.shape), *local.shape[self.dim :])
        # Kernels are generated again for the strides of a block, so these need only be in order.
        strides = [0] * len(shape)
        size = 1
        for axis in sorted(range(len(shape)), key=lambda axis: local.strides[axis]):
            strides[axis], size = size, size * shape[axis]
        field = Field(
            local.name, local.field_type, local.dtype, local.layout, shape, tuple(strides)
        )
        field.latex_name = local.latex_name
        self.fields[local.name] = field
        return field

    # Cells

    def iterate(
        self,
        slice_obj: Any = None,
        gpu: bool = False,
        ghost_layers: Any = True,
        inner_ghost_layers: Any = True,
    ) -> Iterator[Any]:
        """This rank's block, unless the slice misses it.

        Without a slice, it has no more inner ghost layers than outer ones.
        """
        outer, inner = self._layers(ghost_layers), self._layers(inner_ghost_layers)
        if slice_obj is None:
            inner = outer if inner_ghost_layers is True else min(inner, outer)
        layers, block = max(outer, inner if self._store.block.split else 0), self._store.block
        part = overlap(
            selected(slice_obj, self.shape, outer, layers), block.box(layers, outer, inner)
        )
        if all(part):
            for each in super().iterate(index_of(part, block.held(layers)), gpu, layers):
                each._offset = tuple(axis.start - layers for axis in part)
                yield each

    def _layers(self, given: Any) -> int:
        if isinstance(given, str):
            return int(self.ghost_layers_of_field(given))
        return int(self.default_ghost_layers if given is True else given)

    def _box(self, name: str, slice_obj: Any, layers: int | bool) -> Box:
        own = self.ghost_layers_of_field(name)
        return selected(slice_obj, self.shape, own if layers is True else min(layers, own), own)

    def _selected(self, name: str, slice_obj: Any, layers: int | bool, inner: int | bool) -> Any:
        """For `fill`: every cell held here of those that a serial one takes."""
        storage = self._store.shelves[Side.HOST][name]
        held = self._store.block.held(storage.buffer.ghost_layers)
        box = self._box(name, slice_obj, inner is True or layers)
        return storage.array[index_of(overlap(box, held), held)]

    def gather_array(self, name: str, slice_obj: Any = None, *flags: Any, **named: Any) -> Any:
        """A read-only copy on the root, or with `all_gather` on every rank. Elsewhere, None."""
        # The third parameter is what it is in the class that the script was written for.
        order = ("ghost_layers",) if self._stock_class else ("all_gather", "ghost_layers")
        named |= dict(zip(order, flags, strict=False))
        space = None if slice_obj is None else slice_obj[: self.dim]
        box = self._box(name, space, named.get("ghost_layers", False))
        storage, values = self._store.shelves[Side.HOST][name], (slice_obj or ())[self.dim :]
        record = records.DataTransfer(self.fields[name], records.DataTransferKind.HOST_GATHER)
        return host_calls.perform(
            self._store,
            "gather_array",
            lambda _: record,
            partial(gathered, storage, box, values, named.get("all_gather", False)),
            reads={name: cells_of(piece(storage, box, values)[1])},
        )

    # Reductions

    def _extremum(
        self,
        what: str,
        find: Callable[..., Any],
        name: str,
        slice_obj: Any = None,
        ghost_layers: int | bool = False,
        inner_ghost_layers: int | bool = False,
        reduce: bool = True,
    ) -> Any:
        box = self._box(name, slice_obj, inner_ghost_layers is True or ghost_layers)
        _, cells = piece(self._store.shelves[Side.HOST][name], box)

        def extremum() -> Any:
            own = [getattr(np, what)(cells)] if cells.size else []
            if reduce:
                return getattr(np, what)(together().allreduce(own))
            return own[0] if own else None

        record, reads = records.Reduction(self.fields.get(name), what), {name: cells_of(cells)}
        return host_calls.perform(self._store, what, lambda _: record, extremum, reads=reads)

    def reduce_float_sequence(self, sequence: Any, operation: str, all_reduce: bool = False) -> Any:
        return _reduced(super().reduce_float_sequence(sequence, operation), operation, all_reduce)

    def reduce_int_sequence(self, sequence: Any, operation: str, all_reduce: bool = False) -> Any:
        return _reduced(super().reduce_int_sequence(sequence, operation), operation, all_reduce)

    # Files

    def create_vtk_writer(
        self, file_name: str, data_names: Sequence[str], ghost_layers: int | bool = False
    ) -> Callable[[int], None]:
        return self._piece_writer(file_name, data_names, ghost_layers, vtk.cell_data)

    def create_vtk_writer_for_flag_array(
        self, file_name: str, data_name: str, masks_to_name: Any, ghost_layers: int | bool = False
    ) -> Callable[[int], None]:
        convert = partial(vtk.flag_data, masks_to_name)
        return self._piece_writer(file_name, [data_name], ghost_layers, convert)

    def _piece_writer(
        self, path: str, names: Sequence[str], layers: int | bool, convert: vtk.Conversion
    ) -> Callable[[int], None]:
        def write(step: int) -> None:
            shelf = self._store.shelves[Side.HOST]
            outer = min(map(self.ghost_layers_of_field, names)) if layers is True else int(layers)
            arrays = {n: piece(shelf[n], self._box(n, None, outer))[1] for n in names}
            vtk.write(f"{path}_{int(step):08d}", self._store.block, outer, arrays, convert)

        return self._vtk_writer(write, path, names, layers)

    def save_all(
        self, filename: Any, compressed: bool = True, synchronise_data: bool = True
    ) -> None:
        """Write the one file that a serial run would."""
        shelf = self._store.shelves[Side.HOST]
        for name in shelf if synchronise_data else ():
            self.to_cpu(name)
        save = partial(checkpoint.save, filename, shelf, compressed)
        self._file_call("save_all", filename, save, "reads", list(shelf))

    def load_all(self, filename: Any, synchronise_data: bool = True) -> None:
        """Read what any number of ranks have saved, or a serial run."""
        shelf = self._store.shelves[Side.HOST]
        names = checkpoint.loadable(filename, shelf)
        load = partial(checkpoint.load, filename, {name: shelf[name] for name in names})
        self._file_call("load_all", filename, load, "writes", names)
        for name in names if synchronise_data else ():
            self.to_gpu(name)


def _reduced(values: Any, operation: str, everywhere: bool) -> Any:
    if operation.lower() not in _OPERATIONS:
        raise NotDistributable(f"cannot reduce by {operation!r}: use 'sum', 'min' or 'max'")
    reduce = together().allreduce if everywhere else together().reduce
    return reduce(values, _OPERATIONS[operation.lower()])


def distribute(handling: GraphDataHandling) -> None:
    """Turn a handling that is not yet initialised into a distributed one."""
    kind: type = type(handling)
    handling.__class__ = _distributed(kind)


@cache
def _distributed(kind: type) -> type:
    if issubclass(DistributedDataHandling, kind):
        return DistributedDataHandling
    if issubclass(kind, DistributedDataHandling):
        return kind
    return type(kind.__name__, (kind, DistributedDataHandling), {"__module__": kind.__module__})
