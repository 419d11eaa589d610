"""`cpu_arrays` and `gpu_arrays`, through which the script and stock's methods reach the table."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, MutableMapping
from sys import _getframe
from typing import Self

from pystencils.utils import DotDict

from graphdh.adapters.data_handling.assigned import AssignedMapping
from graphdh.adapters.data_handling.stand_ins import allocates_empty
from graphdh.arrays import Array, is_array
from graphdh.ir.buffer import Side
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.gates.shortcuts import Conditions, allow_gate


class ArrayMapping(MutableMapping[str, Array]):
    """A mapping with attribute access, as stock's `DotDict` is.

    Once the script has put another in its place, it is a plain dictionary of what it last held.
    Every public name would hide an array of that name, so it has none of its own.
    """

    _table: ArrayTable
    _side: Side
    _detached: dict[str, Array] | None
    _assigned: AssignedMapping | None

    def __init__(
        self, table: ArrayTable, side: Side, like: Mapping[str, Array] | None = None
    ) -> None:
        """The table takes on the entries of `like`, and follows them if they can change."""
        vars(self).update(_table=table, _side=side, _detached=None, _assigned=None)
        if isinstance(like, MutableMapping):
            # Another object of this class does the writing, so that there is no reference cycle.
            assigned = AssignedMapping(like, type(self)(table, side), table, side)
            vars(self).update(_assigned=assigned)
        elif like is not None:
            self._take_on(like)

    def _replaced_by(self, mapping: Mapping[str, Array]) -> Self:
        """Give the table the arrays of `mapping`. Returns what takes this object's place."""
        for name, array in dict(mapping).items():
            _require_array(name, array)
        last, place = dict(self), (self._table, self._side)
        if isinstance(mapping, type(self)) and (mapping._table, mapping._side) == place:
            successor = mapping
            successor._attach_again()
        else:
            successor = type(self)(*place, like=mapping)
        vars(self).update(_detached=last, _assigned=None)
        return successor

    def _attach_again(self) -> None:
        entries = dict(self)
        vars(self).update(_detached=None)
        self._take_on(entries)

    def _take_on(self, entries: Mapping[str, Array]) -> None:
        for gone in self.keys() - entries.keys():
            del self[gone]
        self.update(entries)

    def __getitem__(self, name: str) -> Array:
        if self._detached is not None:
            return self._detached[name]
        return self._table.get(name, self._side)

    def __setitem__(self, name: str, array: Array | None) -> None:
        table = self._table
        _require_array(name, array)
        if array is None:  # to free the memory
            if name in self:
                del self[name]
        elif self._detached is not None:
            self._detached[name] = array
        elif table.is_direct:
            table.allocate(table.name(name, self._side), array, allocates_empty(_getframe(1)))
        else:
            table.replace(table.name(name, self._side), array)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        if self._detached is not None:
            del self._detached[name]
        else:
            self._table.replace(self._table.name(name, self._side), None)

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def _names(self) -> Collection[str]:
        if self._detached is not None:
            return self._detached
        if self._assigned:
            with self._table.lock:  # Taking it brings in what the script has changed.
                pass
        return self._table.names[self._side]

    def __getattr__(self, name: str) -> Array | None:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.get(name)

    __setattr__ = __setitem__
    __delattr__ = __delitem__

    def copy(self) -> dict[str, Array]:
        return dict(self)

    def __or__(self, other: Mapping[str, Array]) -> dict[str, Array]:
        return {**self, **other}

    def __ior__(self, other: Mapping[str, Array]) -> Self:
        self.update(other)
        return self

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def popitem(self) -> tuple[str, Array]:
        """The newest entry, as of a dictionary."""
        for name in reversed(self):
            return name, self.pop(name)
        raise KeyError("popitem(): dictionary is empty")

    def __ror__(self, other: Mapping[str, Array]) -> dict[str, Array]:
        return {**other, **self}

    def __reduce__(self) -> tuple[type, tuple[dict[str, Array]]]:
        return DotDict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))


allow_gate(
    ArrayMapping,
    "__getitem__",
    ArrayMapping.__getitem__,
    lambda mapping, _: Conditions([(mapping, "_detached")]),
)


def _require_array(name: str, value: object) -> None:
    if value is not None and not is_array(value):
        raise TypeError(f"{name!r} must be an array, not {type(value).__name__}")
