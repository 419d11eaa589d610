"""What `synchronization_function` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, Self

from graphdh.adapters.container import Container
from graphdh.recording.gates.shortcuts import allow_gate
from graphdh.recording.movement import GhostExchange
from graphdh.recording.watching.callables import uses_no_held_array


class _Handling(Protocol):
    @property
    def _table(self) -> Container: ...


class Synchronization:
    """It is an object and not a function, so that it can get a gate.

    As stock's function does, it follows its handling to whatever arrays that has at the call.
    """

    __name__ = "exchange"

    def __init__(self, handling: _Handling, exchanges: Sequence[GhostExchange]) -> None:
        self._handling, self._exchanges = handling, exchanges

    @property
    def container(self) -> Container:
        return self._handling._table

    @uses_no_held_array
    def __call__(self) -> None:
        container = self._handling._table
        for each in self._exchanges:
            if not container.resubmit(each):
                container.exchange(each)

    def __deepcopy__(self, _: object) -> Self:
        return self  # as stock's closure does


allow_gate(Synchronization, "__call__", Synchronization.__call__)
