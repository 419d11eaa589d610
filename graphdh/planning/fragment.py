"""Tells a fragment's form from its numbers, so that all fragments of one form share their work.

The numbers are the values of the scalars, and the count of the longest loop.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from graphdh.ir.column import Column
from graphdh.ir.ops import Bind, Loop, Node, Op
from graphdh.ir.program import Program
from graphdh.ir.renaming import swap_period

_ENDLESS = 720_720 << 20
"""Stands for the count of a long loop, in swap periods. All small numbers divide it."""
_LONG = 5
"""In swap periods."""
_REMEMBERED_OPS = 1 << 14
_PARTS = {kind: [f.name for f in fields(kind) if f.name != "scalars"] for kind in get_args(Op)}


class CallSite(NamedTuple):
    """An op that takes scalars, and the counts of the loops around it."""

    op: Op
    counts: tuple[int, ...]

    def values(self) -> list[tuple[str, int | float | NDArray[Any]]]:
        """By name, in order: each scalar's one value, or its value in each execution."""
        return [
            (name, self._unrolled(value) if isinstance(value, Column) else value)
            for name, value in sorted(self.op.scalars)
        ]

    def _unrolled(self, column: Column) -> NDArray[Any]:
        index = np.array([column.start])
        for count, stride in zip(self.counts, column.strides, strict=True):
            index = np.add.outer(index, np.arange(count) * stride).ravel()
        return column.values.take(index, mode="clip")


@dataclass
class Fragment:
    program: Program
    form: Hashable
    sites: list[CallSite]
    long: int | None = None
    """The position in the body of the loop whose count is no part of the form."""
    count: int = 0
    stand_in: int = 0
    """What takes that count's place in the template. They differ by whole swap periods."""

    def template(self) -> Program:
        """The program with the stand-in count, and each scalar the number of its call site."""
        numbers = iter(range(len(self.sites)))

        def general(node: Node) -> Node:
            if isinstance(node, Loop):
                return replace(node, body=tuple(map(general, node.body)))
            return _with_scalars(node, next(numbers)) if node.scalars else node

        body = list(map(general, self.program.body))
        if self.long is not None and isinstance(loop := body[self.long], Loop):
            body[self.long] = replace(loop, count=self.stand_in)
        return Program(tuple(body))


class Reader:
    """Reads fragments, in about a microsecond for each op that it has met before."""

    def __init__(self) -> None:
        self._tokens: dict[Hashable, object] = {}
        self._met: dict[Hashable, tuple[object, Op]] = {}
        """By the identity of an op or of its fields. Keeping the op keeps those identities."""
        self._periods: dict[Hashable, int] = {}

    def read(self, program: Program, *, exact: bool = False) -> Fragment:
        """With `exact`, every count is part of the form."""
        if len(self._met) + len(self._periods) > _REMEMBERED_OPS:
            for table in (self._tokens, self._met, self._periods):
                table.clear()
        fragment = Fragment(program, None, [])
        form = self._form(program.body, (), fragment.sites)
        loops = [(n.count, at, n) for at, n in enumerate(program.body) if isinstance(n, Loop)]
        if loops and not exact:
            count, at, loop = max(loops)
            inner = form[at][1]
            period = self._periods.get(inner) or self._periods.setdefault(inner, swap_period(loop))
            if count >= _LONG * period:
                fragment.long, fragment.count = at, count
                fragment.stand_in = _ENDLESS * period + count % period
                form[at] = (fragment.stand_in, inner)
        fragment.form = tuple(form)
        return fragment

    def _form(self, body: Iterable[Node], counts: tuple[int, ...], sites: list[CallSite]) -> Any:
        form: list[Any] = []
        for node in body:
            if isinstance(node, Loop):
                form.append(
                    (node.count, tuple(self._form(node.body, (*counts, node.count), sites)))
                )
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


def is_long(count: int) -> bool:
    """Whether this is what is left of a template's stand-in count."""
    return count >= _ENDLESS >> 10


def site_number(op: Op) -> int:
    """Of an op from a template; -1 if it has no scalars."""
    return next((number for _, number in op.scalars if isinstance(number, int)), -1)


def _with_scalars(op: Op, value: int) -> Op:
    return replace(op, scalars=tuple(sorted((name, value) for name, _ in op.scalars)))
