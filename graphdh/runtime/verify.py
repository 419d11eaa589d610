"""`verify`: each replay is repeated on copies with stock kernels, and the two must agree."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphdh.arrays import Array, HostArray, on_host
from graphdh.device import DeviceArray
from graphdh.ir.buffer import Buffer
from graphdh.ir.errors import GraphdhError
from graphdh.ir.loops import iteration, iterations
from graphdh.ir.ops import Loop, Node
from graphdh.ir.printer import format_op, format_site
from graphdh.ir.program import Program, walk
from graphdh.ir.resolve import resolve
from graphdh.ir.strides import strided_copy
from graphdh.ir.totals import counts
from graphdh.options import UsageError
from graphdh.runtime.interpreter import interpret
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
) -> int | None:
    """`replay(program, resources)`, checked. It may give how many iterations of its loop it ran.

    If they differ, `afresh` runs ever shorter starts of the program, to find the first op at fault.
    """
    if not all(isinstance(array, np.ndarray | DeviceArray) for array in resources.arrays.values()):
        # pystencils transfers by way of each array's `base`, which a copy on a GPU does not keep.
        replay(program, resources)
        raise UsageError("'verify' does not work on a real GPU: use it with the simulated one")
    before = _copied(resources)
    done = replay(program, resources)
    if done is not None and isinstance(loop := program.body[-1], Loop):
        program = replace(program, body=program.body[:-1] + iterations(loop, 0, done))
    expected = _on_stock(program, before)
    difference = _difference(resources.arrays, expected)
    compared.add(program, agreed=not difference)
    if difference:
        for buffer, array in resources.arrays.items():
            array[...] = expected[buffer]
        raise VerificationError(_first_to_differ(program, before, afresh, difference))
    return done


def _first_to_differ(
    program: Program, before: Resources, afresh: Callable[[Program, Resources], None], overall: str
) -> str:
    def difference(count: int) -> str | None:
        head, replayed = Program(tuple(_first(program.body, count))), _copied(before)
        afresh(head, replayed)
        return _difference(replayed.arrays, _on_stock(head, before))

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
    return replace(resources, arrays={b: _copy(array) for b, array in resources.arrays.items()})


def _copy(array: Array) -> Array:
    copy = strided_copy(on_host(array))
    return DeviceArray(copy) if isinstance(array, DeviceArray) else copy


def _difference(actual: Mapping[Buffer, Array], expected: Mapping[Buffer, Array]) -> str | None:
    for buffer, array in actual.items():
        mine, stock = on_host(array), on_host(expected[buffer])
        for member in mine.dtype.names or (...,):
            if wrong := _first_wrong(mine[member], stock[member], buffer):
                return f"{buffer.array!r}{wrong}"
    return None


def _first_wrong(mine: HostArray, stock: HostArray, buffer: Buffer) -> str | None:
    if mine.dtype.kind == "f":
        # -Ofast may round the same arithmetic differently. Ghost cells may hold anything, so the
        # inner cells set the scale.
        inner = np.abs(stock[tuple(slice(axis.start, axis.stop) for axis in buffer.inner_ranges)])
        tolerance = float(np.finfo(mine.dtype).eps) ** 0.6
        scale = float(np.max(inner, where=np.isfinite(inner), initial=0))
        with np.errstate(all="ignore"):
            agrees = np.isclose(mine, stock, tolerance, tolerance * scale)
        agrees |= ~np.isfinite(mine) & ~np.isfinite(stock)
    else:
        agrees = mine == stock
    if agrees.all():
        return None
    cell = tuple(map(int, np.argwhere(~agrees)[0]))
    return f"{list(cell)} is {mine[cell]}, not {stock[cell]}"
