"""lbmpy's `LBMPeriodicityHandling`, recorded as the exchange that it is."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from graphdh.adapters.container import Container, container_of
from graphdh.adapters.gpu.exchange import calling_each
from graphdh.adapters.patches import Patch
from graphdh.ir.buffer import Side
from graphdh.recording.movement import GhostExchange
from graphdh.recording.watching.callables import uses_no_held_array
from graphdh.recording.watching.watcher import WATCHER

if TYPE_CHECKING:
    from lbmpy.advanced_streaming import LBMPeriodicityHandling, Timestep

_EXCHANGES: WeakKeyDictionary[LBMPeriodicityHandling, dict[int, GhostExchange]]
_EXCHANGES = WeakKeyDictionary()
"""For each parity of the time step."""


def periodicity_class() -> type | None:
    """The class, if the script has imported it: lbmpy is optional, and slow to import."""
    module = sys.modules.get("lbmpy.advanced_streaming.communication")
    return getattr(module, "LBMPeriodicityHandling", None)


def periodicity_patches() -> Iterator[Patch]:
    for side, name in ((Side.HOST, "cpu"), (Side.DEVICE, "gpu")):
        method, loss = f"_periodicity_handling_{name}", "its exchanges count as views"
        yield Patch(periodicity_class(), method, partial(_exchanging, side), loss)


def container_of_periodicity(function: object) -> Container | None:
    is_stock = type(function) is periodicity_class()
    return container_of(getattr(function, "dh", None)) if is_stock else None


def _exchanging(side: Side, stock: Callable[..., None]) -> Callable[..., None]:
    @uses_no_held_array
    @wraps(stock)
    def handle(handling: LBMPeriodicityHandling, prev_timestep: Timestep) -> None:
        container = container_of(handling.dh)
        if container is None:
            WATCHER.stop()
            stock(handling, prev_timestep)
            return
        known, parity = _EXCHANGES.setdefault(handling, {}), prev_timestep.idx
        if parity not in known:
            known[parity] = _exchange(handling, parity, side)
        container.exchange(known[parity])

    return handle


def _exchange(handling: LBMPeriodicityHandling, parity: int, side: Side) -> GhostExchange:
    name, functor = handling.pdf_field_name, None
    if hasattr(handling, "device_copy_kernels"):
        functor = calling_each(handling.device_copy_kernels[parity], name)
    return GhostExchange(name, side, handling.stencil.name, handling.comm_slices[parity], functor)
