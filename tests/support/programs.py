"""Random programs that are correct by construction, and a way to run them on real arrays.

Each comes with a reference: the same computation on the host alone, with an exchange before every
kernel. The program moves data only when bookkeeping of its own says so, plus some waste. That
bookkeeping shares nothing with the analyses under test.
"""

import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

import numpy as np
import pystencils as ps
import sympy as sp
from support.devices import hooked

from graphdh.adapters.gpu.simulation import SimulatedHandler
from graphdh.adapters.kernels.launch import Passed, lower_launch
from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Name, Side
from graphdh.ir.column import Column
from graphdh.ir.program import Program, walk
from graphdh.ir.region import EMPTY, Region
from graphdh.ir.resolve import resolve
from graphdh.runtime.backends.stock import copier, indices
from graphdh.runtime.interpreter import interpret
from graphdh.runtime.resources import Resources

ARRAYS = "abcd"
LAYERS = 2
SHAPE = (9, 8)
HOST, DEVICE = Side.HOST, Side.DEVICE


@dataclass(frozen=True)
class Update:
    assignments: tuple
    margin: int
    """The layers that the kernel leaves out."""
    depth: int
    """The ghost layers of `p` that must be current."""
    in_place: bool = False


def _updates():
    p, q, out = ps.fields("p(2), q(2), out(2): double[2D]")
    w = sp.Symbol("w")

    def star(i):
        return w * (p[1, 0](i) + p[-1, 0](i)) + 0.2 * (p[0, 1](i) + p[0, -1](i)) + 0.1 * p(i)

    return out, {
        "star": Update((out(0) / 2 + star(0) / 2, out(1) / 2 + star(1) / 2), 2, 1, in_place=True),
        "deep": Update((star(1), star(0)), 1, 2),
        "wind": Update((w * p[-2, 0](0) + p(1) / 2, w * p[1, 1](1) + p(0) / 2), 2, 2),
        "blend": Update((w * p(0) + q(0) / 2, w * p(1) + q(1) / 2), 0, 0),
    }


OUT, UPDATES = _updates()


@cache
def _compiled(kind, side, simulated):
    update = UPDATES[kind]
    assignments = [ps.Assignment(OUT(i), rhs) for i, rhs in enumerate(update.assignments)]
    target = ps.Target.CPU if side is HOST else ps.Target.CUDA
    config = ps.CreateKernelConfig(target=target, ghost_layers=update.margin)
    with hooked(simulate_gpu=simulated):
        return ps.create_kernel(assignments, config).compile()


@dataclass(frozen=True)
class Sample:
    program: Program
    reference: Program


def random_program(seed, *, ambiguous=True):
    """Kernels on both sides, swaps, nested loops, changing scalars and host accesses.

    An `ambiguous` one may also have what hides a script's intent: barriers, views that change
    nothing, and swaps on the side that the kernels seldom use, or on both.
    """
    return _Author(random.Random(seed), ambiguous).write()


def mutants(program):
    """The program without one of its transfers or exchanges, for each in turn, and that op."""

    def without(body, dropped):
        for node in body:
            if isinstance(node, ops.Loop):
                if inner := tuple(without(node.body, dropped)):
                    yield replace(node, body=inner)
            elif node is not dropped:
                yield node

    for op, _ in walk(program.body):
        if isinstance(op, ops.Transfer | ops.Exchange):
            yield replace(program, body=tuple(without(program.body, op))), op


@dataclass
class Outcome:
    seen: list
    """The values that the script was shown, in order."""
    arrays: dict
    """The contents of each buffer at the end. Cells that nothing wrote are NaN."""


def run(program, device=None):
    """Interpret the program, with a script that reads and writes wherever the program says so."""
    program, handler = resolve(program), device.handler if device else SimulatedHandler(0)
    simulated = device is None or device.simulated
    arrays = {b: np.full((*b.shape, *b.value_shape), np.nan) for b in program.buffers}
    arrays |= {b: handler.to_gpu(array) for b, array in arrays.items() if b.side is DEVICE}
    launches = (op for op, _ in walk(program.body) if isinstance(op, ops.Launch))
    kernels = {op.kernel: _compiled(op.kernel.name, op.kernel.side, simulated) for op in launches}
    seen, noise = [], np.random.default_rng(0)

    def script(op):
        (effect,) = op.effects
        array = arrays[effect.buffer]
        if isinstance(op, ops.View) and op.mirrored:
            copier(array, effect.buffer.mirrors, (2,))()
        elif isinstance(op, ops.View):
            for index in indices(op.changed, (2,)):
                array[index] = noise.random(array[index].shape)
        else:
            (index,) = indices(effect.buffer.inner, (2,))
            seen.append(array[index].copy())
            if isinstance(op, ops.Opaque):
                array[index] = array[index] / 2 + 0.25

    with hooked(simulate_gpu=simulated):
        interpret(program.body, Resources(arrays, kernels, handler, script))
    return Outcome(seen, {b: a.get() if b.side is DEVICE else a for b, a in arrays.items()})


def shows_the_same(first, second):
    """To rounding: a ghost cell that is computed need not equal its original to the bit."""
    pairs = zip(first.seen, second.seen, strict=True)
    return all(np.allclose(a, b, rtol=1e-12, atol=0) for a, b in pairs)


class _Author:
    def __init__(self, chance, ambiguous):
        self.chance, self.ambiguous = chance, ambiguous
        self.periodic = chance.choice([(True, True), (True, True), (True, False)])
        self.grid = self.buffer("", HOST)
        self.home = chance.choice([HOST, DEVICE, DEVICE])
        self.lines = count(1)
        self.body, self.reference, self.counts = [], [], []
        self.current = {}
        """For each array, the sides that hold its values, with their current ghost layers."""

    def write(self):
        for array in ARRAYS:
            for side in Side:
                op = ops.Allocate(Name(0, array, side), self.buffer(array, side))
                self.emit(op, op if side is HOST else None)
            self.fill(array, self.grid.cells)
            self.host_write(array, self.grid.inner)
        self.block(self.chance.randint(3, 8))
        for array in self.chance.sample(ARRAYS, self.chance.randint(1, len(ARRAYS))):
            self.gather(array)
        return Sample(Program(tuple(self.body)), Program(tuple(self.reference)))

    def buffer(self, array, side):
        layout = {"shape": SHAPE, "value_shape": (2,), "strides": (16 * SHAPE[1], 16, 8)}
        return Buffer(0, array, side, **layout, ghost_layers=LAYERS, periodic=self.periodic)

    def emit(self, op, reference=None):
        self.body.append(replace(op, site=ops.Site("random.py", next(self.lines))))
        if reference:
            self.reference.append(reference)

    def side(self):
        return self.home if self.chance.random() < 0.8 else self.home.other

    def block(self, length):
        for _ in range(length):
            array = self.chance.choice(ARRAYS)
            choices = [
                (8, self.kernel, ()),
                (3, self.swap, ()),
                (3 * (len(self.counts) < 3), self.loop, ()),
                (3, self.waste, (array,)),
                (2, self.gather, (array,)),
                (1, self.host_write, (array, self.patch())),
                (1, self.fill, (array, self.chance.choice([self.grid.cells, self.patch()]))),
                (self.ambiguous, self.barrier, (array,)),
            ]
            ((_, statement, arguments),) = self.chance.choices(choices, [c[0] for c in choices])
            statement(*arguments)

    def patch(self):
        starts = [self.chance.randrange(LAYERS, n - LAYERS) for n in SHAPE]
        box = Region.box(range(self.chance.randint(1, 2)), *(range(s, s + 2) for s in starts))
        return self.chance.choice([box & self.grid.inner, self.grid.inner])

    def loop(self):
        outer = self.body, self.reference
        self.body, self.reference = [], []
        self.counts.append(self.chance.choice([2, 3, 4, 5, 9][: 5 - len(self.counts)]))
        for array, sides in self.current.items():
            if self.chance.random() < 0.5:  # so that the data moves at the top of the body
                self.current[array] = {self.chance.choice(list(sides)): 0}
        at_entry = {array: dict(sides) for array, sides in self.current.items()}
        self.block(self.chance.randint(1, 5))
        for array, sides in at_entry.items():
            for side in sides:
                self.need(array, side)
            for side, depth in sides.items():
                self.need(array, side, depth)
        times = self.counts.pop()
        for enclosing, inner in zip(outer, (self.body, self.reference), strict=True):
            enclosing += [ops.Loop(times, tuple(inner))] * bool(inner)
        self.body, self.reference = outer

    def need(self, array, side, depth=0):
        if side not in self.current[array]:
            self.transfer(array, side.other)
        if self.current[array][side] < depth:
            self.exchange(array, side)

    def transfer(self, array, source):
        name = Name(0, array, source)
        self.emit(ops.Transfer(name, name.other_side, self.grid.cells))
        self.current[array][source.other] = self.current[array][source]

    def exchange(self, array, side):
        name = Name(0, array, side)
        if (
            side is HOST
            and side in self.current[array]
            and self.chance.random() < 0.2 * self.ambiguous
        ):
            # By hand, in NumPy. The recorder cannot tell which of the ghost cells this changes.
            ghosts = Region.union(copy.destination for copy in self.grid.mirrors)
            self.emit(ops.View(name, self.grid.cells, changed=EMPTY, mirrored=ghosts))
        else:
            self.emit(ops.Exchange(name, self.grid.mirrors))
        if side in self.current[array]:
            self.current[array][side] = LAYERS

    def waste(self, array):
        if self.chance.random() < 0.5:
            self.exchange(array, self.side())
        else:
            self.transfer(array, self.chance.choice(list(self.current[array])))

    def overwrite(self, array, side, cells):
        """Make ready for a write that leaves the other cells as they are."""
        data = self.grid.inner if all(self.periodic) else self.grid.cells
        if not data <= cells:
            self.need(array, side)

    def fill(self, array, cells):
        self.overwrite(array, HOST, cells)
        op = ops.Fill(Name(0, array, HOST), cells, scalars=(("value", self.chance.random()),))
        self.emit(op, op)
        self.current[array] = {HOST: LAYERS * (cells is self.grid.cells)}

    def host_write(self, array, cells):
        self.overwrite(array, HOST, cells)
        op = ops.View(Name(0, array, HOST), self.grid.cells, changed=cells)
        self.emit(op, op)
        self.current[array] = {HOST: 0}

    def gather(self, array):
        self.need(array, HOST)
        op = ops.HostCall(
            "gather_array", (ops.Effect.exact(Name(0, array, HOST), self.grid.inner),)
        )
        self.emit(op, op)

    def barrier(self, array):
        self.need(array, HOST)
        reach = ops.Effect.possible(Name(0, array, HOST), self.grid.cells, self.grid.cells)
        op = ops.Opaque("a callback", (reach,))
        self.emit(op, op)
        self.current[array] = {HOST: 0}

    def swap(self):
        first, second = self.chance.sample(ARRAYS, 2)
        sides = self.chance.choice([[self.side()]] * 3 + [[HOST, DEVICE], [DEVICE, HOST]])
        sides = sides if self.ambiguous else [self.home]
        if len(sides) == 1:
            for array in (first, second):
                self.need(array, sides[0])
                self.current[array] = {sides[0]: self.current[array][sides[0]]}
        for side in sides:
            self.emit(ops.Swap(Name(0, first, side), Name(0, second, side)))
        self.reference.append(ops.Swap(Name(0, first, HOST), Name(0, second, HOST)))
        self.current[first], self.current[second] = self.current[second], self.current[first]

    def kernel(self):
        kind, side = self.chance.choice(list(UPDATES)), self.side()
        update = UPDATES[kind]
        out, *sources = self.chance.sample(ARRAYS, 3 if kind == "blend" else 2)
        for array in sources:
            self.need(array, side, update.depth)
            self.reference.append(ops.Exchange(Name(0, array, HOST), self.grid.mirrors))
        written = self.grid.inner if update.margin else self.grid.cells
        self.overwrite(out, side, EMPTY if update.in_place else written)

        arrays = dict(zip(("out", "p", "q"), (out, *sources), strict=False))
        scalars = (("w", self.scalar()),)
        self.emit(*(replace(self.launch(kind, s, arrays), scalars=scalars) for s in (side, HOST)))
        if kind == "blend":
            depth = min(self.current[array][side] for array in sources)
        else:
            depth = int(kind == "deep" and all(self.periodic))
        self.current[out] = {side: depth}

    def launch(self, kind, side, arrays):
        passed = {
            field: Passed(Name(0, array, side), self.buffer(array, side), False, None)
            for field, array in arrays.items()
        }
        return lower_launch(_compiled(kind, side, True).kernel, kind, passed, {})

    def scalar(self):
        if not self.counts or self.chance.random() < 0.5:
            return self.chance.uniform(0.2, 0.4)
        strides = tuple(int(np.prod(self.counts[i + 1 :])) for i in range(len(self.counts)))
        values = [self.chance.uniform(0.2, 0.4) for _ in range(np.prod(self.counts))]
        return Column(np.array(values).tobytes(), strides=strides)
