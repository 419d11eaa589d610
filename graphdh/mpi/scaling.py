"""A model of how a traced time loop scales. It needs no MPI, and measures nothing itself.

Bytes are counted, on the blocks and routes that a real run would have. Times are a model: a kernel
takes its measured time for each cell, and a message a latency and its bytes over a bandwidth.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Effect, Exchange, Launch, Loop, Op
from graphdh.ir.program import Program, walk
from graphdh.ir.receiving import Phase, receiving_less
from graphdh.ir.region import Region
from graphdh.ir.resolve import resolve
from graphdh.ir.schedule.machine import Machine
from graphdh.mpi import routes
from graphdh.mpi.decomposition import decompose
from graphdh.options import UsageError


@dataclass(frozen=True)
class Prediction:
    """For one time step. Bytes are summed over the ranks; times are the slowest rank's."""

    ranks: int
    grid: tuple[int, ...]
    depth: int
    """The steps in one sweep of a replayed loop."""
    whole_bytes: float
    """Sent by plain exchanges."""
    trimmed_bytes: float
    """Sent in a replayed loop. What boundary kernels add or spare is left out."""
    compute_seconds: float
    whole_seconds: float
    """Computing, and then exchanging."""
    trimmed_seconds: float
    """The first messages of each sweep travel beside its interior. The others are waited for."""


class Scaling:
    """Of the busiest loop in a serial trace that was recorded without `fast`, and so has times."""

    def __init__(self, program: Program, machine: Machine | None = None) -> None:
        self._machine = machine or Machine()
        loops = [loop for loop in _innermost(resolve(program).body) if _sweeps(loop)]
        if not loops or any(buffer.block for buffer in program.buffers):
            raise UsageError("the model needs a serial trace with a loop of kernels")
        loop = max(loops, key=lambda each: each.count * sum(op.visits for op in _sweeps(each)))
        self._ops = [op for op, _ in walk(loop.body) if op.effects]
        sweeps = Counter(op.kernel for op in _sweeps(loop))
        self._steps = loop.steps or min(sweeps.values())
        self._array = _sweeps(loop)[0].effects[0].buffer
        self.domain = tuple(n - 2 * self._array.ghost_layers for n in self._array.shape)
        launches = [op for op in self._ops if isinstance(op, Launch)]
        seconds = (self._machine.measured_cost(op) for op in launches)
        self._cell_seconds = sum(c.latency + c.work for c in seconds) / math.prod(self.domain)

    def strong(self, ranks: int, depth: int = 1) -> Prediction:
        """The traced domain, on this many ranks that make `depth` steps in one sweep."""
        return self._predict(self.domain, ranks, depth)

    def weak(self, ranks: int, depth: int = 1) -> Prediction:
        """A domain of so many times the traced one, as near to its proportions as can be."""
        grid = decompose([ranks * n for n in self.domain], (), ranks, 1).grid
        domain = [count * n for count, n in zip(grid, self.domain, strict=True)]
        return self._predict(domain, ranks, depth)

    def _predict(self, domain: Sequence[int], ranks: int, depth: int) -> Prediction:
        first = decompose(domain, self._array.periodic, ranks, self._array.ghost_layers)
        sent, seconds = [0, 0], [0.0, 0.0, 0.0]
        for block, count in _kinds(first):
            whole = tuple(filter(None, (_on_block(op, block) for op in self._ops)))
            (trimmed,) = receiving_less([whole])
            compute = self._cell_seconds * math.prod(block.shape)
            (plain, plain_time), (less, less_time) = map(self._traffic, (whole, trimmed))
            sent = [sent[0] + count * plain, sent[1] + count * less]
            # Packing and unpacking take the core's time, and hide behind nothing.
            packing = [4 * size / self._machine.host_bandwidth for size in (plain, less)]
            interior = self._cell_seconds * _cells_in_interior(block, self._array, depth)
            waiting = less_time - min(less_time, interior) / depth
            own = compute, compute + packing[0] + plain_time, compute + packing[1] + waiting
            seconds = list(map(max, seconds, own))
        whole_bytes, trimmed_bytes, *times = (total / self._steps for total in (*sent, *seconds))
        return Prediction(ranks, first.grid, depth, whole_bytes, trimmed_bytes, *times)

    def _traffic(self, phase: Phase) -> tuple[int, float]:
        """The bytes that one rank receives, and their time on the network."""
        sizes = Counter[tuple[int, int]]()
        for number, op in enumerate(phase):
            for copy in op.copies if isinstance(op, Exchange) else ():
                if copy.peer is not None and copy.destination:
                    sizes[number, copy.peer] += (
                        copy.destination.size * op.effects[0].buffer.itemsize
                    )
        machine, total = self._machine, sizes.total()
        return total, len(sizes) * machine.network_latency + total / machine.network_bandwidth


def _cells_in_interior(block: Block, array: Buffer, depth: int) -> int:
    """That one sweep visits before it needs a message. Each step leaves a wider rim."""
    rims = (2 * array.ghost_layers * (step + 1) for step in range(depth))
    return sum(
        math.prod(max(n - rim * (axis in block.split), 0) for axis, n in enumerate(block.shape))
        for rim in rims
    )


def _innermost(body: tuple[Op | Loop, ...]) -> list[Loop]:
    loops = (node for node in body if isinstance(node, Loop))
    return [each for loop in loops for each in _innermost(loop.body) or [loop]]


def _sweeps(loop: Loop) -> list[Launch]:
    return [op for op, _ in walk(loop.body) if isinstance(op, Launch) and op.space]


def _kinds(first: Block) -> list[tuple[Block, int]]:
    """One block of each shape and position at the domain's border, and how many there are."""
    axes = []
    for axis, count in enumerate(first.grid):
        alike: dict[object, list[int]] = {}
        for at in range(count):
            block = replace(first, place=tuple(at * (a == axis) for a in range(len(first.grid))))
            alike.setdefault((block.shape[axis], at == 0, at == count - 1), []).append(at)
        axes.append(alike.values())
    return [
        (replace(first, place=tuple(each[0] for each in kind)), math.prod(map(len, kind)))
        for kind in product(*axes)
    ]


def _on_block(op: Op, block: Block) -> Op | None:
    """None for what is neither an exchange nor a sweep."""
    if isinstance(op, Exchange):
        buffer = _cut(op.effects[0].buffer, block)
        return replace(
            op, target=buffer, copies=routes.exchange_copies(buffer, routes.whole(buffer).mirrors)
        )
    if not (isinstance(op, Launch) and op.space):
        return None
    arguments = []
    for argument in op.arguments:
        serial = argument.effect.buffer
        if serial.periodic and len(serial.shape) == len(op.space):
            buffer = _cut(serial, block)
            ends = zip(op.space, serial.shape, buffer.shape, strict=True)
            visited = Region.box(*(range(a.start, new - (old - a.stop)) for a, old, new in ends))
            read, written = (_reach(op, argument.field, visited, buffer, w) for w in (False, True))
            arguments.append(replace(argument, effect=Effect.exact(buffer, read, written)))
    return replace(op, arguments=tuple(arguments))


def _reach(op: Launch, field: str, visited: Region, buffer: Buffer, write: bool) -> Region:
    return Region.union(
        visited.shifted(each.offset).across(range(each.component, each.component + 1))
        if each.offset and each.component is not None
        else buffer.cells
        for each in op.kernel.stencil
        if each.field == field and each.write is write
    )


def _cut(buffer: Buffer, block: Block) -> Buffer:
    shape = tuple(length + 2 * buffer.ghost_layers for length in block.shape)
    return replace(buffer, shape=shape, strides=(), block=block)
