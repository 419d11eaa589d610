"""The methods of a data handling that make, move, read or write arrays from the host."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial, wraps
from operator import index
from threading import get_ident
from typing import Any, TypeVar, cast

import numpy as np
from pystencils.datahandling.serial_datahandling import SerialDataHandling

from graphdh import records
from graphdh.frontend import handling as stock
from graphdh.frontend.boundaries import index_lists
from graphdh.frontend.timeloop import only_recorded_calls
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Window
from graphdh.ir.region import Region
from graphdh.recording import host_calls, movement
from graphdh.recording.host_calls import cells_of
from graphdh.recording.launches import index_list
from graphdh.recording.selection import shown
from graphdh.recording.storage import Storage, locate
from graphdh.recording.store import Store
from graphdh.records import DataTransferKind

F = TypeVar("F", bound=Callable[..., Any])


def _indivisible(method: F) -> F:
    """No thread or signal handler gets between the method's parts."""

    @wraps(method)
    def call(handling: HostMethods, /, *arguments: Any, **keywords: Any) -> Any:
        with handling._store.recorder.lock:
            return method(handling, *arguments, **keywords)

    return cast("F", call)


class HostMethods(SerialDataHandling):  # type: ignore[misc]
    """Each method lets its parent do the work, so that results and errors are stock's."""

    _store: Store

    @_indivisible
    def add_array(self, *args: Any, **kwargs: Any) -> Any:
        self._store.recorder.before()
        return self._store.trusting(super().add_array, *args, **kwargs)

    def add_custom_data(self, name: str, *args: Any, **kwargs: Any) -> None:
        self._store.recorder.before()
        super().add_custom_data(name, *args, **kwargs)
        if name in self.custom_data_cpu:
            host_calls.note_custom_data(self._store, name, DataTransferKind.HOST_ALLOC)
        if name in self.custom_data_gpu:
            host_calls.note_custom_data(self._store, name, DataTransferKind.DEVICE_ALLOC)

    # Transfers

    @only_recorded_calls
    def to_gpu(self, name: str) -> None:
        self._transfer(name, Side.DEVICE, super().to_gpu)

    @only_recorded_calls
    def to_cpu(self, name: str) -> None:
        self._transfer(name, Side.HOST, super().to_cpu)

    @only_recorded_calls
    def all_to_gpu(self) -> None:
        for name in self._on_both_sides():
            self.to_gpu(name)

    @only_recorded_calls
    def all_to_cpu(self) -> None:
        for name in self._on_both_sides():
            self.to_cpu(name)

    def _on_both_sides(self) -> list[str]:
        """In the order of allocation; stock's varies from run to run."""
        arrays = [name for name in self.cpu_arrays if name in self.gpu_arrays]
        return arrays + [name for name in self.custom_data_cpu if name in self.custom_data_gpu]

    @_indivisible
    def _transfer(self, name: str, to: Side, custom: Callable[[str], None]) -> None:
        store = self._store
        if not (name in self.custom_data_cpu and name in self.custom_data_gpu):
            movement.transfer(store, name, to)
            return
        store.recorder.before()
        custom(name)
        data = (self.custom_data_gpu if to is Side.DEVICE else self.custom_data_cpu)[name]
        lists = [
            index_list(store, entries, of, to, written=True) for of, entries in index_lists(data)
        ]
        kind = DataTransferKind[f"{to.other.name}_TO_{to.name}"]
        host_calls.note_custom_data(store, name, kind, [each.buffer for each in lists])

    # Cells

    def iterate(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        store = self._store
        blocks: list[Any] = store.trusting(list, super().iterate(*args, **kwargs))
        for block in blocks:
            yield stock.LazyBlock(block, store.lend)

    def gather_array(self, name: str, *args: Any, **kwargs: Any) -> Any:
        store, recorder = self._store, self._store.recorder
        with recorder.lock:
            hot = _hot_key(store, "gather_array", name, args, kwargs)
            known = recorder.hot.get(hot)
            if known and not store.shelves[Side.HOST][name].exposed:
                call, window = known
                recorder.perform(call, None)
                return recorder.lend(store.shelves[Side.HOST][name], window, writable=False)
            recorder.before()
            view = store.trusting(super().gather_array, name, *args, **kwargs)
            record = records.DataTransfer(self.fields[name], DataTransferKind.HOST_GATHER)
            call = host_calls.note(store, "gather_array", record, reads={name: cells_of(view)})
            if hot and locate(view):
                recorder.hot[hot] = call, store.shelves[Side.HOST][name].window_of(view)
            return store.lend(view, writable=False)

    @only_recorded_calls
    @_indivisible
    def fill(
        self,
        array_name: str,
        val: Any,
        value_idx: Any = None,
        slice_obj: Any = None,
        ghost_layers: int | bool = False,
        inner_ghost_layers: int | bool = False,
    ) -> None:
        store = self._store
        selection = value_idx, slice_obj, ghost_layers, inner_ghost_layers
        hot = _hot_key(store, "fill", array_name, selection)
        storage = store.shelves[Side.HOST][array_name]
        known = store.recorder.hot.get(hot)
        cells, window = known or _part(storage, self._to_fill(array_name, *selection))
        value = _as_stored(val, storage.array.dtype)
        if cells is not None and value is not None:
            if hot:
                store.recorder.hot[hot] = cells, window
            movement.fill(store, array_name, cells, window, value)
        else:
            view = self._to_fill(array_name, *selection)
            record = records.Fill(self.fields[array_name], value)
            action = partial(view.fill, val)
            host_calls.perform(store, "fill", lambda _: record, action, writes={array_name: cells})
        if type(self).to_gpu is HostMethods.to_gpu:
            movement.transfer(store, array_name, Side.DEVICE, via="pystencils")
        else:  # a subclass of the user's
            self.to_gpu(array_name)

    def _to_fill(self, name: str, value_idx: Any, *selection: Any) -> Any:
        view = self._selected(name, *selection)
        if value_idx is None:
            return view
        value_idx = (value_idx,) if isinstance(value_idx, int) else value_idx
        assert len(value_idx) == len(self.values_per_cell(name))
        return view[(..., *value_idx)]

    def min(self, array_name: str, *args: Any, **kwargs: Any) -> Any:
        return self._extremum("min", super().min, array_name, *args, **kwargs)

    def max(self, array_name: str, *args: Any, **kwargs: Any) -> Any:
        return self._extremum("max", super().max, array_name, *args, **kwargs)

    @_indivisible
    def _extremum(
        self,
        what: str,
        find: Callable[..., Any],
        name: str,
        slice_obj: Any = None,
        ghost_layers: int | bool = False,
        inner_ghost_layers: int | bool = False,
        reduce: bool = True,
    ) -> Any:
        store, selection = self._store, (slice_obj, ghost_layers, inner_ghost_layers)
        hot = _hot_key(store, what, name, selection)
        call = store.recorder.hot.get(hot)
        if call is None:
            record = records.Reduction(self.fields.get(name), what)
            reads = {name: cells_of(self._selected(name, *selection))}
            call = host_calls.host_call(store, what, lambda _: record, reads=reads)
            if hot:
                store.recorder.hot[hot] = call
        return store.recorder.perform(call, partial(store.trusting, find, name, *selection, reduce))

    def _selected(self, name: str, slice_obj: Any, layers: int | bool, inner: int | bool) -> Any:
        """The cells that `fill`, `min` and `max` take, of the array itself."""
        layers = self.ghost_layers_of_field(name) if layers is True or inner is True else layers
        blocks = super().iterate(slice_obj, ghost_layers=layers)
        return self._store.trusting(list, blocks)[0][name]

    def reduce_float_sequence(self, sequence: Any, operation: str, all_reduce: bool = False) -> Any:
        self._note_reduction("reduce_float_sequence", operation)
        return super().reduce_float_sequence(sequence, operation, all_reduce)

    def reduce_int_sequence(self, sequence: Any, operation: str, all_reduce: bool = False) -> Any:
        self._note_reduction("reduce_int_sequence", operation)
        return super().reduce_int_sequence(sequence, operation, all_reduce)

    def _note_reduction(self, what: str, operation: str) -> None:
        if self._store.trusted != get_ident():  # else it is part of `min` or `max`
            host_calls.note(self._store, what, records.Reduction(None, operation))

    # Files

    def create_vtk_writer(
        self, file_name: str, data_names: Sequence[str], ghost_layers: int | bool = False
    ) -> Callable[[int], None]:
        write = super().create_vtk_writer(file_name, data_names, ghost_layers)
        return self._vtk_writer(write, file_name, data_names, ghost_layers)

    def create_vtk_writer_for_flag_array(
        self, file_name: str, data_name: str, masks_to_name: Any, ghost_layers: int | bool = False
    ) -> Callable[[int], None]:
        create = super().create_vtk_writer_for_flag_array
        write = create(file_name, data_name, masks_to_name, ghost_layers)
        return self._vtk_writer(write, file_name, [data_name], ghost_layers)

    def _vtk_writer(
        self, write: Callable[[int], None], path: str, names: Sequence[str], layers: int | bool
    ) -> Callable[[int], None]:
        def writer(step: int) -> None:
            store = self._store
            gather = partial(store.trusting, SerialDataHandling.gather_array, self)
            reads = {name: cells_of(gather(name, ghost_layers=layers)) for name in names}
            describe = partial(_vtk_record, self._fields_named(names), str(path))
            host_calls.perform(
                store,
                "vtk",
                describe,
                partial(write, step),
                reads=reads,
                file=str(path),
                scalars={"step": int(step)},
            )

        return writer

    @_indivisible
    def save_all(
        self, filename: Any, compressed: bool = True, synchronise_data: bool = True
    ) -> None:
        names = list(self.cpu_arrays)
        for name in names if synchronise_data else ():
            self.to_cpu(name)
        save = partial(super().save_all, filename, compressed, False)
        self._file_call("save_all", filename, save, "reads", names)

    @_indivisible
    def load_all(self, filename: Any, synchronise_data: bool = True) -> None:
        shelf = self._store.shelves[Side.HOST]
        with np.load(filename if ".npz" in filename else filename + ".npz") as saved:
            names = [n for n in shelf if n in saved and saved[n].shape == shelf[n].array.shape]
        self._file_call(
            "load_all", filename, partial(super().load_all, filename, False), "writes", names
        )
        for name in names if synchronise_data else ():
            self.to_gpu(name)

    def _file_call(
        self, what: str, file: Any, action: Callable[[], None], effect: str, names: list[str]
    ) -> None:
        path = os.fsdecode(file) if isinstance(file, str | os.PathLike) else "<file object>"
        record = records.FileAccess(self._fields_named(names), what, path)
        shelf = self._store.shelves[Side.HOST]
        effects: dict[str, Any] = {effect: {name: shelf[name].buffer.cells for name in names}}
        host_calls.perform(self._store, what, lambda _: record, action, file=path, **effects)

    def _fields_named(self, names: Iterable[str]) -> tuple[Any, ...]:
        return tuple(self.fields[name] for name in names if name in self.fields)


def _part(storage: Storage, view: Any) -> tuple[Region | None, Window | None]:
    if not locate(view):  # an index that copies
        return None, None
    window = storage.window_of(view)
    return shown(storage.buffer, window), window


def _hot_key(store: Store, what: str, name: str, *selection: Any) -> Hashable:
    """For a line that selects cells. None if the selection holds an array, whose text is cut."""
    text = repr(selection)  # slices cannot be hashed, and 1, 1.0 and True select different cells
    return None if "array" in text else store.recorder.hot_key((store.index, what, name, text))


def _vtk_record(fields: tuple[Any, ...], path: str, scalars: Any) -> records.FileAccess:
    return records.FileAccess(fields, "vtk", path, index(scalars["step"]))


def _as_stored(value: Any, dtype: np.dtype[Any]) -> int | float | None:
    """What filling an array of this dtype puts into it, if a stream can hold that."""
    probe = np.empty(1, dtype)
    probe.fill(value)
    stored = probe.item()
    if isinstance(stored, int):
        return int(stored) if stored < 2**63 else None
    return stored if isinstance(stored, float) else None
