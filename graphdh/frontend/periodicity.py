"""lbmpy's `LBMPeriodicityHandling`, recorded as the exchange that it is."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from graphdh.adapters.patches import Patch
from graphdh.ir.buffer import Side
from graphdh.recording.movement import Exchange, exchange
from graphdh.recording.store import Store, store_of

_PLANS: WeakKeyDictionary[Any, dict[int, Exchange]] = WeakKeyDictionary()


def periodicity_class() -> Any:
    """The class, if the script has imported it: lbmpy is optional, and slow to import."""
    module = sys.modules.get("lbmpy.advanced_streaming.communication")
    return getattr(module, "LBMPeriodicityHandling", None)


def periodicity_patches() -> Iterator[Patch]:
    loss = "its exchanges count as views"
    for side, name in ((Side.HOST, "cpu"), (Side.DEVICE, "gpu")):
        yield Patch(periodicity_class(), f"_periodicity_handling_{name}", _exchanging(side), loss)


def periodicity_store(function: Any) -> Store | None:
    return store_of(function.dh) if type(function) is periodicity_class() else None


def _exchanging(side: Side) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def wrap(stock: Callable[..., None]) -> Callable[..., None]:
        @wraps(stock)
        def handle(handling: Any, prev_timestep: Any) -> None:
            store = store_of(handling.dh)
            if store is None:
                stock(handling, prev_timestep)
                return
            plans, index = _PLANS.setdefault(handling, {}), prev_timestep.idx
            if index not in plans:
                plans[index] = _plan(handling, index, side, store.recorder.simulated)
            exchange(store, plans[index])

        return handle

    return wrap


def _plan(handling: Any, index: int, side: Side, simulated: bool) -> Exchange:
    name, slices = handling.pdf_field_name, handling.comm_slices[index]
    plan = Exchange(name, side, handling.stencil.name, slices)
    if not simulated and hasattr(handling, "device_copy_kernels"):
        kernels = handling.device_copy_kernels[index]
        plan.functor = lambda array: [kernel(**{name: array}) for kernel in kernels]
    return plan
