"""One handling's arrays, and the mappings through which the script reaches them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from sys import _getframe
from threading import get_ident
from typing import Any, TypeVar
from weakref import finalize

import numpy as np
from pystencils.utils import DotDict

from graphdh.adapters.kernels.launch import Passed
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.frontend.handling import allocates_empty
from graphdh.ir.buffer import Buffer, Name, Origin, Side
from graphdh.ir.ops import Allocate, Bind
from graphdh.ir.region import Region
from graphdh.recording.assigned import AssignedMapping
from graphdh.recording.call import Call, Shelf
from graphdh.recording.recorder import Recorder
from graphdh.recording.sites import current_site
from graphdh.recording.storage import (
    Lease,
    Place,
    Storage,
    geometry,
    is_array,
    layout_of,
    locate,
    memory_of,
    root_of,
    staggered,
)
from graphdh.records import DataTransfer, DataTransferKind, HostAccess

T = TypeVar("T")


class Store:
    """Lives as long as anything can reach the handling's arrays by name; the trace does not."""

    def __init__(self, recorder: Recorder, fields: Mapping[str, Any]) -> None:
        self.recorder, self.fields = recorder, fields
        self.shelves: dict[Side, Shelf] = {side: {} for side in Side}
        with recorder.lock:
            self.index = recorder.shelves.add(self.shelves, fields)
        self.only = frozenset([self.index])
        self.domain: tuple[int, ...] = ()
        self.periodicity: Sequence[bool] = ()
        self.ghost_layers: Callable[[str], int] = lambda name: 0
        self.array_handler: Any = None
        self.exchange: Callable[[Any], None] | None = None
        """Under MPI, it makes each exchange instead of `movement.exchange`."""
        self.flags: dict[str, Any] = {}
        """The flag arrays of its boundary handlings, each with the flag of the domain's cells."""
        self._obstacles: dict[str, tuple[object, Region]] = {}
        self.trusted: int | None = None
        """The thread, if any, in which stock code gets the arrays themselves."""
        finalize(self, recorder.retire, self.index).atexit = False

    def name(self, array: str, side: Side) -> Name:
        return Name(self.index, array, side)

    def trusting(self, action: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Run stock code that lets no array escape to the script, unrecorded."""
        with self.recorder.lock:
            before, self.trusted = self.trusted, get_ident()
            try:
                return action(*arguments, **keywords)
            finally:
                self.trusted = before

    def lend(self, view: Any, writable: bool = True) -> Any:
        """What the script gets for a value that stock code made of the arrays themselves."""
        place = locate(view) if is_array(view) and self.trusted != get_ident() else None
        if not place:
            return view
        storage, on_lease = place.storage, isinstance(root_of(memory_of(view)), Lease)
        if isinstance(storage.memory, np.ndarray) and not (storage.exposed or on_lease):
            return self.recorder.lend(storage, place.window, writable)
        self.recorder.lend(storage, None, writable or not isinstance(storage.memory, np.ndarray))
        return view  # stock's own, with its class and flags

    def unwrapped(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """A kernel's keywords, with a real array for whatever stands in for one."""
        return keywords

    def executable(
        self, wrapper: Any, passed: Mapping[str, Passed], given: Mapping[str, Any]
    ) -> tuple[Any, Callable[..., None]]:
        """The kernel that does this call's work here, and the function that calls it."""
        return wrapper.kernel, compiled(wrapper).invoke(wrapper)

    def obstacles_of(self, shape: tuple[int, ...]) -> Region:
        """The cells, of an array of this shape, that any boundary handling has taken."""
        taken = []
        for name, domain in self.flags.items():
            flags = self.shelves[Side.HOST].get(name)
            if flags and flags.buffer.shape == shape:
                state = flags.buffer, flags.lendings
                if self._obstacles.get(name, (None,))[0] != state:
                    self._obstacles[name] = state, Region.of_mask(flags.array & domain == 0)
                taken.append(self._obstacles[name][1])
        return Region.union(taken)

    def synchronizer(self, side: Side) -> Callable[[], None] | None:
        """Waits for the real GPU that holds the arrays, if there is one."""
        arrays = (storage.array for storage in self.shelves[side].values() if side is Side.DEVICE)
        return getattr(getattr(next(arrays, None), "device", None), "synchronize", None)

    def allocate(self, name: Name, array: Any, empty: bool = False) -> None:
        """Take over an array that nothing else refers to."""
        recorder, fields = self.recorder, self.fields
        recorder.before()
        buffer = recorder.shelves.generations.new(self._describe(name, array, Origin.HANDLING))
        if empty and recorder.options.fast:
            array = staggered(array, len(self.shelves[name.side]), buffer)
        self._shelve(name, self._storage(buffer, array))
        kind = DataTransferKind[f"{name.side.name}_ALLOC"]
        op = Allocate(name, buffer)
        call = Call(self.only, (), lambda: op, lambda _: DataTransfer(fields.get(name.array), kind))
        call.site = current_site()
        recorder.journal.append(call)

    def replace(self, name: Name, array: Any, origin: Origin = Origin.FOREIGN) -> None:
        """`dh.cpu_arrays[name] = array`; with None, `del dh.cpu_arrays[name]`."""
        recorder = self.recorder
        with recorder.lock:
            place = None if array is None else locate(array)
            storage = place.storage if place and _is_whole(array, place) else None
            if storage and storage is recorder.shelves.storage(name):
                return  # as after `dh.cpu_arrays[name] += 1`
            recorder.before()
            ours = storage and recorder.shelves.storage(storage.buffer) is storage
            if array is not None and not (
                ours and storage and storage.buffer.handling == self.index
            ):
                like = self._describe(name, array, origin)
                storage = self._storage(recorder.shelves.generations.free(like), array)
            self._shelve(name, storage)
            op = Bind(name, storage.buffer if storage else None)
            record = HostAccess(self.fields.get(name.array), "replace" if storage else "delete")
            build = lambda: Call(self.only, (), lambda: op, lambda _: record)  # noqa: E731
            recorder.journal.append(recorder.intern(current_site(), op, build))
            if storage and storage.buffer.origin is Origin.FOREIGN:
                recorder.lend(storage)

    def _storage(self, buffer: Buffer, array: Any) -> Storage:
        storage = Storage(self, buffer, array, current_site())
        self.recorder.shelves.generations.owners[buffer] = storage
        return storage

    def _shelve(self, name: Name, storage: Storage | None) -> None:
        shelf = self.shelves[name.side]
        old = shelf.get(name.array)
        if old and not (storage and geometry(storage.buffer) == geometry(old.buffer)):
            self.recorder.forget_instructions()
        if storage:
            shelf[name.array] = storage
        else:
            del shelf[name.array]
        if old and old.buffer.origin is Origin.FOREIGN and old not in shelf.values():
            self.recorder.loans.pop(old, None)  # it is the script's alone again

    def _describe(self, name: Name, array: Any, origin: Origin) -> Buffer:
        rank, layers = len(self.domain), self.ghost_layers(name.array)
        shape = tuple(map(int, array.shape))
        on_domain = shape[:rank] == tuple(n + 2 * layers for n in self.domain)
        periodic = tuple(map(bool, (*self.periodicity, *(False,) * rank)))[:rank]
        return Buffer(
            self.index,
            name.array,
            name.side,
            shape=shape[:rank],
            value_shape=shape[rank:],
            ghost_layers=int(layers) if on_domain else 0,
            periodic=periodic if on_domain else (),
            origin=origin,
            **layout_of(array),
        )


def _is_whole(array: Any, place: Place) -> bool:
    """Whether the array stands for the storage's, and adds no mask, flag or type of its own."""
    given, own = memory_of(array), place.storage.memory
    if given is own or place.window:
        return given is own
    writable = getattr(given.flags, "writeable", True)
    return (type(given), given.dtype, writable) == (type(own), own.dtype, True)


class Arrays(MutableMapping[str, Any]):
    """`cpu_arrays` or `gpu_arrays`: a mapping with attribute access, as stock's `DotDict` is.

    Once the script has put another in its place, it is a plain dictionary of what it last held.
    """

    _store: Store
    _side: Side
    _detached: dict[str, Any] | None

    def __init__(self, store: Store, side: Side) -> None:
        vars(self).update(_store=store, _side=side, _detached=None)

    def _replaced_by(self, mapping: Mapping[str, Any]) -> Arrays:
        """Give the handling the arrays of `mapping`. Returns what takes this object's place."""
        store, side = self._store, self._side
        entries = dict(mapping)
        for name, array in entries.items():
            _require_array(name, array)
        last, successor = dict(self), type(self)(store, side)
        if isinstance(mapping, Arrays) and (mapping._store, mapping._side) == (store, side):
            vars(mapping).update(_detached=None)
            successor = mapping
        following = None
        if successor is mapping or not isinstance(mapping, MutableMapping):
            successor.update(dict.fromkeys(last) | entries)
        else:
            own, hooks = type(self)(store, side), store.recorder.around_each_call
            following = AssignedMapping(mapping, own, store.shelves[side], hooks)
        vars(successor).update(_following=following)
        vars(self).update(_detached=last, _following=None)
        return successor

    def __getitem__(self, name: str) -> Any:
        if self._detached is not None:
            return self._detached[name]
        store = self._store
        if store.trusted == get_ident():
            return store.shelves[self._side][name].array
        with store.recorder.lock:
            return store.recorder.lend(store.shelves[self._side][name])

    def __setitem__(self, name: str, array: Any) -> None:
        store = self._store
        _require_array(name, array)
        if self._detached is not None:
            self._detached[name] = array
        elif array is None:  # to free the memory
            if name in self:
                del self[name]
        elif store.trusted == get_ident():
            empty = allocates_empty(_getframe(1))
            store.allocate(store.name(name, self._side), array, empty)
        else:
            store.replace(store.name(name, self._side), array)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        if self._detached is not None:
            del self._detached[name]
        else:
            self._store.replace(self._store.name(name, self._side), None)

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def _names(self) -> Collection[str]:
        if self._detached is not None:
            return self._detached
        if self._store.recorder.around_each_call:
            with self._store.recorder.lock:  # which takes over what the script has changed
                pass
        return self._store.shelves[self._side]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    __setattr__ = __setitem__
    __delattr__ = __delitem__

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __reduce__(self) -> tuple[Any, ...]:
        return DotDict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))


def _require_array(name: str, value: object) -> None:
    if value is not None and not is_array(value):
        raise TypeError(f"{name!r} must be an array, not {type(value).__name__}")


def store_of(handling: object) -> Store | None:
    """The store of a recorded data handling; None for a stock one."""
    store = getattr(handling, "_store", None)
    return store if isinstance(store, Store) else None
