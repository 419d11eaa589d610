"""Which storage each name and buffer of a trace stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphdh.ir.buffer import Name, Operand, Side
from graphdh.ir.renaming import Renaming
from graphdh.recording.call import Shelf
from graphdh.recording.foreign import Generations
from graphdh.recording.storage import Storage


class Shelves:
    """The arrays of all the handlings that one recorder sees."""

    def __init__(self) -> None:
        self.generations = Generations()
        self._shelves: list[dict[Side, Shelf]] = []
        self._fields: list[Mapping[str, Any]] = []

    @property
    def handlings(self) -> int:
        return len(self._shelves)

    def add(self, shelves: dict[Side, Shelf], fields: Mapping[str, Any]) -> int:
        """Take in a handling, and give its number."""
        self._shelves.append(shelves)
        self._fields.append(fields)
        return self.handlings - 1

    def clear(self, handling: int) -> None:
        for shelf in self._shelves[handling].values():
            shelf.clear()

    def shelf(self, name: Name) -> Shelf:
        return self._shelves[name.handling][name.side]

    def storage(self, operand: Operand) -> Storage | None:
        if isinstance(operand, Name):
            return self.shelf(operand).get(operand.array)
        owner = self.generations.owners.get(operand)
        return owner if isinstance(owner, Storage) else None

    def bearer(self, storage: Storage) -> str | None:
        """The array name that denotes the storage now."""
        for name, each in self._shelves[storage.buffer.handling][storage.buffer.side].items():
            if each is storage:
                return name
        return None

    def name_of(self, storage: Storage) -> Name | None:
        name = self.bearer(storage)
        return None if name is None else Name(storage.buffer.handling, name, storage.buffer.side)

    def twin(self, storage: Storage) -> Storage | None:
        name = self.name_of(storage)
        return self.storage(name.other_side) if name else None

    def field(self, name: Name) -> Any:
        return self._fields[name.handling].get(name.array)

    def rename(self, change: Renaming) -> None:
        moved = [(name, self.shelf(source)[source.array]) for name, source in change.items()]
        for name, storage in moved:
            self.shelf(name)[name.array] = storage
