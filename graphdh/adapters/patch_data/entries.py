"""What takes the place of a `PatchData`'s dictionary of arrays and scalars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager

import numpy as np

from graphdh.adapters.patch_data.table import PatchTable
from graphdh.arrays import is_array
from graphdh.ir.buffer import Name
from graphdh.recording.call_path import NotCapturable
from graphdh.recording.gates.shortcuts import allow_gate

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_NO_KEY = object()


class Entry:
    """What one key holds: an array of the table, or else a `value`."""

    __slots__ = ("array", "flips", "key", "label", "number", "value")

    def __init__(self, key: object) -> None:
        self.key = key
        label = getattr(key, "name", None)
        self.label = label if isinstance(label, str) else None
        """The keyword under which an operator passes it."""
        self.array: Name | None = None
        self.value: object = None
        self.number: int | float | None = None
        """The value as Python's own number, if it is one. Gates compare this."""
        self.flips: dict[object, tuple[object, int | float | None]] = {}
        """For a lattice's parity: the value and number that `Advance` makes of each number."""


class Entries(MutableMapping[object, object]):
    """Arrays come out as leases. Reading or setting a scalar lets queued calls go on waiting."""

    def __init__(self, table: PatchTable, values: Mapping[object, object]) -> None:
        self.table = table
        self.identity = object()
        """Stands for it in caches, without keeping it alive."""
        self._entries: dict[object, Entry] = {}
        # Hashing a field takes microseconds. An entry keeps its key, and so its id, in use.
        self._by_id: dict[int, Entry] = {}
        self._allocating: object = _NO_KEY
        self.update(values)

    def find(self, key: object) -> Entry | None:
        return self._by_id.get(id(key)) or self._entries.get(key)

    def in_order(self) -> list[Entry]:
        return list(self._entries.values())

    @contextmanager
    def allocating(self, key: object) -> Iterator[None]:
        """The first array that the block stores under `key` is new, and nothing else has it.

        It holds zeros if the key is a field, and else is the one element of a reduction.
        """
        with self.table.lock:
            self._allocating = key
            try:
                yield
            finally:
                self._allocating = _NO_KEY

    def __getitem__(self, key: object) -> object:
        entry = self._by_id.get(id(key)) or self._entries[key]
        name = entry.array
        return self.table.get(name.array, name.side) if name else entry.value

    def __setitem__(self, key: object, value: object) -> None:
        table = self.table
        with table.lock:
            if table.recorder.captured is not None:
                raise NotCapturable(
                    "dh.capture() cannot hold a change to a PatchData's entries, such as the "
                    "parity that Advance flips: move this line out of the block"
                )
            entry = self.find(key)
            if entry and entry.number is not None and isinstance(value, _NUMBERS):
                entry.value, entry.number = value, _plain(value)
            else:
                self._store(entry or Entry(key), value)

    def _store(self, entry: Entry, value: object) -> None:
        table, key, before, name = self.table, entry.key, entry.array, None
        value = table.stored(value)
        if entry.label and is_array(value):
            name = table.name_for(key, entry.label, value)
            if key is self._allocating and not before:
                self._allocating = _NO_KEY
                table.allocate_uniform(name, value, is_zero=hasattr(key, "create_ndarray"))
            else:
                table.replace(name, value)
        if name and name == before:
            return
        if before:
            table.replace(before, None)
        table.recorder.end_epoch()  # Operators may now find their arguments elsewhere.
        entry.flips.clear()
        entry.array, entry.value = name, None if name else value
        entry.number = _plain(value) if isinstance(value, _NUMBERS) else None
        self._entries[key] = self._by_id[id(key)] = entry

    def __delitem__(self, key: object) -> None:
        with self.table.lock:
            entry = self._entries[key]
            self._store(entry, None)
            del self._entries[key], self._by_id[id(entry.key)]

    def __contains__(self, key: object) -> bool:
        return self.find(key) is not None

    def __iter__(self) -> Iterator[object]:
        return iter(self._entries)

    def __reversed__(self) -> Iterator[object]:
        return reversed(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def popitem(self) -> tuple[object, object]:
        """The last one, as from a dictionary."""
        for key in reversed(self):
            return key, self.pop(key)
        raise KeyError("popitem(): dictionary is empty")

    def copy(self) -> dict[object, object]:
        with self.table.lock:
            return dict(self)

    __copy__ = copy

    def __or__(self, other: Mapping[object, object]) -> dict[object, object]:
        return {**self, **other}

    def __ror__(self, other: Mapping[object, object]) -> dict[object, object]:
        return {**other, **self}

    def __ior__(self, other: Mapping[object, object]) -> Entries:
        self.update(other)
        return self

    def __reduce__(self) -> tuple[type, tuple[dict[object, object]]]:
        return dict, (self.copy(),)

    def __repr__(self) -> str:
        return repr(self.copy())


allow_gate(Entries, "__getitem__", Entries.__getitem__)


def entries_of(data: object) -> Entries | None:
    """Those of a recorded `PatchData`; None for anything else."""
    entries = getattr(data, "_data", None)
    return entries if type(entries) is Entries else None


def _plain(number: float | np.floating | np.integer | np.bool_) -> int | float:
    return float(number) if isinstance(number, float | np.floating) else int(number)
