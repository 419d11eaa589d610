"""pystencils' `BoundaryHandling`, made to use arrays by name so that it holds no lease.

Stock passes views from `iterate` to each boundary kernel. The recorder would have to take those for
the script's, and no call could wait. So the call is replaced by one of each kernel with only its
index list, wherever that provably passes the same arrays.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import reduce, wraps
from operator import or_
from typing import NamedTuple
from weakref import ReferenceType, WeakKeyDictionary, ref

from pystencils.boundaries.boundaryconditions import Boundary
from pystencils.boundaries.boundaryhandling import BoundaryDataSetter, BoundaryHandling
from pystencils.jit import KernelWrapper
from pystencils.timeloop import TimeLoop

from graphdh.adapters.container import Container, container_holding, container_of
from graphdh.adapters.flag_arrays import Handling
from graphdh.adapters.kernel_calls import call_kernel, comparable, launch_of
from graphdh.adapters.kernels.wrapper import compiled, is_kernel
from graphdh.adapters.patches import Patch
from graphdh.adapters.private_lists import (
    CustomData,
    is_out_of_reach,
    lists_in,
    make_private,
    private_list_patches,
)
from graphdh.arrays import Array
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Launch
from graphdh.recording.call import Call, Scalars
from graphdh.recording.foreign import IndexList
from graphdh.recording.gates.shortcuts import Conditions, allow_gate, may_be_gated
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.recorder import Recorder
from graphdh.recording.sites import current_site
from graphdh.recording.watching.callables import uses_no_held_array
from graphdh.recording.watching.watcher import WATCHER

_PRIVATE = (
    "_boundary_object_to_boundary_info",
    "_dirty",
    "_field_name",
    "_index_array_name",
    "_target",
)
_LIST_FIELD = "indexField"


def boundary_patches() -> Iterator[Patch]:
    loss = "boundary handlings count as views of their arrays"
    yield Patch(BoundaryHandling, "__init__", _registering, "obstacles go unseen", needs=_PRIVATE)
    for method in ("set_boundary", "set_boundary_where_flag_is_set"):
        unseen = "boundaries that never run go unseen"
        yield Patch(BoundaryHandling, method, _noting_boundary, unseen, needs=_PRIVATE)
    for method, wrap in (
        ("__call__", _calling_by_name),
        ("add_fixed_steps", _binding),
        ("_create_index_fields", _preparing),
    ):
        # Without this one, the user's callbacks would get the arrays themselves.
        if hasattr(BoundaryHandling, "_boundary_data_initialization"):
            yield Patch(BoundaryHandling, method, wrap, loss, needs=_PRIVATE)
    yield Patch(BoundaryHandling, "_boundary_data_initialization", _calling_back, loss)
    pdf_array = property(_leased_pdfs, lambda setter, view: vars(setter).update(pdf_array=view))
    yield Patch(BoundaryDataSetter, "pdf_array", lambda _: pdf_array, loss, adds=True)
    yield from private_list_patches()


def lbmpy_boundary_patches() -> Iterator[Patch]:
    """lbmpy's call only notes the time step around pystencils', so a gate may skip it too."""
    module = sys.modules.get("lbmpy.boundaries.boundaryhandling")
    owner = getattr(module, "LatticeBoltzmannBoundaryHandling", None)
    if not (module and owner and getattr(owner.__call__, "__globals__", None) is vars(module)):
        return

    def conditions(handling: BoundaryHandling, **_: object) -> Conditions | None:
        """None if the script has put code of its own between the two."""
        order = type(handling).__mro__
        below = next(each for each in order[order.index(owner) + 1 :] if "__call__" in vars(each))
        attributes, lists = _conditions(handling)
        ours = may_be_gated(below.__call__)
        return Conditions((*attributes, (below, "__call__")), lists) if ours else None

    def gated(stock: Callable[..., None]) -> Callable[..., None]:
        call = wraps(stock)(lambda *arguments, **keywords: stock(*arguments, **keywords))
        return allow_gate(owner, "__call__", uses_no_held_array(call), conditions)

    yield Patch(owner, "__call__", gated, "its calls are recognised in Python")


def container_of_boundaries(function: object) -> Container | None:
    """That of a boundary handling whose call is pystencils' or lbmpy's own."""
    if not isinstance(function, BoundaryHandling):
        return None
    is_stock = type(function).__call__.__module__.startswith(("pystencils.", "lbmpy."))
    return container_of(function.data_handling) if is_stock else None


def boundary_array(handling: BoundaryHandling) -> tuple[str, Side]:
    """The array that a boundary handling acts on."""
    return handling._field_name, Side.DEVICE if handling._target.is_gpu() else Side.HOST


def index_lists(data: object) -> list[tuple[str, Array]]:
    """Each boundary's name and index list, if this is a boundary handling's custom data."""
    return [(_name(boundary), entries) for boundary, entries in lists_in(data).items()]


def _name(boundary: Boundary) -> str:
    return str(getattr(boundary, "name", None) or type(boundary).__name__)


def custom_data(handling: BoundaryHandling) -> CustomData:
    dh = handling.data_handling
    data = dh.custom_data_gpu if handling._target.is_gpu() else dh.custom_data_cpu
    return data[handling._index_array_name]


def _lists(handling: BoundaryHandling) -> dict[Boundary, Array]:
    return lists_in(custom_data(handling))


def current_lists(handling: BoundaryHandling) -> list[Array]:
    return list(_lists(handling).values())


def _conditions(handling: BoundaryHandling, **_: object) -> Conditions:
    names = [name for name in ("_dirty", "_prev_timestep") if hasattr(handling, name)]
    watched: list[tuple[object, str]] = [(handling, name) for name in names]
    container, compared = container_of(handling.data_handling), []
    for entries in _lists(handling).values():
        known = container.recorder.foreign.known_list(entries) if container else None
        if known and known.is_private:
            watched.append((known, "is_private"))
        else:
            compared.append(entries)
            # Else a list that was changed and changed back would be rewound to the change.
            watched += [(known, "seen")] if known else []
    return Conditions(watched, compared)


def _named_kernels(handling: BoundaryHandling) -> list[tuple[KernelWrapper, Array]]:
    """Each kernel that a call runs, with its index list. They get their boundaries' names."""
    found = []
    for boundary, entries in _lists(handling).items():
        kernel = handling._boundary_object_to_boundary_info[boundary].kernel
        if is_kernel(kernel):
            compiled(kernel).settle_name(kernel, _name(boundary))
        found.append((kernel, entries))
    return found


def boundary_launches(
    container: Container, handling: BoundaryHandling, keywords: Mapping[str, object]
) -> Iterator[tuple[Boundary, Launch]]:
    """What a call of the prepared handling would launch. Nothing runs, and nothing is recorded."""
    shared = {name: value for name, value in keywords.items() if name != handling._field_name}
    for boundary, (kernel, entries) in zip(_lists(handling), _named_kernels(handling), strict=True):
        yield boundary, launch_of(container, kernel, shared | {_LIST_FIELD: entries})


# Calling it


class _Launched(NamedTuple):
    call: Call
    scalars: Scalars
    index_list: ReferenceType[IndexList]
    was_private: bool


class _LastCall(NamedTuple):
    """What one line's call of a boundary handling came to. It holds no array."""

    keywords: Mapping[str, object]
    launches: list[_Launched]

    def repeat(self, recorder: Recorder) -> bool:
        """Submit the same calls, unless an index list has changed."""
        ready = []
        for call, scalars, weak, was_private in self.launches:
            known = weak()
            if known and was_private and not known.is_private:
                return False
            entries = known.array() if known and call.scalars is scalars else None
            if entries is None or not (known and known.is_unchanged(entries)):
                return False
            ready.append((call, {_LIST_FIELD: entries}))
        for call, lists in ready:
            recorder.submit(call, lists)
        return True


_LAST_CALLS: WeakKeyDictionary[Container, InstructionCache[_LastCall | None]] = WeakKeyDictionary()


def _calling_by_name(stock: Callable[..., None]) -> Callable[..., None]:
    @uses_no_held_array
    @wraps(stock)
    def call(handling: BoundaryHandling, /, **keywords: object) -> None:
        container = container_of(handling.data_handling)
        if container is None:
            WATCHER.stop()
            stock(handling, **keywords)
            return
        recorder = container.recorder
        # lbmpy picks its kernels by the time step's parity.
        name, parity = handling._index_array_name, getattr(handling, "_prev_timestep", None)
        with container.lock:
            subject = name, parity, recorder.options.check and container.flag_arrays.relinked(name)
            cache = _LAST_CALLS.get(container)
            if cache is None:
                cache = _LAST_CALLS[container] = InstructionCache(recorder.epoch)
            last = None if handling._dirty or recorder.captured else cache.get(subject)
            if not (last and last.keywords == keywords and last.repeat(recorder)):
                cache.put(subject, _launch_all(container, handling, keywords, stock))

    return allow_gate(BoundaryHandling, "__call__", call, _conditions)


def _launch_all(
    container: Container,
    handling: BoundaryHandling,
    keywords: dict[str, object],
    stock: Callable[..., None],
) -> _LastCall | None:
    """Call each boundary's kernel. Gives the calls, if they can be submitted again."""
    handling.prepare()
    keep_state_private(container, handling)
    shared = {name: value for name, value in keywords.items() if name != handling._field_name}
    kernels, recorder = _named_kernels(handling), container.recorder
    layers = handling.data_handling.default_ghost_layers
    if not all(_gets_whole_arrays(container, kernel, shared, layers) for kernel, _ in kernels):
        WATCHER.stop()
        stock(handling, **keywords)
        return None
    if recorder.captured:
        current = _lists(handling)
        then = list(current.values())  # `prepare` makes new ones.
        recorder.captured.holds_while(
            lambda: not handling._dirty and list(map(id, current.values())) == list(map(id, then))
        )
    launches = []
    for kernel, entries in kernels:
        call = call_kernel(container, kernel, shared | {_LIST_FIELD: entries})
        if call and (known := recorder.foreign.known_list(entries)):
            launches.append(_Launched(call, call.scalars, ref(known), known.is_private))
    given = comparable(keywords)
    return (
        _LastCall(given, launches) if given is not None and len(launches) == len(kernels) else None
    )


def open_state(container: Container, handling: BoundaryHandling) -> list[Boundary]:
    """The boundaries whose index lists would gain by being private, and are not."""
    found = []
    for boundary, entries in _lists(handling).items():
        kernel = handling._boundary_object_to_boundary_info[boundary].kernel
        if is_kernel(kernel) and (compiled(kernel).keeps_state or handling._target.is_gpu()):
            known = container.recorder.foreign.known_list(entries)
            found += [] if known and known.is_private else [boundary]
    return found


def keep_state_private(container: Container, handling: BoundaryHandling) -> None:
    """Let the kernels that write their index lists wait, where the script cannot tell."""
    data = custom_data(handling)
    for boundary in open_state(container, handling):
        if is_out_of_reach(data, boundary):
            kernel = handling._boundary_object_to_boundary_info[boundary].kernel
            name = compiled(kernel).settle_name(kernel, _name(boundary)) or _LIST_FIELD
            known = container.index_list(lists_in(data)[boundary], name, compiled(kernel).side)
            make_private(data, known, container.recorder)


def _gets_whole_arrays(
    container: Container, kernel: KernelWrapper, keywords: Mapping[str, object], layers: int
) -> bool:
    """Stock trims the arrays that have more ghost layers than the default."""
    if not is_kernel(kernel):
        return False
    names = container.names[compiled(kernel).side]
    named = (name for name in compiled(kernel).arrays if name not in (_LIST_FIELD, *keywords))
    return all(name in names and names[name].buffer.ghost_layers == layers for name in named)


# Setting it up


def _registering(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def initialize(handling: BoundaryHandling, *arguments: object, **keywords: object) -> None:
        stock(handling, *arguments, **keywords)
        if container := container_of(handling.data_handling):
            _register(container, handling)

    return initialize


def _noting_boundary(stock: Callable[..., object]) -> Callable[..., object]:
    @wraps(stock)
    def set_boundary(handling: BoundaryHandling, *arguments: object, **keywords: object) -> object:
        flag = stock(handling, *arguments, **keywords)
        if container := container_of(handling.data_handling):
            with container.lock, container.recorder.outside_capture():
                _register(container, handling)
                container.boundaries_changed()
        return flag

    return set_boundary


def _register(container: Container, handling: BoundaryHandling) -> None:
    flags = (int(handling.get_flag(each)) for each in handling.boundary_objects)
    container.flag_arrays.handlings[handling._index_array_name] = Handling(
        handling._field_name,
        handling.flag_array_name,
        int(handling.flag_interface.domain_flag),
        tuple(tuple(map(int, direction)) for direction in handling.stencil),
        reduce(or_, flags, 0),
        current_site(),
    )


def _binding(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def add_fixed_steps(handling: BoundaryHandling, fixed_loop: TimeLoop, **given: object) -> None:
        container = container_of(handling.data_handling)
        if container:
            handling.prepare()
            _named_kernels(handling)
        # pystencils' own loop passes the arrays to the kernels, and to nothing else.
        if container and type(fixed_loop).__module__.startswith("pystencils."):
            container.directly(stock, handling, fixed_loop, **given)
        else:
            stock(handling, fixed_loop, **given)

    return add_fixed_steps


def _preparing(stock: Callable[[BoundaryHandling], None]) -> Callable[[BoundaryHandling], None]:
    @wraps(stock)
    def create_index_fields(handling: BoundaryHandling) -> None:
        container = container_of(handling.data_handling)
        if container is None:
            stock(handling)
            return
        with container.lock, container.recorder.outside_capture():
            container.recorder.catch_up([container.name(handling.flag_array_name, Side.HOST)])
            container.directly(stock, handling)
            container.boundaries_changed()
            name, compares = handling._index_array_name, container.recorder.options.check
            container.flag_arrays.note_lists(name, _lists(handling).values(), compares)

    return create_index_fields


def _calling_back(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def initialize(handling: BoundaryHandling, *arguments: object, **keywords: object) -> None:
        if container := container_of(handling.data_handling):
            with container.calling_back():
                stock(handling, *arguments, **keywords)
        else:
            stock(handling, *arguments, **keywords)

    return initialize


def _leased_pdfs(setter: BoundaryDataSetter) -> Array:
    view: Array = vars(setter)["pdf_array"]
    container = container_holding(view)
    return container.for_script(view, writable=False) if container else view
