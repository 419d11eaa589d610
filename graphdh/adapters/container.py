"""The base of every adapter for something that holds arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pystencils.codegen import Kernel as StockKernel
from pystencils.jit import KernelWrapper

from graphdh.adapters.flag_arrays import FlagArrays
from graphdh.adapters.kernels.launch import Passed
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.arrays import Array
from graphdh.ir.buffer import Side
from graphdh.recording import movement
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.call import Call, Scalars
from graphdh.recording.memory import locate
from graphdh.recording.recorder import Recorder
from graphdh.records import Field


class KernelExchanges(NamedTuple):
    """The exchanges between ranks that are part of a kernel call."""

    instead: tuple[Call, ...] = ()
    """If there are any, they do all of its work."""
    after: tuple[Call, ...] = ()


class Container(ArrayTable):
    """An array table on which pystencils' kernels and boundary handlings can run.

    The first four methods are where MPI, or another kind of container, does things differently.
    """

    def __init__(self, recorder: Recorder, fields: Mapping[str, Field]) -> None:
        super().__init__(recorder, fields)
        self.flag_arrays = FlagArrays(self.number, self.names[Side.HOST])

    def unwrapped(self, keywords: dict[str, object]) -> dict[str, object]:
        """A kernel's keywords, with a real array for whatever stands in for one."""
        return keywords

    def executable(
        self,
        wrapper: KernelWrapper,
        passed: Mapping[str, Passed],
        given: Mapping[str, Array],
        fixed: Scalars,
    ) -> tuple[StockKernel, Callable[..., None]]:
        """The kernel that does this call's work here, and the function that calls it."""
        return wrapper.kernel, compiled(wrapper).invoke(wrapper)

    def exchanges_for(
        self, wrapper: KernelWrapper, passed: Mapping[str, Passed], fixed: Scalars
    ) -> KernelExchanges:
        return KernelExchanges()

    def exchange(self, how: movement.GhostExchange) -> None:
        movement.exchange(self, how)

    def boundaries_changed(self) -> None:
        self.flag_arrays.forget_cells()
        self.recorder.end_epoch()


def container_of(owner: object) -> Container | None:
    """The table of a recorded data handling; None for a stock one."""
    table = getattr(owner, "_table", None)
    return table if isinstance(table, Container) else None


def container_holding(array: Array) -> Container | None:
    """The one that has this array, or the array that this is a view of."""
    place = locate(array)
    table = place and place.memory.table()
    return table if isinstance(table, Container) else None
