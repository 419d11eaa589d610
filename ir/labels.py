"""Words that tell apart the arrays of several data handlings, where they have one name."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from graphdh.ir.buffer import Operand, Origin
from graphdh.ir.program import Program
from graphdh.ir.words import ordinal


class ArrayLabels:
    """A handling is known by its size, or by its number where another has that size too."""

    def __init__(self, program: Program) -> None:
        buffers = [each for each in program.buffers if each.origin is not Origin.INDEX_LIST]
        bearers = Counter(array for array, _ in {(b.array, b.handling) for b in buffers})
        self._shared = {array for array, handlings in bearers.items() if handlings > 1}
        self.any_shared = bool(self._shared)
        self._sizes = {b.handling: tuple(map(len, b.inner_ranges)) for b in reversed(buffers)}
        self._alike = Counter(self._sizes.values())
        self._noun = "container" if any(each.patch for each in buffers) else "data handling"

    def __call__(self, operand: Operand) -> str:
        """`u`, or `u (16×16 grid)` if another handling has a `u` too."""
        where = self.where([operand])
        return f"{operand.array} ({where})" if where else operand.array

    def where(self, operands: Iterable[Operand]) -> str:
        """Such as "16×16 grid", "2nd data handling" or "5 grids, 64×64 to 4×4".

        It is empty if the names alone say which arrays are meant.
        """
        shared = (each.handling for each in operands if each.array in self._shared)
        handlings = sorted(self._sizes.keys() & shared)
        sizes = sorted({self._sizes[each] for each in handlings}, key=math.prod)
        if len(handlings) > 1 and len(sizes) > 1:
            between = "to" if len(sizes) > 2 else "and"
            return f"{len(handlings)} grids, {_size(sizes[-1])} {between} {_size(sizes[0])}"
        if len(handlings) != 1:
            return f"{len(handlings)} {self._noun}s" if handlings else ""
        if self._alike[sizes[0]] == 1:
            return f"{_size(sizes[0])} grid"
        return f"{ordinal(handlings[0] + 1)} {self._noun}"


def _size(cells: tuple[int, ...]) -> str:
    return "×".join(map(str, cells))
