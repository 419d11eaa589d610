"""The methods of a data handling that make, move, read or write arrays from the host."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import IO, Any, TypeAlias, TypeVar, cast

import numpy as np
from pystencils import Field
from pystencils.datahandling.blockiteration import SerialBlock
from pystencils.datahandling.serial_datahandling import SerialDataHandling

from graphdh.adapters.boundaries import index_lists
from graphdh.adapters.data_handling.stand_ins import LazyBlock
from graphdh.adapters.data_handling.table import HandlingTable, Selection
from graphdh.adapters.time_loop import only_recorded_calls
from graphdh.arrays import Array, HostArray
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Within
from graphdh.ir.region import EMPTY
from graphdh.recording import movement
from graphdh.recording.call import Call, Scalars
from graphdh.recording.gates.shortcuts import Conditions, allow_gate, is_immutable
from graphdh.recording.host_calls import cells_of, host_call, note_custom_data
from graphdh.recording.sites import makes_calls_within
from graphdh.runtime.backends.stock import indices

T = TypeVar("T")
Slices: TypeAlias = Sequence[int | float | slice] | None
"""As `make_slice` gives them. A float is a fraction of the domain."""
File: TypeAlias = str | os.PathLike[str] | IO[bytes]


class HostMethods(SerialDataHandling):  # type: ignore[misc]
    """Each method lets its parent do the work, so that results and errors are stock's."""

    _table: HandlingTable

    def add_array(self, *args: object, **kwargs: object) -> Field:
        with self._table.lock:
            self._table.recorder.catch_up()
            return self._table.directly(super().add_array, *args, **kwargs)

    def add_custom_data(self, name: str, *args: object, **kwargs: object) -> None:
        table = self._table
        with table.lock:
            table.recorder.catch_up()
        super().add_custom_data(name, *args, **kwargs)  # It calls the script's functions.
        with table.lock:
            for side, data in zip(Side, (self.custom_data_cpu, self.custom_data_gpu), strict=True):
                if name in data:
                    note_custom_data(table, name, "allocate", side)

    def _perform(self, call: Call, action: Callable[[], T], scalars: Scalars | None = None) -> T:
        """Run stock code on the arrays themselves, and record it as `call`."""
        return self._table.recorder.perform(call, partial(self._table.directly, action), scalars)

    # Transfers

    @only_recorded_calls
    def to_gpu(self, name: str) -> None:
        self._transfer(name, Side.DEVICE, super().to_gpu)

    @only_recorded_calls
    def to_cpu(self, name: str) -> None:
        self._transfer(name, Side.HOST, super().to_cpu)

    @only_recorded_calls
    @makes_calls_within(Within.ALL_TRANSFERS)
    def all_to_gpu(self) -> None:
        for name in self._on_both_sides():
            self.to_gpu(name)

    @only_recorded_calls
    @makes_calls_within(Within.ALL_TRANSFERS)
    def all_to_cpu(self) -> None:
        for name in self._on_both_sides():
            self.to_cpu(name)

    def _on_both_sides(self) -> list[str]:
        """In the order of allocation; stock's varies from run to run."""
        arrays = [name for name in self.cpu_arrays if name in self.gpu_arrays]
        return arrays + [name for name in self.custom_data_cpu if name in self.custom_data_gpu]

    def _transfer(self, name: str, to: Side, custom: Callable[[str], None]) -> None:
        table = self._table
        with table.lock:
            if not (name in self.custom_data_cpu and name in self.custom_data_gpu):
                movement.transfer(table, name, to, self.array_handler)
                return
            table.recorder.catch_up()
            custom(name)
            data = (self.custom_data_gpu if to is Side.DEVICE else self.custom_data_cpu)[name]
            lists = [
                table.index_list(array, of, to, written=True) for of, array in index_lists(data)
            ]
            what = "upload" if to is Side.DEVICE else "download"
            note_custom_data(table, name, what, to, [each.buffer for each in lists])

    # Cells

    def iterate(self, *args: Any, **kwargs: Any) -> Iterator[SerialBlock]:
        table, blocks = self._table, super().iterate(*args, **kwargs)
        for block in table.directly(lambda: list(blocks)):
            yield LazyBlock(block, table.for_script)

    def gather_array(self, name: str, *args: Any, **kwargs: Any) -> Any:
        table, subject = self._table, _subject("gather_array", name, args, kwargs)
        with table.lock:
            known, memory = table.selections.get(subject), table.names[Side.HOST].get(name)
            if known and memory and not memory.exposed:
                return table.recorder.lease(memory, known.window, False, name, [known.call])
            view: Array = table.directly(super().gather_array, name, *args, **kwargs)
            cells = cells_of(table, name, view)
            call = host_call(table, "gather_array", reads={name: cells})
            table.recorder.note(call)
            if cells is None:  # It may be a copy, made before the queue had run.
                view = table.directly(super().gather_array, name, *args, **kwargs)
            elif subject and memory:
                table.selections.put(subject, Selection(call, memory.window_of(view)))
            return table.for_script(view, writable=False)

    @only_recorded_calls
    def fill(
        self,
        array_name: str,
        val: complex,
        value_idx: int | Sequence[int] | None = None,
        slice_obj: Slices = None,
        ghost_layers: int | bool = False,
        inner_ghost_layers: int | bool = False,
    ) -> None:
        table, selection = self._table, (value_idx, slice_obj, ghost_layers, inner_ghost_layers)
        subject = _subject("fill", array_name, selection)
        with table.lock:
            known = table.selections.get(subject)
            view = None if known else self._to_fill(array_name, *selection)
            memory = table.names[Side.HOST][array_name]
            value = _as_stored(val, memory.array.dtype)
            cells = None if view is None else cells_of(table, array_name, view)
            if view is not None and cells is not None and value is not None:
                known = Selection(
                    movement.fill_call(table, array_name, cells, memory.window_of(view))
                )
                if subject:
                    table.selections.put(subject, known)
            if known and value is not None:
                table.recorder.assign(known.call, {"value": value})
                table.recorder.submit(known.call)
            else:
                view = self._to_fill(array_name, *selection)
                writes = {array_name: cells_of(table, array_name, view)}
                call = host_call(table, "fill", writes=writes, detail=value)
                self._perform(call, partial(view.fill, val))
            if type(self).to_gpu is HostMethods.to_gpu:
                movement.transfer(table, array_name, Side.DEVICE, self.array_handler, "pystencils")
            else:  # a subclass of the user's
                self.to_gpu(array_name)

    def _to_fill(
        self,
        name: str,
        value_idx: int | Sequence[int] | None,
        slice_obj: Slices,
        layers: int | bool,
        inner: int | bool,
    ) -> HostArray:
        view: Array = self._selected(name, slice_obj, layers, inner)
        if value_idx is not None:
            value_idx = (value_idx,) if isinstance(value_idx, int) else value_idx
            assert len(value_idx) == len(self.values_per_cell(name))
            view = view[(..., *value_idx)]
        return cast("HostArray", view)

    def _selected(
        self, name: str, slice_obj: Slices, layers: int | bool, inner: int | bool
    ) -> HostArray:
        """The cells that `fill`, `min` and `max` take, of the array itself."""
        layers = self.ghost_layers_of_field(name) if layers is True or inner is True else layers
        blocks = super().iterate(slice_obj, ghost_layers=layers)
        view: HostArray = self._table.directly(partial(next, blocks))[name]
        return view

    def min(
        self,
        array_name: str,
        slice_obj: Slices = None,
        ghost_layers: int | bool = False,
        inner_ghost_layers: int | bool = False,
        reduce: bool = True,
    ) -> Any:
        return self._extremum(
            "min", array_name, slice_obj, ghost_layers, inner_ghost_layers, reduce
        )

    def max(
        self,
        array_name: str,
        slice_obj: Slices = None,
        ghost_layers: int | bool = False,
        inner_ghost_layers: int | bool = False,
        reduce: bool = True,
    ) -> Any:
        return self._extremum(
            "max", array_name, slice_obj, ghost_layers, inner_ghost_layers, reduce
        )

    def _extremum(
        self, what: str, name: str, slice_obj: Slices, layers: int, inner: int, reduce: bool
    ) -> object:
        table, selection = self._table, (slice_obj, layers, inner)

        def recognise() -> Selection:
            cells = cells_of(table, name, self._selected(name, *selection))
            memory, kind = table.names[Side.HOST][name], type(self)
            boxes = list(islice(indices(cells, memory.buffer.value_shape), 2)) if cells else []
            own = kind.iterate, kind.reduce_float_sequence
            is_plain = len(boxes) == 1 and own == (
                HostMethods.iterate,
                HostMethods.reduce_float_sequence,
            )
            call = host_call(table, what, reads={name: cells})
            return Selection(call, box=boxes[0] if is_plain else None)

        with table.lock:
            known = table.selections.get_or_make(_subject(what, name, selection), recognise)
            array = table.names[Side.HOST][name].array
            if known.box and known.call.count and type(array) is np.ndarray:
                # On a small grid, stock takes several times as long to find the cells again.
                return table.recorder.perform(known.call, getattr(array[known.box], what))
            return self._perform(
                known.call, partial(getattr(super(), what), name, *selection, reduce)
            )

    def reduce_float_sequence(
        self, sequence: Sequence[float], operation: str, all_reduce: bool = False
    ) -> Any:
        self._note_reduction("reduce_float_sequence", operation)
        return super().reduce_float_sequence(sequence, operation, all_reduce)

    def reduce_int_sequence(
        self, sequence: Sequence[int], operation: str, all_reduce: bool = False
    ) -> Any:
        self._note_reduction("reduce_int_sequence", operation)
        return super().reduce_int_sequence(sequence, operation, all_reduce)

    def _note_reduction(self, what: str, operation: str) -> None:
        table = self._table
        if not table.is_direct:  # else it is part of `min` or `max`
            with table.lock:
                table.recorder.note(host_call(table, what, detail=operation))

    # Files

    def create_vtk_writer(
        self, file_name: str, data_names: Sequence[str], ghost_layers: int | bool = False
    ) -> Callable[[int], None]:
        write = super().create_vtk_writer(file_name, data_names, ghost_layers)
        return self._vtk_writer(write, file_name, data_names, ghost_layers)

    def create_vtk_writer_for_flag_array(
        self,
        file_name: str,
        data_name: str,
        masks_to_name: Mapping[int, str],
        ghost_layers: int | bool = False,
    ) -> Callable[[int], None]:
        create = super().create_vtk_writer_for_flag_array
        write = create(file_name, data_name, masks_to_name, ghost_layers)
        return self._vtk_writer(write, file_name, [data_name], ghost_layers)

    def _vtk_writer(
        self, write: Callable[[int], None], path: str, names: Sequence[str], layers: int | bool
    ) -> Callable[[int], None]:
        def writer(step: int) -> None:
            table = self._table
            gather = partial(SerialDataHandling.gather_array, self, ghost_layers=layers)
            with table.lock:
                reads = {n: cells_of(table, n, table.directly(gather, n)) for n in names}
                call = host_call(table, "vtk", reads=reads, file=str(path))
                self._perform(call, partial(write, step), {"step": int(step)})

        return writer

    @makes_calls_within(Within.CHECKPOINT)
    def save_all(
        self, filename: File, compressed: bool = True, synchronise_data: bool = True
    ) -> None:
        self._save(
            filename, partial(super().save_all, filename, compressed, False), synchronise_data
        )

    @makes_calls_within(Within.CHECKPOINT)
    def load_all(self, filename: str, synchronise_data: bool = True) -> None:
        with np.load(filename if ".npz" in filename else filename + ".npz") as saved:
            arrays = self._table.names[Side.HOST].items()
            names = [n for n, each in arrays if n in saved and saved[n].shape == each.array.shape]
        self._load(filename, partial(super().load_all, filename, False), names, synchronise_data)

    def _save(self, file: File, save: Callable[[], None], synchronise: bool) -> None:
        table = self._table
        with table.lock:
            arrays = table.names[Side.HOST]
            for name in list(arrays) if synchronise else ():
                self.to_cpu(name)
            cells = {name: memory.buffer.cells for name, memory in arrays.items()}
            self._perform(host_call(table, "save_all", reads=cells, file=_path(file)), save)

    def _load(
        self, file: File, load: Callable[[], None], names: Sequence[str], synchronise: bool
    ) -> None:
        table = self._table
        with table.lock:
            cells = {name: table.names[Side.HOST][name].buffer.cells for name in names}
            # If the file has no array to offer, the op must still say whose arrays it has missed.
            cells = cells or dict.fromkeys(table.names[Side.HOST], EMPTY)
            self._perform(host_call(table, "load_all", writes=cells, file=_path(file)), load)
            for name in names if synchronise else ():
                self.to_gpu(name)


allow_gate(
    HostMethods,
    "gather_array",
    HostMethods.gather_array,
    lambda _, *arguments, **__: Conditions() if is_immutable(arguments) else None,
)


def _path(file: File) -> str:
    return os.fsdecode(file) if isinstance(file, str | os.PathLike) else "<file object>"


def _subject(what: str, name: str, *selection: object) -> Hashable | None:
    """For a line that selects cells. None if the selection holds an array, whose text is cut."""
    text = repr(selection)  # Slices cannot be hashed, and 1, 1.0 and True select different cells.
    return None if "array" in text else (what, name, text)


def _as_stored(value: complex, dtype: np.dtype[np.generic]) -> int | float | None:
    """What filling an array of this dtype puts into it, if a stream can hold that."""
    probe = np.empty(1, dtype)
    probe.fill(value)
    stored = probe.item()
    if isinstance(stored, int):
        return int(stored) if stored < 2**63 else None
    return stored if isinstance(stored, float) else None
