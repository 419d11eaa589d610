"""A boundary's callback for its own data, on ranks.

A serial run calls it once, with all of the boundary's links. It need not work link by link: an
inflow profile may be scaled by `y.max()`, or have noise in it. So each rank makes that very call,
and keeps the entries of its own links:

    rank 0   a b ──╮               ╭─► callback(a b c d e) ──► A B
                   ├─► a b c d e ──┤
    rank 1   c d e ╯               ╰─► callback(a b c d e) ──► C D E
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from functools import cached_property, partial, wraps
from types import SimpleNamespace
from typing import NoReturn, cast
from weakref import WeakKeyDictionary, ref

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from pystencils.boundaries.boundaryconditions import Boundary
from pystencils.boundaries.boundaryhandling import BoundaryDataSetter, BoundaryHandling
from pystencils.boundaries.createindexlist import numpy_data_type_for_boundary_object

from graphdh.adapters.distributed.boundaries import cut_table
from graphdh.adapters.distributed.whole_block import WholeBlock
from graphdh.adapters.patches import Patch
from graphdh.arrays import HostArray
from graphdh.ir.block import Block
from graphdh.ir.buffer import Side
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.meetings import together

MOST_LINKS = 1 << 25
"""More might not fit on one rank."""


def boundary_data_patches() -> Iterator[Patch]:
    loss = "a boundary's callback sees only the links of one rank"
    yield Patch(BoundaryHandling, "_boundary_data_initialization", _for_all_links, loss)
    yield Patch(BoundaryHandling, "_create_index_fields", _creating, loss)
    yield Patch(BoundaryHandling, "trigger_reinitialization_of_boundary_data", _triggering, loss)


def _for_all_links(stock: Callable[..., None]) -> Callable[..., None]:
    """Stock calls this for each boundary that has links on this rank. That is put off."""

    @wraps(stock)
    def initialize(
        handling: BoundaryHandling, boundary: Boundary, setter: BoundaryDataSetter, **named: object
    ) -> None:
        if (table := cut_table(handling)) and not isinstance(setter, _SerialSetter):
            _keep_within_block(handling, table.block, boundary, setter)
            stock(handling, SimpleNamespace(additional_data_init_callback=None), setter)
        else:
            stock(handling, boundary, setter, **named)

    return initialize


def _keep_within_block(
    handling: BoundaryHandling, block: Block, boundary: Boundary, setter: BoundaryDataSetter
) -> None:
    """A single link, such as Neumann's, is the direction nearest to the normal. From a borrowed
    cell that may lead out of the array. Its owner passes that cell on, so it is left out here."""
    if not boundary.single_link:
        return
    links, layers = setter.index_array, setter.ghost_layers
    cells = np.column_stack([links[axis] for axis in "xyz"[: setter.dim]])
    ends = cells + setter.stencil[links["dir"]]
    leaves = ((ends < 0) | (ends >= np.add(block.shape, 2 * layers))).any(axis=1)
    if (dropped := leaves & ~_is_owned(links, block, layers)).any():
        data = handling.data_handling.custom_data_cpu[handling._index_array_name]
        data.boundary_object_to_index_list[boundary] = setter.index_array = links[~dropped]
        if dropped.all():  # Stock lists no boundary without links.
            del data.boundary_object_to_index_list[boundary]
            del data.boundary_object_to_data_setter[boundary]


def _is_owned(links: HostArray, block: Block, layers: int) -> HostArray:
    """For each entry of this rank's list. A list of boundary cells has borrowed ones too."""
    axes = zip("xyz", block.offset, block.owned(layers), strict=False)
    inside = [np.isin(links[axis] + offset, cells) for axis, offset, cells in axes]
    return np.asarray(np.all(inside, axis=0))


def _creating(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def create_index_fields(handling: BoundaryHandling) -> None:
        stock(handling)
        _SETTERS.pop(handling, None)
        _call_back(handling)

    return create_index_fields


def _triggering(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def trigger(handling: BoundaryHandling, /, **keywords: object) -> None:
        if handling._dirty or not cut_table(handling):
            stock(handling, **keywords)
        else:
            _call_back(handling, **keywords)

    return trigger


def _call_back(handling: BoundaryHandling, /, **keywords: object) -> None:
    """Every boundary's callback. It is collective."""
    if not (table := cut_table(handling)):
        return
    setters = _SETTERS.setdefault(handling, {})
    with table.lock, table.recorder.outside_capture():
        for number, boundary in enumerate(handling.boundary_objects):
            if callback := boundary.additional_data_init_callback:
                setter = setters.setdefault(number, _SerialSetter(boundary.name))
                call = partial(_on_serial_links, handling, table.block, boundary, callback)
                stand_in = SimpleNamespace(additional_data_init_callback=call)
                handling._boundary_data_initialization(stand_in, setter, **keywords)


def _on_serial_links(
    handling: BoundaryHandling,
    block: Block,
    boundary: Boundary,
    callback: Callable[..., object],
    setter: _SerialSetter,
    /,
    **keywords: object,
) -> None:
    dh = handling.data_handling
    layers, axes = dh.ghost_layers_of_field(handling.flag_array_name), "xyz"[: dh.dim]
    lists = dh.custom_data_cpu[handling._index_array_name].boundary_object_to_index_list
    own = lists.get(boundary, np.empty(0, numpy_data_type_for_boundary_object(boundary, dh.dim)))
    moved, is_owned = own.copy(), _is_owned(own, block, layers)
    for axis, offset in zip(axes, block.offset, strict=True):
        moved[axis] += offset
    ranks = together("a boundary's callback")
    if (count := ranks.allreduce(int(is_owned.sum()))) > MOST_LINKS:
        raise NotDistributable(
            f"under MPI, each rank calls the callback of boundary {boundary.name!r} for all of its "
            f"links, and {count:,} are too many: divide it into boundaries of different names"
        )
    if not count:
        return

    def order(links: HostArray) -> HostArray:
        """That of a serial list: by the last axis first, and within a cell by direction."""
        sizes = (*(length + 2 * layers for length in dh.shape[::-1]), len(handling.stencil))
        # A single link's direction depends on neighbours that a borrowed cell may lack.
        direction = links["dir"] * (not boundary.single_link)
        return np.asarray(np.ravel_multi_index([*(links[a] for a in axes[::-1]), direction], sizes))

    links = np.concatenate(ranks.allgather(moved[is_owned])).astype(own.dtype)
    links = links[np.argsort(order(links))]
    places, before = np.searchsorted(order(links), order(moved)), links[[*axes, "dir"]].copy()
    setter.open(links, handling)
    try:
        callback(setter, **keywords)
    finally:
        given = setter.close()
    if (links[[*axes, "dir"]] != before).any():
        raise NotDistributable(
            f"under MPI, the callback of boundary {boundary.name!r} cannot move its links: choose "
            "the cells with set_boundary"
        )
    for name in setter.boundary_data_names:
        own[name] = links[name].take(places, mode="clip")
    del links
    if any(each() is not None for each in given):
        gc.collect()
        if any(each() is not None for each in given):
            setter.refuse()


class _SerialSetter(BoundaryDataSetter):  # type: ignore[misc]
    """What a serial run would pass. It serves only during a call, since later changes to it would
    not reach this rank's list."""

    def __init__(self, name: str) -> None:
        self._name = name

    def open(self, links: HostArray, handling: BoundaryHandling) -> None:
        dh = handling.data_handling
        layers = dh.ghost_layers_of_field(handling.flag_array_name)
        whole = WholeBlock(dh, dh._selection(None, layers, layers)[0], Side.HOST)
        super().__init__(links, whole.offset, handling.stencil, layers, np.empty(0))
        axes = (links[axis] for axis in "xyz"[: self.dim])
        near = [slice(max(axis.min() - layers, 0), axis.max() + layers + 1) for axis in axes]
        self.pdf_array = _NearLinks(lambda: cast("HostArray", whole[handling._field_name]), near)

    def close(self) -> list[Callable[[], object]]:
        """Gives weak references to what the callback could keep."""
        given: list[Callable[[], object]] = [ref(self.index_array), ref(self.pdf_array)]
        del self.index_array, self.pdf_array
        return given

    def refuse(self) -> NoReturn:
        raise NotDistributable(
            f"under MPI, the callback of boundary {self._name!r} cannot keep its argument, or a "
            "view of its data, for later. Keep a copy, and change the data in the callback, by "
            "way of trigger_reinitialization_of_boundary_data"
        )

    # While it is open, its own attributes hide these.
    index_array: object = cached_property(refuse)
    pdf_array: object = cached_property(refuse)


class _NearLinks(NDArrayOperatorsMixin):
    """The boundary's field, with the serial indices. Reading is collective.

    lbmpy's outflow reads it a cell at a time, so the box around the links is fetched as one.
    """

    def __init__(self, whole: Callable[[], HostArray], box: list[slice]) -> None:
        self._whole, self._box = whole, box

    @cached_property
    def _near(self) -> HostArray:
        return np.asarray(self._whole()[tuple(self._box)])

    def __getitem__(self, index: tuple[int, ...]) -> object:
        cell = index[: len(self._box)] if isinstance(index, tuple) else ()
        if len(cell) == len(self._box) and all(isinstance(at, int | np.integer) for at in cell):
            places = list(zip(cell, self._box, strict=True))
            if all(axis.start <= at < axis.stop for at, axis in places):
                return self._near[(*(at - axis.start for at, axis in places), *index[len(cell) :])]
        return self._whole()[index]

    def __array__(self, dtype: None = None, copy: bool | None = None) -> HostArray:
        return np.array(self._whole(), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> object:
        plain = (np.asarray(each) if each is self else each for each in inputs)
        return getattr(ufunc, method)(*plain, **keywords)

    def __len__(self) -> int:
        return len(self._whole())

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole(), name)


_SETTERS: WeakKeyDictionary[BoundaryHandling, dict[int, _SerialSetter]] = WeakKeyDictionary()
"""By each boundary's place. They last as long as the lists, since stock caches their positions."""
