"""The data handling of one rank, with the conventions of pystencils' `ParallelDataHandling`."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from sys import _getframe
from types import SimpleNamespace
from typing import NoReturn, SupportsIndex, TextIO, cast

import numpy as np
import pystencils.datahandling
from pystencils import Field
from pystencils.datahandling.blockiteration import SerialBlock

from graphdh.adapters.clocks import clock_patch
from graphdh.adapters.data_handling.handling import GraphDataHandling
from graphdh.adapters.data_handling.host_methods import File, Slices
from graphdh.adapters.distributed.boundaries import boundary_patches
from graphdh.adapters.distributed.boundary_data import boundary_data_patches
from graphdh.adapters.distributed.randomness import draws_in_loop, shared_entropy
from graphdh.adapters.distributed.serial_loops import means_whole_domain
from graphdh.adapters.distributed.slices import selected
from graphdh.adapters.distributed.table import BlockMapping, BlockTable, compile_for_blocks
from graphdh.adapters.distributed.whole_block import WholeBlock
from graphdh.adapters.kernels.localize import localize_patches
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.adapters.scope import Scope
from graphdh.arrays import Array, HostArray
from graphdh.ir.block import Block
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Within
from graphdh.ir.region import Box
from graphdh.mpi import checkpoint, vtk
from graphdh.mpi.cards import take_card
from graphdh.mpi.decomposition import NotDistributable, decompose
from graphdh.mpi.ending import end_job_with_script
from graphdh.mpi.gathering import for_script, gathered, piece
from graphdh.mpi.meetings import on_all_ranks, together
from graphdh.mpi.selection import index_of, overlap
from graphdh.mpi.world import MPI, RANK, SIZE
from graphdh.options import Options
from graphdh.recording.host_calls import cells_of, host_call
from graphdh.recording.sites import is_users, makes_calls_within

_OPERATIONS: dict[str, Callable[..., object]] = {
    "sum": operator.add,
    "min": np.minimum,
    "max": np.maximum,
}


class DistributedDataHandling(GraphDataHandling):
    """Its shape, fields, slices and offsets are the whole domain's. Its arrays are one block's."""

    _table_class = BlockTable
    _mapping_class = BlockMapping
    _is_parallel = True
    _table: BlockTable
    _block: Block | None = None
    _gave_whole_domain = False
    """Whether the script's last `iterate` did. What it has summed there needs no reducing."""

    def _start_recording(self, options: Options, scope: Scope | None) -> None:
        first = decompose(self.shape, self.periodicity, SIZE, self.default_ghost_layers)
        self._block = first.of_rank(RANK)
        self._domainSize = self._block.shape  # Stock allocates and slices by this.
        super()._start_recording(replace(options, mpi=True), scope)
        hold_distribution(self._table.scope)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._block.domain if self._block else super().shape

    @property
    def _as_serial(self) -> bool:
        return self._table.recorder.options.as_serial

    @property
    def is_root(self) -> bool:
        return RANK == 0

    @property
    def world_rank(self) -> int:
        return RANK

    def log_on_root(self, *args: object, level: str = "INFO") -> None:
        if self.is_root:
            self.log(*args, level=level)

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        raise NotDistributable(
            "under MPI, a data handling cannot be copied or pickled: use save_all"
        )

    def add_array(self, *args: object, **kwargs: object) -> Field:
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
        slice_obj: Slices = None,
        gpu: bool = False,
        ghost_layers: int | str = True,
        inner_ghost_layers: int | str = True,
    ) -> Iterator[SerialBlock]:
        """This rank's block, unless the slice misses it; or the whole domain, where a script's
        result would otherwise depend on how that is cut."""
        table, caller = self._table, _getframe(1)
        side = Side.DEVICE if gpu else Side.HOST
        whole, part = self._selection(slice_obj, ghost_layers, inner_ghost_layers)
        inner = self._inner_layers(slice_obj, ghost_layers, inner_ghost_layers)
        if is_users(caller) and table.block.split and not table.is_direct:
            self._gave_whole_domain = self._as_serial or (
                table.scope.distributes
                and (draws_in_loop(caller) or means_whole_domain(caller, self.dim))
            )
            if self._gave_whole_domain:
                return iter([WholeBlock(self, whole, side)])
            if inner:
                table.ask_for_fresh_cells(side)
        return self._blocks(part, gpu, max(inner, self._layers(ghost_layers)))

    def _blocks(self, part: Box, gpu: bool, layers: int) -> Iterator[SerialBlock]:
        if all(part):
            held = self._table.block.box(0, layers, layers)
            for each in super().iterate(index_of(part, held), gpu, layers):
                each._offset = tuple(axis.start for axis in part)
                yield each

    def _selection(self, slice_obj: Slices, outer: int | str, inner: int | str) -> tuple[Box, Box]:
        """The cells that a serial `iterate` gives, and this rank's. The first inner cell is 0."""
        layers, block = self._layers(outer), self._table.block
        whole = selected(slice_obj, self.shape, layers, 0)
        return whole, overlap(
            whole, block.box(0, layers, self._inner_layers(slice_obj, outer, inner))
        )

    def _inner_layers(self, slice_obj: Slices, outer: int | str, inner: int | str) -> int:
        """As many as outer ones, so that without ghost layers each cell is in one block only."""
        if inner is True or not self._table.block.split:
            return self._layers(outer)
        return self._layers(inner) if slice_obj else min(self._layers(inner), self._layers(outer))

    def _layers(self, given: int | str) -> int:
        if isinstance(given, str):
            return int(self.ghost_layers_of_field(given))
        return int(self.default_ghost_layers if given is True else given)

    def _box(self, name: str, slice_obj: Slices, layers: int | bool) -> Box:
        own = self.ghost_layers_of_field(name)
        return selected(slice_obj, self.shape, own if layers is True else min(layers, own), own)

    def _selected(
        self, name: str, slice_obj: Slices, layers: int | bool, inner: int | bool
    ) -> HostArray:
        """For `fill`: every cell held here of those that a serial one takes."""
        memory = self._table.names[Side.HOST][name]
        held = self._table.block.held(memory.buffer.ghost_layers)
        box = self._box(name, slice_obj, inner is True or layers)
        view: HostArray = memory.array[index_of(overlap(box, held), held)]
        return view

    def gather_array(
        self, name: str, slice_obj: Slices = None, *flags: object, **named: object
    ) -> Array | None:
        """A read-only copy on the root, or with `all_gather` on every rank. Elsewhere, None."""
        # The third parameter is what it is in the class that the script was written for.
        order = ("ghost_layers",) if self._stock_class else ("all_gather", "ghost_layers")
        named |= dict(zip(order, flags, strict=False))
        table, space = self._table, None if slice_obj is None else slice_obj[: self.dim]
        box = self._box(name, space, cast("int", named.get("ghost_layers", False)))
        with table.lock:
            memory, values = table.names[Side.HOST][name], (slice_obj or ())[self.dim :]
            reads = {name: cells_of(table, name, piece(memory, box, values)[1])}
            everywhere = bool(named.get("all_gather")) or self._as_serial
            gather = partial(gathered, memory, box, values, everywhere)
            call = host_call(table, "gather_array", reads=reads)
            return for_script("gather_array", self._perform(call, gather))

    # Reductions

    def _extremum(
        self, what: str, name: str, slice_obj: Slices, layers: int, inner: int, reduce: bool
    ) -> object:
        table, box = self._table, self._box(name, slice_obj, inner is True or layers)

        def extremum() -> object:
            own = [getattr(np, what)(cells)] if cells.size else []
            if reduce:
                return getattr(np, what)(together(f"dh.{what}({name!r})", box).allreduce(own))
            return own[0] if own else None

        with table.lock:
            _, cells = piece(table.names[Side.HOST][name], box)
            reads = {name: cells_of(table, name, cells)}
            return self._perform(host_call(table, what, reads=reads), extremum)

    def reduce_float_sequence(
        self, sequence: Sequence[float], operation: str, all_reduce: bool = False
    ) -> object:
        values = super().reduce_float_sequence(sequence, operation)
        return self._reduced("reduce_float_sequence", values, operation, all_reduce)

    def reduce_int_sequence(
        self, sequence: Sequence[int], operation: str, all_reduce: bool = False
    ) -> object:
        values = super().reduce_int_sequence(sequence, operation)
        return self._reduced("reduce_int_sequence", values, operation, all_reduce)

    def _reduced(self, method: str, values: HostArray, operation: str, everywhere: bool) -> object:
        if operation.lower() not in _OPERATIONS:
            raise NotDistributable(f"cannot reduce by {operation!r}: use 'sum', 'min' or 'max'")
        if (self._gave_whole_domain or self._as_serial) and is_users(_getframe(2)):
            return values
        with self._table.lock:
            ranks = together(f"dh.{method}", (operation.lower(), values.shape, everywhere))
            reduce = ranks.allreduce if everywhere or self._as_serial else ranks.reduce
            return for_script(method, reduce(values, _OPERATIONS[operation.lower()]))

    # Files

    def create_vtk_writer(
        self, file_name: str, data_names: Sequence[str], ghost_layers: int | bool = False
    ) -> Callable[[int], None]:
        return self._piece_writer(file_name, data_names, ghost_layers, vtk.cell_data)

    def create_vtk_writer_for_flag_array(
        self,
        file_name: str,
        data_name: str,
        masks_to_name: Mapping[int, str],
        ghost_layers: int | bool = False,
    ) -> Callable[[int], None]:
        convert = partial(vtk.flag_data, masks_to_name)
        return self._piece_writer(file_name, [data_name], ghost_layers, convert)

    def _piece_writer(
        self, path: str, names: Sequence[str], layers: int | bool, convert: vtk.Conversion
    ) -> Callable[[int], None]:
        def write(step: int) -> None:
            held = self._table.names[Side.HOST]
            outer = min(map(self.ghost_layers_of_field, names)) if layers is True else int(layers)
            arrays = {n: piece(held[n], self._box(n, None, outer))[1] for n in names}
            stem, block = f"{path}_{int(step):08d}", self._table.block
            on_all_ranks("a VTK writer", partial(vtk.write, stem, block, outer, arrays, convert))

        return self._vtk_writer(write, path, names, layers)

    @makes_calls_within(Within.CHECKPOINT)
    def save_all(
        self, filename: File, compressed: bool = True, synchronise_data: bool = True
    ) -> None:
        """Write the one file that a serial run would."""
        save = partial(checkpoint.save, filename, self._table.names[Side.HOST], compressed)
        self._save(filename, save, synchronise_data)

    @makes_calls_within(Within.CHECKPOINT)
    def load_all(self, filename: str, synchronise_data: bool = True) -> None:
        """Read what any number of ranks have saved, or a serial run."""
        arrays = self._table.names[Side.HOST]
        names = on_all_ranks("load_all", partial(checkpoint.loadable, filename, arrays))
        load = partial(checkpoint.load, filename, {name: arrays[name] for name in names})
        self._load(filename, partial(on_all_ranks, "load_all", load), names, synchronise_data)


def hold_distribution(scope: Scope) -> None:
    """Until the scope ends, pystencils and lbmpy work on distributed handlings."""
    end_job_with_script()
    scope.hooks.hold(_DISTRIBUTION)


def distribute_all(scope: Scope) -> None:
    """Until the scope ends, the ranks run a serial script as if they were one process."""
    hold_distribution(scope)
    take_card()  # The script may make CuPy arrays before its first handling.
    scope.hooks.hold(shared_entropy())
    scope.hooks.hold(_FINALIZE_AT_EXIT)
    if scope.recorder.options.as_serial and RANK:
        scope.hooks.hold(PatchSet(lambda: [Patch(sys, "stdout", lambda _: _nowhere(), "")]))


@cache
def _nowhere() -> TextIO:
    return Path(os.devnull).open("w")


def _patches() -> Iterator[Patch]:
    yield from localize_patches(compile_for_blocks)
    yield from boundary_patches()
    yield from boundary_data_patches()
    yield clock_patch(MPI, "Wtime")
    # What `create_data_handling(parallel=True)` asks of waLBerla, in pystencils and lbmpy.
    walberla = SimpleNamespace(createUniformBlockGrid=dict)
    module = pystencils.datahandling
    yield Patch(module, "wlb", lambda _: walberla, "", adds=True)
    yield Patch(module, "ParallelDataHandling", lambda _: _parallel_handling, "", adds=True)


def _parallel_handling(
    blocks: Mapping[str, Sequence[int]], dim: int, **keywords: object
) -> DistributedDataHandling:
    create: Callable[..., DistributedDataHandling] = DistributedDataHandling
    periodicity = tuple(map(bool, blocks["periodic"][:dim]))
    return create(blocks["cells"][:dim], periodicity=periodicity, **keywords)


_DISTRIBUTION = PatchSet(_patches)
_FINALIZE_AT_EXIT = PatchSet(lambda: [Patch(MPI, "Finalize", lambda _: lambda: None, "")])
"""The ranks still meet after the script's last line, and mpi4py finalizes at exit anyway."""
