"""The arrays of one data handling."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from weakref import ReferenceType, WeakMethod, finalize, ref

from pystencils.datahandling.serial_datahandling import SerialDataHandling

from graphdh.adapters.container import Container
from graphdh.adapters.scope import Scope
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Window
from graphdh.recording.call import Call
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.movement import GhostExchange
from graphdh.recording.snapshot import Snapshot


class Selection(NamedTuple):
    """What one line's `gather_array`, `fill`, `min` or `max` came to."""

    call: Call
    window: Window | None = None
    box: tuple[int | slice, ...] | None = None
    """Selects the cells in the array, where NumPy alone may do the work."""


class HandlingTable(Container):
    """It does not keep its handling alive."""

    def __init__(self, handling: SerialDataHandling, scope: Scope, holds_scope: bool) -> None:
        """With `holds_scope`, it takes over one hold, and so records for as long as it lives."""
        super().__init__(scope.recorder, handling.fields)
        self.scope = scope
        self.exchanges: dict[object, GhostExchange] = {}
        self.selections: InstructionCache[Selection] = InstructionCache(scope.recorder.epoch)
        self._domain, self._periodicity = self.cells_and_periodicity(handling)
        self._ask_ghost_layers = WeakMethod(handling.ghost_layers_of_field)
        self._ghost_layers: dict[str, int] = {}
        self._sharers: list[ReferenceType[SerialDataHandling]] = [ref(handling)]
        if holds_scope:
            finalize(self, scope.release)

    def cells_and_periodicity(
        self, handling: SerialDataHandling
    ) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        """Of the part of the domain that its arrays hold."""
        return tuple(handling.shape), tuple(map(bool, handling.periodicity))

    def describe(self, buffer: Buffer) -> Buffer:
        if ghost_layers_of := self._ask_ghost_layers():
            with suppress(KeyError):
                self._ghost_layers[buffer.array] = int(ghost_layers_of(buffer.array))
        dim, layers = len(self._domain), self._ghost_layers.get(buffer.array, 0)
        on_domain = buffer.shape[:dim] == tuple(n + 2 * layers for n in self._domain)
        return replace(
            buffer,
            shape=buffer.shape[:dim],
            value_shape=buffer.shape[dim:],
            ghost_layers=layers if on_domain else 0,
            periodic=(*self._periodicity, *(False,) * dim)[:dim] if on_domain else (),
        )

    def snapshot(self) -> Snapshot:
        """The calls on its arrays so far."""
        return self.recorder.snapshot().of(self.number)

    # Shallow copies of a handling share its table.

    @property
    def sharers(self) -> list[SerialDataHandling]:
        """The handlings that use it, oldest first."""
        return [handling for weak in self._sharers if (handling := weak()) is not None]

    def add_sharer(self, handling: SerialDataHandling) -> None:
        self._sharers = [*map(ref, self.sharers), ref(handling)]

    def remove_sharer(self, handling: SerialDataHandling) -> None:
        self._sharers = [ref(each) for each in self.sharers if each is not handling]
