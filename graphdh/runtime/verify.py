"""`verify`: each replay is repeated on copies with stock kernels, and the two must agree."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from graphdh.arrays import Array, copy_of, on_host, set_values
from graphdh.ir.buffer import Buffer
from graphdh.ir.errors import GraphdhError
from graphdh.ir.loops import iteration, iterations
from graphdh.ir.ops import Loop, Node
from graphdh.ir.printer import format_op, format_site
from graphdh.ir.program import Program, walk
from graphdh.ir.resolve import resolve
from graphdh.ir.totals import counts
from graphdh.runtime.comparison import first_difference
from graphdh.runtime.interpreter import interpret
from graphdh.runtime.processes import Processes
from graphdh.runtime.resources import Resources


class VerificationError(GraphdhError):
    """A replay differed from stock pystencils. The arrays hold stock's values."""


@dataclass
class Comparisons:
    """Running totals of what `verified` has compared with stock pystencils."""

    replays: int = 0
    kernel_calls: int = 0
    arrays: frozenset[str] = frozenset()
    """The names of those that the replays wrote."""
    differing: int = 0
    """The replays that did not agree."""

    def add(self, program: Program, agreed: bool) -> None:
        effects = (effect for op, _ in walk(program.body) for effect in op.effects)
        self.replays += 1
        self.kernel_calls += counts(program.body)["kernel_calls"]
        self.arrays |= {effect.operand.array for effect in effects if effect.may_write}
        self.differing += not agreed


def verified(
    program: Program,
    resources: Resources,
    replay: Callable[[Program, Resources], int | None],
    afresh: Callable[[Program, Resources], None],
    compared: Comparisons,
    processes: Processes,
) -> int | None:
    """`replay(program, resources)`, checked. It may give how many iterations of its loop it ran.

    If they differ, `afresh` runs ever shorter starts of the program, to find the first op at fault.
    On ranks no op is named, since they have different ones.
    """
    before = _copied(processes.for_reference(resources))
    done = replay(program, resources)
    if done is not None and isinstance(loop := program.body[-1], Loop):
        program = replace(program, body=program.body[:-1] + iterations(loop, 0, done))
    expected = _on_stock(program, before)
    difference = processes.first(first_difference(resources.arrays, expected))
    compared.add(program, agreed=not difference)
    if difference:
        for buffer, array in resources.arrays.items():
            set_values(array, on_host(expected[buffer]))
        if not processes.is_alone:
            raise VerificationError(f"a replay differed from stock pystencils: {difference}")
        raise VerificationError(_first_to_differ(program, before, afresh, difference))
    return done


def _first_to_differ(
    program: Program, before: Resources, afresh: Callable[[Program, Resources], None], overall: str
) -> str:
    def difference(count: int) -> str | None:
        head, replayed = Program(tuple(_first(program.body, count))), _copied(before)
        afresh(head, replayed)
        return first_difference(replayed.arrays, _on_stock(head, before))

    total = _length(program.body)
    count = bisect_left(range(total + 1), True, lo=1, key=lambda n: bool(difference(n)))
    if count > total:
        return f"a replay differed from stock pystencils, though not when repeated: {overall}"
    *_, (op, _) = walk(_first(program.body, count))
    where = f" at {format_site(op.site)}" if op.site else ""
    first = f"'{format_op(op)}'{where}"
    return f"{first} is the first op to differ from stock pystencils: {difference(count)}"


def _length(body: tuple[Node, ...]) -> int:
    return sum(times for _, times in walk(body))


def _first(body: tuple[Node, ...], count: int) -> Iterator[Node]:
    """The first `count` executions."""
    for node in body:
        if count <= 0:
            return
        if isinstance(node, Loop) and count < _length((node,)):
            whole, rest = divmod(count, _length(node.body))
            yield from iterations(node, 0, whole)
            yield from _first(iteration(node, whole), rest)
        else:
            yield node
        count -= _length((node,))


def _on_stock(program: Program, before: Resources) -> Mapping[Buffer, Array]:
    copies = _copied(before)
    interpret(resolve(program).body, copies)
    return copies.arrays


def _copied(resources: Resources) -> Resources:
    return replace(resources, arrays={b: copy_of(array) for b, array in resources.arrays.items()})
