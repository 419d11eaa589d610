"""pystencils' `BoundaryHandling`, made to use arrays by name so that it holds no lease."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, NamedTuple
from weakref import ReferenceType, ref

from pystencils.boundaries.boundaryhandling import BoundaryDataSetter, BoundaryHandling

from graphdh.adapters.kernels.wrapper import compiled, is_kernel
from graphdh.adapters.patches import Patch
from graphdh.ir.buffer import Side
from graphdh.recording.call import Call, Scalars
from graphdh.recording.foreign import IndexList
from graphdh.recording.gates import Conditions, allow_gate, may_be_gated
from graphdh.recording.launches import comparable, launch
from graphdh.recording.recorder import Recorder
from graphdh.recording.storage import locate
from graphdh.recording.store import Store, store_of

_PRIVATE = (
    "_boundary_object_to_boundary_info",
    "_dirty",
    "_field_name",
    "_index_array_name",
    "_target",
)


def boundary_patches() -> Iterator[Patch]:
    loss = "boundary handlings count as views of their arrays"
    yield Patch(BoundaryHandling, "__init__", _registering, "obstacles go unseen")
    for method, wrap in (
        ("__call__", _calling_by_name),
        ("add_fixed_steps", _binding),
        ("_create_index_fields", _preparing),
    ):
        # Without this one, the user's callbacks would get the arrays themselves.
        if hasattr(BoundaryHandling, "_boundary_data_initialization"):
            yield Patch(BoundaryHandling, method, wrap, loss, needs=_PRIVATE)
    yield Patch(BoundaryHandling, "_boundary_data_initialization", _untrusted, loss)
    pdf_array = property(_lend_pdfs, lambda setter, view: vars(setter).update(pdf_array=view))
    yield Patch(BoundaryDataSetter, "pdf_array", lambda _: pdf_array, loss, adds=True)


def lbmpy_boundary_patches() -> Iterator[Patch]:
    """lbmpy's call only notes the time step around pystencils', so a gate may skip it too."""
    module = sys.modules.get("lbmpy.boundaries.boundaryhandling")
    owner: Any = getattr(module, "LatticeBoltzmannBoundaryHandling", None)

    def alone(handling: Any) -> Conditions | None:
        """Unless the script has put code of its own between the two."""
        order = type(handling).__mro__
        below = next(each for each in order[order.index(owner) + 1 :] if "__call__" in vars(each))
        attributes, lists = _conditions(handling)
        ours = may_be_gated(below.__call__)
        return Conditions((*attributes, (below, "__call__")), lists) if ours else None

    def gated(stock: Callable[..., None]) -> Callable[..., None]:
        call = wraps(stock)(lambda *arguments, **keywords: stock(*arguments, **keywords))
        return allow_gate(owner, "__call__", call, alone)

    if module and getattr(owner and owner.__call__, "__globals__", None) is vars(module):
        yield Patch(owner, "__call__", gated, "its calls are recognised in Python")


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


def _lists(handling: Any) -> dict[Any, Any]:
    dh = handling.data_handling
    data = dh.custom_data_gpu if handling._target.is_gpu() else dh.custom_data_cpu
    lists: dict[Any, Any] = data[handling._index_array_name].boundary_object_to_index_list
    return lists


def _conditions(handling: Any) -> Conditions:
    names = [name for name in ("_dirty", "_prev_timestep") if hasattr(handling, name)]
    return Conditions([(handling, name) for name in names], list(_lists(handling).values()))


def _kernels(handling: Any) -> Iterator[tuple[Any, Any]]:
    """Each kernel that a call runs, with its index list."""
    for boundary, entries in _lists(handling).items():
        kernel = handling._boundary_object_to_boundary_info[boundary].kernel
        if is_kernel(kernel):
            compiled(kernel).settle_name(kernel, _name(boundary))
        yield kernel, entries


def _registering(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def initialize(handling: Any, *arguments: Any, **keywords: Any) -> None:
        stock(handling, *arguments, **keywords)
        if store := store_of(handling.data_handling):
            store.flags[handling.flag_array_name] = handling.flag_interface.domain_flag

    return initialize


class _LastCall(NamedTuple):
    """What one line's call of a boundary handling came to. It holds no array."""

    keywords: dict[str, Any]
    launches: list[tuple[Call, Scalars, ReferenceType[IndexList]]]

    def repeat(self, recorder: Recorder) -> bool:
        """Submit the same calls, unless an index list has changed."""
        ready = []
        for call, scalars, weak in self.launches:
            known = weak()
            entries = known and known.array()
            if not known or call.scalars is not scalars or known.read(entries) != known.seen:
                return False
            ready.append((call, {known: entries}))
        for call, lists in ready:
            recorder.submit(call, lists)
        return True


def _calling_by_name(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def call(handling: Any, /, **keywords: Any) -> None:
        store = store_of(handling.data_handling)
        if store is None:
            stock(handling, **keywords)
            return
        recorder = store.recorder
        timestep = getattr(handling, "_prev_timestep", None)  # lbmpy picks kernels by it
        hot = recorder.hot_key((store.index, handling._index_array_name, timestep))
        with recorder.lock:
            last = None if handling._dirty or recorder.sketch else recorder.hot.get(hot)
            if not (last and last.keywords == keywords and last.repeat(recorder)):
                launches, given = (
                    _launch_all(store, handling, keywords, stock),
                    comparable(keywords),
                )
                recorder.hot[hot] = (
                    launches is not None and given is not None and _LastCall(given, launches)
                )

    return allow_gate(BoundaryHandling, "__call__", call, _conditions)


def _launch_all(
    store: Store, handling: Any, keywords: dict[str, Any], stock: Callable[..., None]
) -> list[tuple[Call, Scalars, ReferenceType[IndexList]]] | None:
    """Call each boundary's kernel. Gives the calls, if they can be submitted again."""
    handling.prepare()
    shared = {name: value for name, value in keywords.items() if name != handling._field_name}
    calls = [(kernel, shared | {"indexField": entries}) for kernel, entries in _kernels(handling)]
    layers, recorder = handling.data_handling.default_ghost_layers, store.recorder
    if not all(_by_name(store, *each, layers) for each in calls):
        stock(handling, **keywords)
        return None
    if recorder.sketch is not None:
        data = _lists(handling)
        lists = list(data.values())  # `prepare` makes new ones
        recorder.sketch.guards.append(
            lambda: not handling._dirty and list(map(id, data.values())) == list(map(id, lists))
        )
    launches = []
    for kernel, arguments in calls:
        call = launch(store, kernel, arguments)
        if call and (known := recorder.foreign.known_list(arguments["indexField"])):
            launches.append((call, call.scalars, ref(known)))
    return launches if len(launches) == len(calls) else None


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
        store = store_of(handling.data_handling)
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
        store = store_of(handling.data_handling)
        if store is None:
            stock(handling)
            return
        recorder, name = store.recorder, handling.flag_array_name
        with recorder.lock:
            # Setting up is no part of a captured step, so it happens at once.
            sketch, recorder.sketch = recorder.sketch, None
            try:
                recorder.before([store.name(name, Side.HOST)])
                store.trusting(stock, handling)
                store.shelves[Side.HOST][name].lendings += 1  # a kernel or a kept view may write
                recorder.forget_instructions()
            finally:
                recorder.sketch = sketch

    return create_index_fields


def _untrusted(stock: Callable[..., None]) -> Callable[..., None]:
    """This runs the user's callback, which must get leases."""

    @wraps(stock)
    def initialize(handling: Any, *arguments: Any, **keywords: Any) -> None:
        store = store_of(handling.data_handling)
        if store is None:
            stock(handling, *arguments, **keywords)
            return
        with store.recorder.lock:
            store.recorder.flush()
            before, store.trusted = store.trusted, None
            try:
                with store.recorder.lock.interruptible():
                    stock(handling, *arguments, **keywords)
            finally:
                store.trusted = before

    return initialize


def _lend_pdfs(setter: Any) -> Any:
    view = vars(setter)["pdf_array"]
    place = locate(view)
    store = place and place.storage.store()
    return store.lend(view, writable=False) if store else view
