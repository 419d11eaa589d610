"""Boundary handlings on blocks: the serial geometry, and the serial values in every cell held."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from inspect import signature
from weakref import WeakKeyDictionary

from pystencils.boundaries import BoundaryHandling
from pystencils.timeloop import TimeLoop

from graphdh.adapters.boundaries import boundary_array, boundary_launches
from graphdh.adapters.container import container_of
from graphdh.adapters.distributed.exchange import pass_on
from graphdh.adapters.distributed.masks import on_block
from graphdh.adapters.distributed.table import BlockTable
from graphdh.adapters.patches import Patch
from graphdh.adapters.time_loop import only_recorded_calls
from graphdh.ir.buffer import Buffer, Name, Operand, Side
from graphdh.mpi.authors import Sharing, Touch, sharing
from graphdh.mpi.freshness import Need
from graphdh.mpi.meetings import on_all_ranks, together
from graphdh.recording.sites import current_site
from graphdh.recording.watching.callables import uses_no_held_array

_WHAT = "a boundary handling"

_SHARING: WeakKeyDictionary[BoundaryHandling, dict[object, dict[Name, Sharing]]]
_SHARING = WeakKeyDictionary()
"""For its present index lists, and each parity of lbmpy's time step."""


def boundary_patches() -> Iterator[Patch]:
    loss = "boundaries may be wrong next to other ranks"
    yield Patch(BoundaryHandling, "set_boundary", _with_serial_mask, loss)
    yield Patch(BoundaryHandling, "_create_index_fields", _on_fresh_flags, loss)
    yield Patch(BoundaryHandling, "__call__", _calling, loss)
    yield Patch(BoundaryHandling, "add_fixed_steps", _adding, loss)


def _with_serial_mask(stock: Callable[..., object]) -> Callable[..., object]:
    @wraps(stock)
    def set_boundary(handling: BoundaryHandling, *args: object, **kwargs: object) -> object:
        call = signature(stock).bind(handling, *args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        if cut_table(handling) and given["mask_callback"] is not None:
            dh, selection = handling.data_handling, (given["slice_obj"], given["ghost_layers"])
            whole, part = dh._selection(*selection, given["inner_ghost_layers"])
            given["mask_callback"] = on_block(given["mask_callback"], whole, part)
        return stock(*call.args, **call.kwargs)

    return set_boundary


def _on_fresh_flags(stock: Callable[..., None]) -> Callable[..., None]:
    """The flags may have been set in inner cells only, and a link ends in a borrowed one."""

    @wraps(stock)
    def create_index_fields(handling: BoundaryHandling) -> None:
        if table := cut_table(handling):
            _SHARING.pop(handling, None)
            flags = table.name(handling.flag_array_name, Side.HOST)
            with table.lock, table.recorder.outside_capture():
                table.backlog.flush()
                table.borrowing.require([_all_layers(table, flags)], _WHAT, current_site())
        stock(handling)

    return create_index_fields


def _calling(stock: Callable[..., None]) -> Callable[..., None]:
    @uses_no_held_array
    @wraps(stock)
    def call(handling: BoundaryHandling, /, **keywords: object) -> None:
        if not (table := cut_table(handling)):
            stock(handling, **keywords)
            return
        with table.lock:
            shared = _sharing(handling, table, keywords)
            _before(table, shared)
            stock(handling, **keywords)
            _after(table, shared)

    return call


def _adding(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def add_fixed_steps(
        handling: BoundaryHandling, fixed_loop: TimeLoop, **keywords: object
    ) -> None:
        if not (table := cut_table(handling)):
            stock(handling, fixed_loop, **keywords)
            return
        with table.lock:
            named = _sharing(handling, table, keywords)
        bound = {_buffer(table, name): each for name, each in named.items()}
        fixed_loop.add_call(only_recorded_calls(lambda: _before(table, bound), table), {})
        stock(handling, fixed_loop, **keywords)
        fixed_loop.add_call(only_recorded_calls(lambda: _after(table, bound), table), {})

    return add_fixed_steps


def _before(table: BlockTable, shared: Mapping[Name, Sharing] | Mapping[Buffer, Sharing]) -> None:
    needs = [_all_layers(table, array) for array, each in shared.items() if each.reads_borrowed]
    with table.lock:
        table.backlog.require(needs, _WHAT)


def _after(table: BlockTable, shared: Mapping[Name, Sharing] | Mapping[Buffer, Sharing]) -> None:
    for array, each in shared.items():
        if each.copies is not None:
            pass_on(table, array, each.copies)


def _sharing(
    handling: BoundaryHandling, table: BlockTable, keywords: Mapping[str, object]
) -> dict[Name, Sharing]:
    """For each array of its kernels. The first time, the ranks tell each other what those touch."""
    handling.prepare()
    known, parity = _SHARING.setdefault(handling, {}), getattr(handling, "_prev_timestep", None)
    if parity not in known:
        own = on_all_ranks(_WHAT, partial(_touches, handling, table, keywords))
        everyone = together(_WHAT).allgather(own)
        _, side = boundary_array(handling)
        known[parity] = {
            (name := table.name(array, side)): sharing(
                _buffer(table, name), [each.get(array, ()) for each in everyone]
            )
            for array in sorted(set().union(*everyone))
        }
    return known[parity]


def _touches(
    handling: BoundaryHandling, table: BlockTable, keywords: Mapping[str, object]
) -> dict[str, list[Touch]]:
    found = defaultdict[str, list[Touch]](list)
    for boundary, launch in boundary_launches(table, handling, keywords):
        order, name = handling.boundary_objects.index(boundary), launch.kernel.name
        for effect in launch.effects:
            memory = table.recorder.buffers.memory(effect.operand)
            if memory and memory.table() is table:
                touch = Touch.of(order, name, boundary.inner_or_boundary, memory.buffer, effect)
                found[table.recorder.buffers.name_of(memory) or ""].append(touch)
    return dict(found)


def _all_layers(table: BlockTable, operand: Operand) -> Need:
    return Need(operand, _buffer(table, operand).ghost_layers)


def _buffer(table: BlockTable, operand: Operand) -> Buffer:
    return table.names[operand.side][operand.array].buffer if isinstance(operand, Name) else operand


def cut_table(handling: BoundaryHandling) -> BlockTable | None:
    table = container_of(handling.data_handling)
    return table if isinstance(table, BlockTable) and table.block.split else None
