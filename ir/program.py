"""The ordered, nested list of ops from which everything else is derived."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count

from graphdh.ir.buffer import Buffer, Name
from graphdh.ir.observations import Observations
from graphdh.ir.ops import Allocate, Bind, Loop, Node, Op, Site, Swap


@dataclass(frozen=True)
class Fallback:
    """Something that was left to stock pystencils, and why."""

    reason: str
    site: Site | None = None
    calls: int = field(default=0, compare=False)
    """How many calls of any kind ran on stock pystencils for this reason; 0 if not known."""


class Gap(StrEnum):
    """A way in which a kernel call escapes a trace."""

    BARE_ARRAYS = "bare-arrays"
    """On a handling of a trace that has ended, or on arrays of a class that graphdh lacks."""
    EARLIER_CONTAINER = "earlier-container"
    """These calls are in the program, but their container's exchanges and swaps are not."""
    CHILD_PROCESS = "child-process"
    INNER_TRACE = "inner-trace"


@dataclass(frozen=True)
class Unrecorded:
    """Kernel calls that one line made, or may have led to, and that the program lacks."""

    gap: Gap
    site: Site | None = None
    calls: int | None = None
    """None where they cannot be counted."""


@dataclass(frozen=True)
class Program:
    body: tuple[Node, ...] = ()
    title: str = field(default="", compare=False)
    executed: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    """The totals of what really ran when the program was recorded."""
    fallbacks: tuple[Fallback, ...] = field(default=(), compare=False)
    simulated: bool = field(default=False, compare=False)
    """Whether the device was the simulated one, whose times are no GPU's."""
    ranks: tuple[Program, ...] = field(default=(), compare=False)
    """Under MPI, the programs of ranks 1, 2, and so on. This one is rank 0's."""
    unrecorded: tuple[Unrecorded, ...] = field(default=(), compare=False)
    fast: bool = field(default=False, compare=False)
    """Whether it was recorded in a fast run."""
    observed: Observations = field(default=Observations(), compare=False)
    earlier: tuple[Node, ...] = field(default=(), compare=False, repr=False)
    """For a notebook's cell: what earlier cells did to its arrays. Only the checks read it."""

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """Every buffer mentioned, in order of appearance."""
        found: dict[Buffer, None] = {}
        for op, _ in walk(self.body):
            if isinstance(op, Allocate | Bind) and op.buffer:
                found[op.buffer] = None
            found.update((e.operand, None) for e in op.effects if isinstance(e.operand, Buffer))
        return tuple(found)


def walk(body: Iterable[Node], times: int = 1) -> Iterator[tuple[Op, int]]:
    """Each op once, in order, with how often it runs."""
    for node in body:
        if isinstance(node, Loop):
            yield from walk(node.body, times * node.count)
        else:
            yield node, times


def tally(body: Iterable[Node]) -> list[tuple[Op, int]]:
    """As `walk`, but an op that stands in several places comes only at its first, with its total.

    Calls that come in no order make a long program of few op objects.
    """
    totals: dict[int, int] = {}
    found: list[Op] = []

    def add(nodes: Iterable[Node], times: int) -> None:
        for node in nodes:
            if (key := id(node)) in totals:
                totals[key] += times
            elif isinstance(node, Loop):
                add(node.body, times * node.count)
            else:
                totals[key] = times
                found.append(node)

    add(body, 1)
    return [(op, totals[id(op)]) for op in found]


def names_in(body: Iterable[Node]) -> list[Name]:
    """The names whose buffers its ops use or swap, in order of appearance."""
    operands = (
        operand
        for op, _ in tally(body)
        for operand in (
            (op.first, op.second) if isinstance(op, Swap) else (e.operand for e in op.effects)
        )
    )
    return [operand for operand in dict.fromkeys(operands) if isinstance(operand, Name)]


def numbered(program: Program) -> Program:
    """The same program, in which each op's `number` is its position in `walk`.

    Unrolling, passes and schedules copy ops and move them about. The number leads back from a copy.
    """
    numbers = count()

    def visit(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(map(visit, node.body)))
        number = next(numbers)
        return node if node.number == number else replace(node, number=number)

    return replace(program, body=tuple(map(visit, program.body)))


def numbers_of(ops: Iterable[Op | None]) -> tuple[int, ...]:
    """The distinct numbers of those that have one, in the order given."""
    return tuple(dict.fromkeys(op.number for op in ops if op and op.number is not None))
