"""pystencils' `BoundaryHandling`, made to use arrays by name so that it holds no lease."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from pystencils.boundaries.boundaryhandling import BoundaryDataSetter, BoundaryHandling

from graphdh.frontend.patches import Patch
from graphdh.frontend.wrapper import compiled, is_kernel
from graphdh.ir.buffer import Side
from graphdh.ir.region import Region
from graphdh.recording.launches import launch
from graphdh.recording.storage import locate
from graphdh.recording.store import Store, store_of


def boundary_patches() -> Iterator[Patch]:
    loss = "boundary handlings count as views of their arrays"
    yield Patch(BoundaryHandling, "__call__", _calling_by_name, loss)
    yield Patch(BoundaryHandling, "add_fixed_steps", _binding, loss)
    yield Patch(BoundaryHandling, "_create_index_fields", _preparing, loss)
    yield Patch(BoundaryHandling, "_boundary_data_initialization", _untrusted, loss)
    pdf_array = property(_lend_pdfs, lambda setter, view: vars(setter).update(pdf_array=view))
    yield Patch(BoundaryDataSetter, "pdf_array", lambda _: pdf_array, loss, adds=True)


def boundary_store(function: Any) -> Store | None:
    """The store of a boundary handling whose call is pystencils' or lbmpy's own."""
    stock = isinstance(function, BoundaryHandling) and type(
        function
    ).__call__.__module__.startswith(("pystencils.", "lbmpy."))
    return store_of(function.data_handling) if stock else None


def index_lists(custom_data: object) -> list[tuple[str, Any]]:
    """Each boundary's name and index list, if this is a boundary handling's custom data."""
    lists = getattr(custom_data, "boundary_object_to_index_list", {})
    return [(_name(boundary), entries) for boundary, entries in lists.items()]


def _name(boundary: Any) -> str:
    return str(getattr(boundary, "name", None) or type(boundary).__name__)


def _kernels(handling: Any) -> Iterator[tuple[Any, Any]]:
    """Each kernel that a call runs, with its index list."""
    dh = handling._data_handling
    data = dh.custom_data_gpu if handling._target.is_gpu() else dh.custom_data_cpu
    for boundary, entries in data[handling._index_array_name].boundary_object_to_index_list.items():
        kernel = handling._boundary_object_to_boundary_info[boundary].kernel
        if is_kernel(kernel):
            compiled(kernel).christen(kernel, _name(boundary))
        yield kernel, entries


def _calling_by_name(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def call(handling: Any, /, **keywords: Any) -> None:
        store = store_of(handling._data_handling)
        if store is None:
            stock(handling, **keywords)
            return
        handling.prepare()
        keywords.pop(handling._field_name, None)
        calls = [
            (kernel, keywords | {"indexField": entries}) for kernel, entries in _kernels(handling)
        ]
        layers = handling._data_handling.default_ghost_layers
        if not all(_by_name(store, *each, layers) for each in calls):
            stock(handling, **keywords)
            return
        if store.recorder.sketch is not None:
            store.recorder.sketch.guards.append(lambda: not handling._dirty)
        for kernel, arguments in calls:
            launch(store, kernel, arguments)

    return call


def _by_name(store: Store, kernel: Any, keywords: dict[str, Any], layers: int) -> bool:
    """Whether stock would pass whole arrays. It trims those that have more ghost layers."""
    if not is_kernel(kernel):
        return False
    shelf = store.shelves[compiled(kernel).side]
    return all(
        name in keywords or (name in shelf and shelf[name].buffer.ghost_layers == layers)
        for name in compiled(kernel).arrays
    )


def _binding(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def add_fixed_steps(handling: Any, fixed_loop: Any, **keywords: Any) -> None:
        store = store_of(handling._data_handling)
        if store is None:
            stock(handling, fixed_loop, **keywords)
            return
        handling.prepare()
        list(_kernels(handling))  # names them
        if type(fixed_loop).__module__.startswith("pystencils."):
            store.trusting(stock, handling, fixed_loop, **keywords)
        else:
            stock(handling, fixed_loop, **keywords)

    return add_fixed_steps


def _preparing(stock: Callable[[Any], None]) -> Callable[[Any], None]:
    @wraps(stock)
    def create_index_fields(handling: Any) -> None:
        store = store_of(handling._data_handling)
        if store is None:
            stock(handling)
            return
        recorder, name = store.recorder, handling.flag_array_name
        with recorder.lock:
            # Setting up is no part of a captured step, so it happens at once.
            sketch, recorder.sketch = recorder.sketch, None
            try:
                flags = store.shelves[Side.HOST][name]
                recorder.before([store.name(name, Side.HOST)])
                store.trusting(stock, handling)
                outside = Region.of_mask(flags.array & handling.flag_interface.domain_flag == 0)
                store.obstacles[handling._index_array_name] = flags.buffer.shape, outside
                recorder.new_epoch()
            finally:
                recorder.sketch = sketch

    return create_index_fields


def _untrusted(stock: Callable[..., None]) -> Callable[..., None]:
    """This runs the user's callback, which must get leases."""

    @wraps(stock)
    def initialize(handling: Any, *arguments: Any, **keywords: Any) -> None:
        store = store_of(handling._data_handling)
        if store is None:
            stock(handling, *arguments, **keywords)
            return
        store.recorder.flush()
        before, store.trusted = store.trusted, None
        try:
            stock(handling, *arguments, **keywords)
        finally:
            store.trusted = before

    return initialize


def _lend_pdfs(setter: Any) -> Any:
    view = vars(setter)["pdf_array"]
    place = locate(view)
    store = place and place.storage.store()
    return store.lend(view, writable=False) if store else view
