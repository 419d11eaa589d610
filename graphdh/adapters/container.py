"""The base of every adapter for something that holds arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pystencils.codegen import Kernel as StockKernel
from pystencils.jit import KernelWrapper

from graphdh.adapters.kernels.launch import Passed
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.arrays import Array, on_host
from graphdh.ir.buffer import Side
from graphdh.ir.region import Region
from graphdh.recording import movement
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.memory import locate
from graphdh.recording.recorder import Recorder
from graphdh.records import Field


class _Obstacles(NamedTuple):
    version: object
    """Of the flag array that they were read from."""
    cells: Region


class Container(ArrayTable):
    """An array table on which pystencils' kernels and boundary handlings can run.

    The first three methods are where MPI, or another kind of container, does things differently.
    """

    def __init__(self, recorder: Recorder, fields: Mapping[str, Field]) -> None:
        super().__init__(recorder, fields)
        self.domain_flags: dict[str, int] = {}
        """The flag arrays of its boundary handlings, each with the flag of the domain's cells."""
        self._obstacles: dict[str, _Obstacles] = {}

    def unwrapped(self, keywords: dict[str, object]) -> dict[str, object]:
        """A kernel's keywords, with a real array for whatever stands in for one."""
        return keywords

    def executable(
        self, wrapper: KernelWrapper, passed: Mapping[str, Passed], given: Mapping[str, Array]
    ) -> tuple[StockKernel, Callable[..., None]]:
        """The kernel that does this call's work here, and the function that calls it."""
        return wrapper.kernel, compiled(wrapper).invoke(wrapper)

    def exchange(self, how: movement.GhostExchange) -> None:
        movement.exchange(self, how)

    def add_flag_array(self, name: str, domain_flag: int) -> None:
        self.domain_flags[name] = domain_flag

    def boundaries_changed(self) -> None:
        self._obstacles.clear()
        self.recorder.end_epoch()

    def obstacles_of(self, shape: tuple[int, ...]) -> Region:
        """The cells, of an array of this shape, that any boundary handling has taken."""
        taken = []
        for name, domain in self.domain_flags.items():
            flags = self.names[Side.HOST].get(name)
            if flags and flags.buffer.shape == shape:
                version, known = (flags.buffer, flags.writable_leases), self._obstacles.get(name)
                if not known or known.version != version:
                    cells = Region.of_mask(on_host(flags.array) & domain == 0)
                    known = self._obstacles[name] = _Obstacles(version, cells)
                taken.append(known.cells)
        return Region.union(taken)


def container_of(owner: object) -> Container | None:
    """The table of a recorded data handling; None for a stock one."""
    table = getattr(owner, "_table", None)
    return table if isinstance(table, Container) else None


def container_holding(array: Array) -> Container | None:
    """The one that has this array, or the array that this is a view of."""
    place = locate(array)
    table = place and place.memory.table()
    return table if isinstance(table, Container) else None
