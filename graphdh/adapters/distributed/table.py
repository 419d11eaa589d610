"""One rank's arrays: how they are described, handed out, computed on and exchanged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import cast
from weakref import WeakSet

from pystencils.codegen import Kernel as StockKernel
from pystencils.datahandling.serial_datahandling import SerialDataHandling
from pystencils.jit import KernelWrapper

from graphdh.adapters.boundaries import index_lists
from graphdh.adapters.data_handling.mapping import ArrayMapping
from graphdh.adapters.data_handling.table import HandlingTable
from graphdh.adapters.distributed import kernels
from graphdh.adapters.distributed.backlog import Backlog
from graphdh.adapters.distributed.exchange import exchange
from graphdh.adapters.distributed.requests import REQUESTS
from graphdh.adapters.kernels.launch import Passed
from graphdh.adapters.kernels.signature import signature
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.adapters.scope import Scope
from graphdh.arrays import Array
from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Origin, Side
from graphdh.mpi.arrays import GlobalArray, local_array, local_arrays
from graphdh.mpi.decomposition import NotDistributable, require_thickness
from graphdh.recording.call import Scalars
from graphdh.recording.movement import GhostExchange
from graphdh.recording.recorder import Recorder

_TABLES: WeakSet[BlockTable] = WeakSet()


class BlockTable(HandlingTable):
    """The arrays of this rank's block of the domain."""

    def __init__(self, handling: SerialDataHandling, scope: Scope, holds_scope: bool) -> None:
        self.block: Block = handling._block
        self._custom_data = handling.custom_data_cpu, handling.custom_data_gpu
        super().__init__(handling, scope, holds_scope)
        _TABLES.add(self)
        self._is_serial = handling._stock_class is not None
        """Whether the script asked for a serial handling."""
        self.backlog = backlog_of(self.recorder)
        self.borrowing = self.backlog.borrowing
        self._request_number = REQUESTS.add(self)

    def ask_for_fresh_cells(self, side: Side) -> None:
        """For the script to read borrowed cells. The other ranks need not ask too."""
        with self.lock:
            self.recorder.catch_up()
            REQUESTS.ask_for(self._request_number, side)

    def cells_and_periodicity(
        self, handling: SerialDataHandling
    ) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        return self.block.shape, self.block.wraps_within

    def describe(self, buffer: Buffer) -> Buffer:
        name = buffer.array
        if buffer.origin is Origin.FOREIGN:
            raise NotDistributable(
                f"under MPI, {name!r} cannot be replaced by an array of the script's. "
                f"Copy the values: dh.cpu_arrays[{name!r}][...] = values"
            )
        buffer, block = super().describe(buffer), self.block
        require_thickness(block, name, buffer.ghost_layers)
        return replace(buffer, block=block)

    unwrapped = staticmethod(local_arrays)

    def executable(
        self,
        wrapper: KernelWrapper,
        passed: Mapping[str, Passed],
        given: Mapping[str, Array],
        fixed: Scalars,
    ) -> tuple[StockKernel, Callable[..., None]]:
        if not any(each.buffer.block for each in passed.values()):
            return super().executable(wrapper, passed, given, fixed)
        for name in compiled(wrapper).index_lists:
            if self.block.split and not self._is_boundary_list(given.get(name)):
                raise NotDistributable(
                    f"under MPI, a kernel cannot visit the script's own index list {name!r}, "
                    "which names cells of the whole domain. Use a boundary handling, or a mask"
                )
        return kernels.executable(wrapper, passed, self._is_serial)

    def exchange(self, how: GhostExchange) -> None:
        exchange(self, how)

    def _is_boundary_list(self, entries: Array | None) -> bool:
        data = (each for side in self._custom_data for each in side.values())
        return any(entries is listed for each in data for _, listed in index_lists(each))


def backlog_of(recorder: Recorder) -> Backlog:
    """All of a recorder's distributed containers share one."""
    if not isinstance(backlog := recorder.distribution, Backlog):
        recorder.distribute(backlog := Backlog(recorder))
    return backlog


def compile_for_blocks(wrapper: KernelWrapper) -> None:
    """Compile a kernel for each handling that has its arrays, so that no time step pays for it."""
    takes = signature(wrapper.kernel)
    fields = {field.name for field in wrapper.kernel.get_fields()} - takes.index_lists
    for table in _TABLES:
        names = table.names[takes.side]
        if fields and fields <= names.keys():
            passed = {n: Passed(names[n].buffer, names[n].buffer, False, None) for n in fields}
            with suppress(Exception):  # It may be meant for other arrays. If not, its call raises.
                kernels.local_kernel(wrapper, passed)


class BlockMapping(ArrayMapping):
    """`cpu_arrays` or `gpu_arrays`, whose entries stand for the serial arrays."""

    _table: BlockTable

    def __getitem__(self, name: str) -> Array:
        table, local = self._table, super().__getitem__(name)
        if table.is_direct or not table.block.split or self._detached is not None:
            return local
        return cast("Array", GlobalArray(name, local, table.names[self._side][name].buffer))

    def __setitem__(self, name: str, array: Array | None) -> None:
        super().__setitem__(name, cast("Array | None", local_array(array)))

    __setattr__ = __setitem__
