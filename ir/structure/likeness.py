"""Which ops of one line are the same call again, though on other data or with other scalars."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from graphdh.ir import ops
from graphdh.ir.buffer import Operand
from graphdh.ir.renaming import renamed


class Likeness:
    """Gives alike ops one key. Handlings, sizes and scalars are no part of it.

    Arrays that take turns as one field of a kernel call count as one array, in that call's loop. A
    `TimeLoop` makes its even steps on one buffer and its odd steps on the other, and so does
    `a, b = b, a`.
    """

    def __init__(self, program: Iterable[ops.Op]) -> None:
        self._stands_for: dict[str, str] = {}
        self._keys: dict[Hashable, int] = {}
        self._loops: set[tuple[str, int]] = set()
        """Those in which arrays take turns."""
        first: dict[Hashable, str] = {}
        for op in program:
            if isinstance(op, ops.Launch) and op.site:
                for argument in op.arguments:
                    array = argument.effect.operand.array
                    role = op.site.place, op.kernel.name, argument.field
                    if first.setdefault(role, array) != array:
                        self._join(first[role], array)
                        self._loops.update(_loops_around(op.site)[-1:])

    def __call__(self, op: ops.Op) -> int:
        return self._keys.setdefault(self._description(op), len(self._keys))

    def _description(self, op: ops.Op) -> Hashable:
        if isinstance(op, ops.Launch) and op.site:
            fields = tuple(argument.field for argument in op.arguments)
            return op.kernel.name, op.kernel.side, fields, len(op.kernel.stencil)
        operands: list[Operand] = [*(effect.operand for effect in op.effects), *renamed(op)]
        loops = _loops_around(op.site) if self._loops and op.site else ()
        takes_turns = not (renamed(op) or self._loops.isdisjoint(loops))
        arrays = ((self.one_of(o.array) if takes_turns else o.array, o.side) for o in operands)
        if isinstance(op, ops.Launch):
            return op.kernel.name, *arrays
        kind: object = type(op)
        return kind, _detail(op), *arrays

    def one_of(self, array: str) -> str:
        """The same name for all arrays that take turns."""
        while array in self._stands_for:
            array = self._stands_for[array]
        return array

    def _join(self, first: str, second: str) -> None:
        if (first := self.one_of(first)) != (second := self.one_of(second)):
            self._stands_for[second] = first


def _detail(op: ops.Op) -> Hashable:
    match op:
        case ops.CustomData():
            return op.what, op.name
        case ops.HostCall() | ops.Opaque():
            return op.what
        case ops.Exchange():
            return op.kernel
    return None


def _loops_around(site: ops.Site) -> list[tuple[str, int]]:
    """Of a site that was recorded without them, its own line, which may run a time loop."""
    return site.loops() if site.has_way else [(site.file, site.line)]


def is_bookkeeping(op: ops.Op) -> bool:
    """Whether it moves no value, and would drown the story if it were told like the others."""
    match op:
        case ops.View():
            return op.held and not op.changed
        case ops.Exchange():
            return not op.copies
        case ops.CustomData():
            return op.what == "allocate"
        case _:
            return isinstance(op, ops.Bind)
