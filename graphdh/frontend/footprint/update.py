"""What a kernel does to one cell, kept before pystencils optimises and lowers it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from pystencils import AUTO
from pystencils.codegen import driver as drivers

from graphdh.adapters.patches import Patch

_KEY = "graphdh.update"


class Unanalysable(Exception):
    """The footprint of a kernel is unknown. The message says why."""


class CellUpdate(NamedTuple):
    """Nodes and symbols of pystencils' scalar AST, which is the same for every target."""

    body: Any
    loops: tuple[tuple[Any, Any, Any, Any], ...]
    """Counter, start, stop and step, for each spatial axis or for the index list."""
    lookups: tuple[Any, ...] = ()
    """The declarations that read the visited cell's coordinates from the index list."""
    reductions: tuple[tuple[Any, str], ...] = ()
    """Each accumulator, and the argument that receives it."""
    complete: bool = True
    """False where the script sizes the launch grid, which may then leave cells out."""
    chosen_sweep: bool = False
    """Whether the script gave the loops' bounds, and not the stencil's reach."""


def kept_update(kernel: Any) -> CellUpdate | None:
    """None if the kernel was made while `update_patches` were out."""
    kept = kernel.metadata.get(_KEY)
    if isinstance(kept, str):
        raise Unanalysable(kept)
    return kept and CellUpdate(*kept)


def update_patches() -> list[Patch]:
    """The hook that leaves its `CellUpdate` on each new kernel."""
    driver = getattr(drivers, "BaseCodegenDriver", drivers.DefaultKernelCreationDriver)
    loss = "all but the plainest kernels are barriers"
    return [Patch(driver, "_materialize_iteration_space", _keeping_update, loss)]


def _keeping_update(materialize: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(materialize)
    def call(driver: Any, *args: Any, **kwargs: Any) -> Any:
        kept: tuple[Any, ...] | str
        try:
            # A plain tuple, so that a pickled kernel loads where graphdh is not installed.
            kept = tuple(_update(driver, *args, **kwargs))
        except Exception as error:  # A change in pystencils must not break the script.
            kept = f"this pystencils' code generator is not as expected ({error!r})"
        if context := getattr(driver, "_ctx", None):
            context.metadata[_KEY] = kept
        return materialize(driver, *args, **kwargs)

    return call


def _update(driver: Any, kernel_body: Any) -> CellUpdate:
    # Imported here, so that a pystencils without them gets barriers and no ImportError.
    from pystencils.backend.ast.expressions import PsExpression
    from pystencils.backend.constants import PsConstant

    context = driver._ctx
    space = context.get_iteration_space()
    if hasattr(space, "index_list"):
        zero, one = (PsExpression.make(PsConstant(n, context.index_dtype)) for n in (0, 1))
        loops = [(space.sparse_counter, zero, PsExpression.make(space.index_list.shape[0]), one)]
        lookups = space.get_spatial_counter_declarations(context)
    else:
        loops = [
            (each.counter, each.start.clone(), each.stop.clone(), each.step.clone())
            for each in space.dimensions
        ]
        lookups = []
    gpu = driver._cfg.gpu
    by_hand = not driver._target.is_cpu() and gpu.get_option("manual_launch_grid")
    return CellUpdate(
        kernel_body.clone(),
        tuple(loops),
        tuple(lookups),
        tuple((info.local_symbol, name) for name, info in context.reduction_data.items()),
        not by_hand or gpu.get_option("indexing_scheme").name.startswith("Gridstrided"),
        driver._cfg.iteration_slice is not None or driver._cfg.ghost_layers not in (None, AUTO),
    )
