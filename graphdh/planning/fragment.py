"""Tells a fragment's form from its numbers, so that all fragments of one form share one plan.

The numbers are the values of the scalars, and the count of the longest loop:

    loop 301:                             loop n + 1:
      kernel step u -> v dt=0.1    ==>      kernel step u -> v dt=slot 0      n = 300, slot 0 = 0.1
      swap u, v                             swap u, v

The loop whose count is left out is the *open* loop. Its n is a whole number of swap periods, and
the iterations beyond those are part of the form, since they decide which buffer ends up where.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import fields, replace
from typing import NamedTuple, Protocol, cast, get_args

import numpy as np

from graphdh.arrays import HostArray
from graphdh.ir.column import Column, Scalar
from graphdh.ir.ops import Bind, Loop, Node, Op
from graphdh.ir.program import Program
from graphdh.ir.renaming import swap_period
from graphdh.ir.symbols import ScalarSlot, TripCount

SHORTEST_OPEN_LOOP = 5
"""In swap periods. The passes peel some, and a shorter loop has too few to spare."""
_REMEMBERED_OPS = 1 << 14
_PARTS = {kind: [f.name for f in fields(kind) if f.name != "scalars"] for kind in get_args(Op)}


class SlotValues(Protocol):
    """The scalars of one op in one run of a plan."""

    @property
    def varies(self) -> bool:
        """Whether a scalar changes from one execution to the next."""

    def values(self) -> list[tuple[str, Scalar | HostArray]]:
        """By name, in order: each scalar's one value, or its value in each execution."""


class CallSite(NamedTuple):
    """What fills one slot: an op that takes scalars, and the counts of the loops around it."""

    op: Op
    counts: tuple[int, ...]

    @property
    def varies(self) -> bool:
        return any(isinstance(value, Column) for _, value in self.op.scalars)

    def values(self) -> list[tuple[str, Scalar | HostArray]]:
        return [
            (name, self._unrolled(value) if isinstance(value, Column) else value)
            for name, value in sorted(self.op.scalars)
        ]

    def _unrolled(self, column: Column) -> HostArray:
        index = np.array([column.start])
        for count, stride in zip(self.counts, column.strides, strict=True):
            index = np.add.outer(index, np.arange(count) * stride).ravel()
        return column.values.take(index, mode="clip")


class Fragment(NamedTuple):
    program: Program
    form: Hashable
    """Equal for the fragments that one `Reader` finds to differ only in their numbers."""
    sites: list[CallSite]
    """By the number of the slot that each fills."""
    open_at: int | None = None
    """The position of the open loop in the program's body."""
    iterations: int = 0
    """The open loop's count."""
    remainder: int = 0
    """Its iterations beyond whole swap periods."""

    def template(self) -> Program:
        """The program with symbols in place of its numbers."""
        slots = map(ScalarSlot, range(len(self.sites)))

        def general(node: Node) -> Node:
            if isinstance(node, Loop):
                return replace(node, body=tuple(map(general, node.body)))
            return _with_scalars(node, next(slots)) if node.scalars else node

        body = list(map(general, self.program.body))
        if self.open_at is not None and isinstance(loop := body[self.open_at], Loop):
            # The passes take any count for an int, whose arithmetic this one has.
            count = cast(int, TripCount(offset=self.remainder))
            body[self.open_at] = replace(loop, count=count)
        return Program(tuple(body))


class Reader:
    """Reads fragments, in about a microsecond for each op that it has met before.

    Comparing two ops is slow, so each distinct op gets a token, and a form is made of tokens.
    """

    def __init__(self) -> None:
        self._tokens: dict[Hashable, object] = {}
        self._met: dict[Hashable, tuple[object, Op]] = {}
        """By the identity of an op or of its fields. Keeping the op keeps those identities."""
        self._periods: dict[Hashable, int] = {}

    def read(self, program: Program, shortest: float = SHORTEST_OPEN_LOOP) -> Fragment:
        """The longest loop is left open if it runs for at least `shortest` swap periods."""
        if len(self._met) + len(self._periods) > _REMEMBERED_OPS:
            for table in (self._tokens, self._met, self._periods):
                table.clear()
        sites: list[CallSite] = []
        form = self._form(program.body, (), sites)
        loops = [(n.count, at, n) for at, n in enumerate(program.body) if isinstance(n, Loop)]
        if loops:
            count, at, loop = max(loops)
            inner = cast(_LoopForm, form[at]).body
            period = self._periods.get(inner) or self._periods.setdefault(inner, swap_period(loop))
            if count >= shortest * period:
                form[at] = _LoopForm(count % period, inner, is_open=True)
                return Fragment(program, tuple(form), sites, at, count, count % period)
        return Fragment(program, tuple(form), sites)

    def _form(
        self, body: Iterable[Node], counts: tuple[int, ...], sites: list[CallSite]
    ) -> list[Hashable]:
        form: list[Hashable] = []
        for node in body:
            if isinstance(node, Loop):
                inner = self._form(node.body, (*counts, node.count), sites)
                form.append(_LoopForm(node.count, tuple(inner)))
            elif isinstance(node, Bind):
                form.append((node.name, node.buffer))
            elif node.scalars:
                sites.append(CallSite(node, counts))
                parts = [id(getattr(node, name)) for name in _PARTS[type(node)]]
                form.append(self._token((*parts, *[name for name, _ in node.scalars]), node))
            else:
                form.append(self._token(id(node), node))
        return form

    def _token(self, identity: Hashable, op: Op) -> object:
        met = self._met.get(identity)
        if met is None:
            token = self._tokens.setdefault((_with_scalars(op, 0), op.site), object())
            met = self._met[identity] = token, op
        return met[0]


class _LoopForm(NamedTuple):
    iterations: int
    """Of an open loop, only those beyond whole swap periods."""
    body: tuple[Hashable, ...]
    is_open: bool = False


def _with_scalars(op: Op, value: Scalar) -> Op:
    return replace(op, scalars=tuple((name, value) for name in sorted(dict(op.scalars))))
