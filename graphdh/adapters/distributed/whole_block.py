"""The one block that a serial `iterate` gives, on a rank that holds only a part of it."""

from __future__ import annotations

from pystencils.datahandling.blockiteration import SerialBlock
from pystencils.datahandling.serial_datahandling import SerialDataHandling

from graphdh.ir.buffer import Side
from graphdh.ir.region import Box
from graphdh.mpi.selection import index_of


class WholeBlock(SerialBlock):  # type: ignore[misc]
    """Its arrays are slices of the stand-ins in `cpu_arrays`, so no rank allocates the domain."""

    def __init__(self, handling: SerialDataHandling, cells: Box, side: Side) -> None:
        """The first inner cell is 0 in `cells`."""
        offset = tuple(axis.start for axis in cells)
        super().__init__({}, offset, tuple(slice(axis.start, axis.stop) for axis in cells))
        self._handling, self._cells, self._on_host = handling, cells, side is Side.HOST

    def __getitem__(self, name: str) -> object:
        handling = self._handling
        arrays = handling.cpu_arrays if self._on_host else handling.gpu_arrays
        if name not in arrays:
            return (handling.custom_data_cpu if self._on_host else handling.custom_data_gpu)[name]
        layers = handling.ghost_layers_of_field(name)
        held = tuple(range(-layers, length + layers) for length in handling.shape)
        if any(axis.start < -layers for axis in self._cells):
            raise KeyError(name)  # as stock does for an array with fewer ghost layers
        return arrays[name][index_of(self._cells, held)]
