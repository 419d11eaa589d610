"""Boundary handlings on blocks.

Link-wise boundaries, such as lbmpy's, need nothing but `links`. Cell-wise ones, such as Neumann,
write each wall cell from its neighbours, and only the cell's owner sees all of those. So borrowed
cells are refreshed around them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps

from pystencils.boundaries import BoundaryHandling, Dirichlet
from pystencils.timeloop import TimeLoop

from graphdh.adapters.boundaries import boundary_array
from graphdh.adapters.container import container_of
from graphdh.adapters.distributed.exchange import refresh
from graphdh.adapters.distributed.table import BlockTable
from graphdh.adapters.patches import Patch
from graphdh.adapters.time_loop import only_recorded_calls
from graphdh.ir.buffer import Side


def boundary_patches() -> Iterator[Patch]:
    loss = "boundaries may be wrong next to other ranks"
    yield Patch(BoundaryHandling, "set_boundary", _reaching_inner_ghosts, loss)
    yield Patch(BoundaryHandling, "set_boundary_where_flag_is_set", _sharing_flags, loss)
    yield Patch(BoundaryHandling, "__call__", _calling, loss)
    yield Patch(BoundaryHandling, "add_fixed_steps", _adding, loss)


def _reaching_inner_ghosts(stock: Callable[..., object]) -> Callable[..., object]:
    """Without a slice, `ghost_layers=False` would hide from a rank the walls next to its block."""

    @wraps(stock)
    def set_boundary(
        handling: BoundaryHandling,
        boundary_obj: object,
        slice_obj: object = None,
        *args: object,
        **kwargs: object,
    ) -> object:
        slice_obj = (slice(None),) * handling.dim if slice_obj is None else slice_obj
        return stock(handling, boundary_obj, slice_obj, *args, **kwargs)

    return set_boundary


def _sharing_flags(stock: Callable[..., object]) -> Callable[..., object]:
    """The script has set the flags itself, perhaps in inner cells only."""

    @wraps(stock)
    def set_where_flagged(handling: BoundaryHandling, *args: object, **kwargs: object) -> object:
        if table := _cut_table(handling):
            refresh(table, table.name(handling.flag_array_name, Side.HOST))
        return stock(handling, *args, **kwargs)

    return set_where_flagged


def _calling(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def call(handling: BoundaryHandling, /, **keywords: object) -> None:
        handling.prepare()
        before, after = _refreshes(handling, bound=False)
        for each in before:
            each()
        stock(handling, **keywords)
        for each in after:
            each()

    return call


def _adding(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def add_fixed_steps(
        handling: BoundaryHandling, fixed_loop: TimeLoop, **keywords: object
    ) -> None:
        before, after = _refreshes(handling, bound=True)
        for each in before:
            fixed_loop.add_call(each, {})
        stock(handling, fixed_loop, **keywords)
        for each in after:
            fixed_loop.add_call(each, {})

    return add_fixed_steps


def _refreshes(handling: BoundaryHandling, bound: bool) -> tuple[list[Callable[[], None]], ...]:
    """What to call before its kernels, and after: one function or none."""
    table = _cut_table(handling)
    cellwise = [each for each in handling.boundary_objects if not each.inner_or_boundary]
    if not (cellwise and table):
        return [], []
    array, side = boundary_array(handling)
    target = table.names[side][array].buffer if bound else table.name(array, side)
    call = only_recorded_calls(lambda: refresh(table, target), table)
    return [call] * any(type(each) is not Dirichlet for each in cellwise), [call]


def _cut_table(handling: BoundaryHandling) -> BlockTable | None:
    table = container_of(handling.data_handling)
    return table if isinstance(table, BlockTable) and table.block.split else None
