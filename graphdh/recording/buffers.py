"""Which memory each name and each buffer of a trace stands for, over all of its containers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias
from weakref import WeakValueDictionary

from graphdh.ir.buffer import Buffer, Name, Operand, Side
from graphdh.ir.renaming import Renaming
from graphdh.recording.memory import BufferMemory, geometry
from graphdh.records import Field

Names: TypeAlias = dict[str, BufferMemory]
"""One side of one container: the memory that each name denotes now."""

_REUSABLE = 8
"""How many of the latest buffers of one layout are tried for reuse."""


class Buffers:
    def __init__(self) -> None:
        self._names: list[dict[Side, Names]] = []
        self._fields: list[Mapping[str, Field]] = []
        self._owners: WeakValueDictionary[Buffer, object] = WeakValueDictionary()
        self._generations: dict[tuple[int, str, Side], int] = {}
        self._alike: dict[object, list[Buffer]] = {}

    # Containers

    @property
    def containers(self) -> int:
        return len(self._names)

    def add_container(self, fields: Mapping[str, Field]) -> int:
        """Gives its number. `fields` are for the public records."""
        self._names.append({side: {} for side in Side})
        self._fields.append(fields)
        return self.containers - 1

    def clear_container(self, number: int) -> list[BufferMemory]:
        """Gives the memories that it had."""
        had = [memory for names in self._names[number].values() for memory in names.values()]
        for names in self._names[number].values():
            names.clear()
        return had

    def names(self, container: int, side: Side) -> Names:
        return self._names[container][side]

    def field(self, container: int, array: str) -> Field | None:
        return self._fields[container].get(array)

    # Names

    def memory(self, operand: Operand) -> BufferMemory | None:
        """None for an index list, an array of the script's own, and one that is gone."""
        if isinstance(operand, Name):
            return self._names[operand.handling][operand.side].get(operand.array)
        owner = self._owners.get(operand)
        return owner if isinstance(owner, BufferMemory) else None

    def by_name(self) -> dict[Name, Buffer]:
        """What each name of each container denotes now."""
        return {
            Name(container, array, side): memory.buffer
            for container, sides in enumerate(self._names)
            for side, names in sides.items()
            for array, memory in names.items()
        }

    def name_of(self, memory: BufferMemory) -> str | None:
        """The name that denotes it now."""
        for name, each in self._names[memory.buffer.handling][memory.buffer.side].items():
            if each is memory:
                return name
        return None

    def on_other_side(self, memory: BufferMemory) -> BufferMemory | None:
        """The memory that has the same name on the other side."""
        buffer = memory.buffer
        others = self._names[buffer.handling][buffer.side.other]
        return others.get(self.name_of(memory) or "") if others else None

    def rename(self, change: Renaming) -> None:
        moved = [(name, self.names(to.handling, to.side)[to.array]) for name, to in change.items()]
        for name, memory in moved:
            self.names(name.handling, name.side)[name.array] = memory

    # Buffers

    def new(self, like: Buffer) -> Buffer:
        """A buffer that the trace has not had before."""
        key = like.handling, like.array, like.side
        self._generations[key] = self._generations.get(key, -1) + 1
        return replace(like, generation=self._generations[key])

    def unowned(self, like: Buffer) -> Buffer:
        """An earlier buffer of this layout whose memory is gone, or else a new one.

        That lets a loop roll although it makes a new array in each step.
        """
        alike = self._alike.setdefault((like, geometry(like), like.origin, like.contents), [])
        buffer = next((each for each in alike[-_REUSABLE:] if each not in self._owners), None)
        if buffer is None:
            alike.append(buffer := self.new(like))
        return buffer

    def claim(self, buffer: Buffer, owner: object) -> None:
        """The buffer stands for `owner`, for as long as that lives."""
        self._owners[buffer] = owner

    def owner(self, buffer: Buffer) -> object:
        return self._owners.get(buffer)
