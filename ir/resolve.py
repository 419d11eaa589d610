"""From names to buffers.

    loop 5:                       loop 2:
      kernel step u -> v            kernel step @u -> @v;  swap u, v
      swap u, v             ==>     kernel step @v -> @u;  swap u, v
                                  kernel step @u -> @v;  swap u, v

Swaps stay, so that each buffer's name can be told at any op, but nothing depends on them any more.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from graphdh.ir.buffer import Buffer, Name, Operand
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.loops import iteration, iterations
from graphdh.ir.ops import Allocate, Bind, Loop, Node, Op, Swap
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import renamed

MAX_RESOLVED_OPS = 5_000_000


class Names:
    """Which buffer each name denotes, at one point of a walk through a program."""

    def __init__(self) -> None:
        self.buffers: dict[Name, Buffer] = {}
        self._names: dict[Buffer, Name] = {}

    def __getitem__(self, operand: Operand) -> Buffer:
        if isinstance(operand, Buffer):
            return operand
        if operand not in self.buffers:
            raise InvalidProgram(f"{operand.array!r} has no buffer on the {operand.side}")
        return self.buffers[operand]

    def name_of(self, buffer: Buffer) -> Name | None:
        name = self._names.get(buffer)
        return name if name and self.buffers.get(name) == buffer else None

    def label(self, buffer: Buffer) -> str:
        """The name that the buffer bears now, or else the one it was made for."""
        return (self.name_of(buffer) or buffer).array

    def other_side_of(self, buffer: Buffer) -> Buffer | None:
        """The buffer that bears the same name on the other side."""
        name = self.name_of(buffer)
        return self.buffers.get(name.other_side) if name else None

    def apply(self, op: Op) -> None:
        """Step over `op`."""
        if isinstance(op, Swap):
            self.update({op.first: self[op.second], op.second: self[op.first]})
        elif isinstance(op, Allocate | Bind):
            self.update({op.name: op.buffer})

    def update(self, buffers: dict[Name, Buffer | None]) -> None:
        for name, buffer in buffers.items():
            if buffer is None:
                self.buffers.pop(name, None)
            else:
                self.buffers[name] = buffer
                self._names[buffer] = name


def resolve(program: Program) -> Program:
    """The same program with a buffer as the operand of every effect.

    Each loop is unrolled by its swap period, so it ends each iteration with the names as they were
    at its start: a walk that visits each body once sees the right names at every op.
    """
    return replace(program, body=_Resolver().body(program.body))


class _Resolver:
    def __init__(self) -> None:
        self.names = Names()
        self.work = 0

    def body(self, body: Iterable[Node]) -> tuple[Node, ...]:
        resolved: list[Node] = []
        for node in body:
            if isinstance(node, Loop):
                resolved += self._loop(node)
            else:
                self._count()
                named = any(isinstance(effect.operand, Name) for effect in node.effects)
                resolved.append(node.rebound(self.names.__getitem__) if named else node)
                self.names.apply(node)
        return tuple(resolved)

    def _loop(self, loop: Loop) -> list[Node]:
        # The iterations before the names start to repeat, then a loop of whole periods, then the
        # iterations that are left over.
        lead, period = self._cycle(loop)
        rounds, rest = divmod(loop.count - lead, period)
        resolved = [n for index in range(lead) for n in self.body(iteration(loop, index))]
        middle = iterations(loop, lead, rounds, period)
        if rounds > 1 and isinstance(rolled := middle[0], Loop):
            resolved.append(replace(rolled, body=self.body(rolled.body)))
        else:
            resolved += self.body(middle)
        for left in range(rest, 0, -1):
            resolved += self.body(iteration(loop, loop.count - left))
        return resolved

    def _cycle(self, loop: Loop) -> tuple[int, int]:
        """After how many iterations the names start to repeat, and with what period."""
        lead, states = self._states(loop)
        self.names.update(states[0])
        return (loop.count, 1) if lead is None else (lead, len(states) - lead)

    def _states(self, loop: Loop) -> tuple[int | None, list[dict[Name, Buffer | None]]]:
        """The renamed names before each iteration, until one state is met again (whose index comes
        first in the result) or the loop ends. Leaves the names anywhere."""
        moving = list({name: None for op, _ in walk(loop.body) for name in renamed(op)})
        seen: dict[tuple[Buffer | None, ...], int] = {}
        while (state := tuple(map(self.names.buffers.get, moving))) not in seen:
            seen[state] = len(seen)
            if len(seen) > loop.count:
                break
            self._skip(loop.body)
        states = [dict(zip(moving, each, strict=True)) for each in seen]
        return (seen[state] if len(seen) <= loop.count else None), states

    def _skip(self, body: tuple[Node, ...]) -> None:
        for node in body:
            self._count()
            if isinstance(node, Loop):
                lead, states = self._states(node)
                end = -1 if lead is None else lead + (node.count - lead) % (len(states) - lead)
                self.names.update(states[end])
            else:
                self.names.apply(node)

    def _count(self) -> None:
        self.work += 1
        if self.work > MAX_RESOLVED_OPS:
            raise InvalidProgram(
                f"unrolling the loops by their swap periods takes over {MAX_RESOLVED_OPS:,} ops"
            )
