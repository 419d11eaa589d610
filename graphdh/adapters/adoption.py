"""Makes each data handling that is created inside a trace a recorded one.

The constructor is patched. Rebinding the class's name would miss scripts that imported it earlier,
and lbmpy would keep the new class for its `isinstance`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

from pystencils.datahandling.serial_datahandling import SerialDataHandling

from graphdh.adapters.bare_arrays import BARE_CALLS, BareCalls
from graphdh.adapters.child_processes import CHILD_PROCESSES
from graphdh.adapters.data_handling.handling import GraphDataHandling, mixed_with
from graphdh.adapters.patch_data.hooks import PATCH_DATA
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.adapters.scope import OPEN, Scope


def open_trace(scope: Scope, compares: bool) -> BareCalls:
    """From now on, new handlings and calls on bare arrays join this scope."""
    guard = None
    if scope.distributes:
        # These start MPI.
        from graphdh.adapters.distributed.bare_calls import HelpersOnly
        from graphdh.adapters.distributed.handling import distribute_all

        distribute_all(scope)
        guard = HelpersOnly(scope.recorder)
    OPEN.append(scope)
    BARE_CALLS.append(bare := BareCalls(scope.recorder, compares, guard))
    _ADOPTION.acquire()
    PATCH_DATA.acquire()
    CHILD_PROCESSES.acquire()
    return bare


def close_trace(scope: Scope, bare: BareCalls) -> None:
    CHILD_PROCESSES.release()
    PATCH_DATA.release()
    _ADOPTION.release()
    BARE_CALLS.remove(bare)
    OPEN.remove(scope)


def _adopting(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def initialize(handling: SerialDataHandling, *arguments: object, **keywords: object) -> None:
        # A script's own patch over this one can keep it in after the last trace has ended.
        if OPEN and not isinstance(handling, GraphDataHandling):
            asked_for: type = type(handling)
            handling.__class__ = mixed_with(GraphDataHandling, asked_for)
            handling._initialize_in_place_of(asked_for, *arguments, **keywords)
            return
        if OPEN and OPEN[-1].distributes:
            from graphdh.adapters.distributed.handling import DistributedDataHandling

            serial: type = type(handling)
            handling.__class__ = mixed_with(DistributedDataHandling, serial)
        stock(handling, *arguments, **keywords)

    return initialize


_ADOPTION = PatchSet(
    lambda: [Patch(SerialDataHandling, "__init__", _adopting, "nothing is traced")]
)
