"""Walks through a program's loops: all of the way, or just far enough to meet every dependency."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from graphdh.ir.buffer import Buffer
from graphdh.ir.errors import GraphdhError
from graphdh.ir.ops import Loop, Node, Op
from graphdh.ir.program import walk
from graphdh.ir.renaming import renamed
from graphdh.ir.resolve import MAX_RESOLVED_OPS, Names


class GraphTooLarge(GraphdhError, ValueError):
    pass


@dataclass(frozen=True, eq=False, slots=True)
class Execution:
    """One run of an op."""

    op: Op
    index: int
    """The op's position in the program, where each op counts once."""
    loops: tuple[int, ...]
    """The loops around it, outermost first, numbered in the order in which they open."""
    iteration: tuple[int, ...]

    def since(self, earlier: Execution) -> tuple[int | None, int]:
        """The loop that went round between the two executions, and how many times."""
        if self.iteration == earlier.iteration:
            return None, 0
        levels = zip(self.loops, earlier.loops, self.iteration, earlier.iteration, strict=False)
        for loop, its_loop, now, then in levels:
            if loop != its_loop:
                break
            if now != then:
                return loop, now - then
        return None, 0


class Outline:
    """A program's ops and loops, numbered."""

    def __init__(self, body: Iterable[Node]) -> None:
        self.ops: list[tuple[Op, tuple[int, ...]]] = []
        """Each op, with the loops around it."""
        self.loops: list[Loop] = []
        self._top = self._numbered(body, ())

    def executions(self, names: Names, *, sampled: bool = False) -> Iterator[Execution]:
        """The executions in order. Keeps `names` as they are just before each.

        With `sampled`, a loop is cut short by whole swap periods once it has run two of them. An op
        overwrites what it wrote one period earlier, so later periods bring no new dependency.
        """
        for number, execution in enumerate(self._run(self._top, (), names, sampled)):
            if sampled and number > MAX_RESOLVED_OPS:
                raise GraphTooLarge(
                    f"following the swaps through the loops takes over {MAX_RESOLVED_OPS:,} ops"
                )
            yield execution
            names.apply(execution.op)

    def _numbered(self, body: Iterable[Node], around: tuple[int, ...]) -> list[int | _Nest]:
        items: list[int | _Nest] = []
        for node in body:
            if isinstance(node, Loop):
                number = len(self.loops)
                self.loops.append(node)
                items.append(_Nest(node, self._numbered(node.body, (*around, number))))
            else:
                items.append(len(self.ops))
                self.ops.append((node, around))
        return items

    def _run(
        self, items: list[int | _Nest], iteration: tuple[int, ...], names: Names, sampled: bool
    ) -> Iterator[Execution]:
        for item in items:
            if isinstance(item, int):
                op, loops = self.ops[item]
                yield Execution(op, item, loops, iteration)
            else:
                for index in _sample(item.loop, names) if sampled else range(item.loop.count):
                    yield from self._run(item.body, (*iteration, index), names, sampled)


@dataclass(frozen=True)
class _Nest:
    loop: Loop
    body: list[int | _Nest]


def _sample(loop: Loop, names: Names) -> Iterator[int]:
    """The first iterations, up to one that leaves the names as the last would."""
    moving = [name for op, _ in walk(loop.body) for name in renamed(op)]
    seen: dict[tuple[Buffer | None, ...], int] = {}
    for index in range(loop.count):
        lead = seen.setdefault(tuple(map(names.buffers.get, moving)), index)
        if period := index - lead:
            left = loop.count - index
            yield from range(index, index + min(left, period + left % period))
            return
        yield index
