"""A dictionary that the script has assigned to `cpu_arrays` or `gpu_arrays`.

On stock pystencils the handling then works on that very object: a swap shows in it, and an entry
that the script changes takes effect. graphdh needs its own table, so it keeps the two alike for as
long as the script has the dictionary.
"""

from __future__ import annotations

import sys
from collections.abc import MutableMapping
from weakref import WeakMethod

from graphdh.arrays import Array
from graphdh.ir.buffer import Side
from graphdh.recording.array_table import ArrayTable
from graphdh.recording.memory import BufferMemory


class AssignedMapping:
    """It is kept in step for as long as this object lives."""

    def __init__(
        self,
        mapping: MutableMapping[str, Array],
        own: MutableMapping[str, Array],
        table: ArrayTable,
        side: Side,
    ) -> None:
        """`own` is the handling's mapping over this side of the table."""
        names = table.names[side]
        self._mapping, self._own, self._names = mapping, own, names
        self._last: dict[str, tuple[Array | None, BufferMemory | None]] = {}
        """What the two had under each name when they were last alike."""
        for gone in names.keys() - mapping.keys():
            del own[gone]
        self._synchronize()
        weak = WeakMethod(self._keep_in_step)
        table.add_follower(lambda: bool((method := weak()) and method()))

    def _keep_in_step(self) -> bool:
        """False once nothing else refers to the dictionary, which then holds no array either."""
        self._synchronize()
        if sys.getrefcount(self._mapping) > 2:
            return True
        self._mapping, self._last = {}, {}
        return False

    def _synchronize(self) -> None:
        mapping, names, last = self._mapping, self._names, self._last
        array_of = {memory: array for array, memory in last.values() if array is not None}
        for name in dict.fromkeys([*last, *mapping, *names]):
            array, memory = last.get(name, (None, None))
            given, now = mapping.get(name), names.get(name)
            try:
                if given is not array:  # The script has changed its dictionary.
                    if given is not None:
                        self._own[name] = given
                    elif now:
                        del self._own[name]
                elif now is None and memory:
                    del mapping[name]
                elif now is not memory:
                    mapping[name] = array_of[now] if now in array_of else self._own[name]
            finally:
                last[name] = mapping.get(name), names.get(name)
