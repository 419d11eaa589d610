"""Random programs with functions, conditions, flags, random numbers and reductions."""

import numpy as np
import pystencils as ps
import sympy as sp
from pystencils.sympyextensions.integer_functions import bitwise_and, int_rem
from pystencils.sympyextensions.random import Philox

import graphdh

SIZES = (1, 3, 4, 9, 17, 35)
REDUCTIONS = (ps.AddReductionAssignment, ps.MinReductionAssignment, ps.MaxReductionAssignment)
STEP = ps.TypedSymbol("step", "int64")


class Formulas:
    """Values between 0 and 1 that depend smoothly on the fields, so that rounding does not grow.

    Conditions therefore test only flags, coordinates and a field that no kernel writes.
    """

    def __init__(self, draw, dim, dtype, sources, fixed, flags):
        self.draw, self.dim, self.dtype = draw, dim, dtype
        self.sources, self.fixed, self.flags = sources, fixed, flags
        generator = Philox("rng", draw.choice(("float32", "float64")), draw.randrange(2**32))
        self.noise, self.drawing = generator.get_random_vector(STEP)

    def offset(self):
        return tuple(self.draw.randint(-1, 1) for _ in range(self.dim))

    def counter(self):
        return self.draw.choice(ps.DEFAULTS.spatial_counters[: self.dim])

    def read(self, field, offset):
        return ps.tcast(field[offset](*map(self.draw.randrange, field.index_shape)), self.dtype)

    def condition(self, depth=1):
        kinds = [
            lambda: sp.Eq(bitwise_and(self.flags[self.offset()], self.draw.choice((1, 2, 64))), 0),
            lambda: self.read(self.fixed, self.offset()) > 2**-11,
            lambda: int_rem(self.counter() + STEP, 3) < 1,
        ]
        if depth:
            kinds.append(lambda: self.condition(0) & ~self.condition(0))
            kinds.append(lambda: self.condition(0) | self.condition(0))
        return self.draw.choice(kinds)()

    def function(self):
        return self.draw.choice(
            [
                lambda x: sp.exp(-x),
                lambda x: sp.log(1 + x),
                lambda x: sp.sqrt(1 + x) / 2,
                lambda x: (x / 2 + 0.1) ** 1.7,
                lambda x: sp.sin(x) * sp.cos(x),
                lambda x: sp.atan2(x, 2 - x) / 2,
                lambda x: sp.tanh(x),
                lambda x: sp.Abs(x - 0.3),
            ]
        )

    def value(self, depth):
        draw = self.draw
        if not depth:
            leaves = [lambda: self.read(draw.choice(self.sources), self.offset())] * 4
            leaves.append(lambda: ps.tcast(self.noise[draw.randrange(2)], self.dtype))
            leaves.append(lambda: 1 / (1 + ps.tcast(self.counter() + 2, self.dtype)))
            return draw.choice(leaves)()

        def inner():
            return self.value(depth - 1)

        def of_neighbours():
            function, field = self.function(), draw.choice(self.sources)
            index = [*map(draw.randrange, field.index_shape)]
            reads = (ps.tcast(field[self.offset()](*index), self.dtype) for _ in range(5))
            return sum(map(function, reads)) / 5

        kinds = [
            lambda: (inner() + inner()) / 2,
            lambda: inner() * inner() / 2,
            lambda: self.function()(inner()),
            lambda: draw.choice((sp.Min, sp.Max))(inner(), inner(), evaluate=False),
            lambda: sp.Piecewise((inner(), self.condition()), (inner(), True), evaluate=False),
            of_neighbours,
        ]
        return draw.choice(kinds)()


def physics_program(draw):
    dim, values = draw.choice((1, 2, 2, 3)), draw.choice((1, 1, 2))
    dtype, layout = draw.choice(("float64", "float32")), draw.choice(("fzyx", "zyxf", "numpy"))
    types = dict.fromkeys("abc", dtype) | {
        "fixed": draw.choice(("float64", "float32")),
        "flags": draw.choice(("uint8", "int8", "int16", "uint32", "int64")),
    }
    counts = {name: values if name in "abc" else 1 for name in types}
    *fields, fixed, flags = (
        ps.fields(f"{name}{f'({n})' * (n > 1)}: {types[name]}[{dim}D]", layout=layout)
        for name, n in counts.items()
    )

    def kernel(total):
        target, *sources = draw.sample(fields, 3)
        formulas = Formulas(draw, dim, dtype, sources, fixed, flags)
        body = [formulas.drawing]
        for own in target.center_vector:
            body.append(ps.Assignment(own, (formulas.value(2) + own * draw.randrange(2)) / 2))
        if total:
            body.append(draw.choice(REDUCTIONS)(ps.TypedSymbol(total, dtype), formulas.value(1)))
        return ps.create_kernel(body, default_dtype=dtype, ghost_layers=1).compile()

    with graphdh.trace():
        kernels = [kernel(None), kernel("total"), kernel(None)][: draw.randint(2, 3)]

    def set_up(draw):
        shape = [draw.choice(SIZES) for _ in range(dim)]
        if dim < 3 and draw.random() < 0.3:
            shape[draw.randrange(dim)] = 521
        periodic = tuple(draw.random() < 0.7 for _ in shape)
        dh = ps.create_data_handling(tuple(shape), periodic, default_layout=layout)
        for name, kind in types.items():
            dh.add_array(name, counts[name], kind)
        bits = np.random.default_rng(1).integers(0, 256, dh.cpu_arrays["flags"].shape)
        dh.cpu_arrays["flags"][...] = bits.astype(types["flags"])
        total, every = np.zeros(1, dtype), draw.choice((1, 7))
        exchanges = [dh.synchronization_function([name]) for name in "abc" if dim > 1]

        def call(kernel, step):
            taken = {parameter.name for parameter in kernel.kernel.parameters}
            if "total" not in taken:
                dh.run_kernel(kernel, step=step)
            elif step % every == 0:
                dh.run_kernel(kernel, step=step, total=total)

        calls = [lambda t, k=k: call(k, t) for k in kernels]
        calls += [lambda t, e=e: e() for e in exchanges if draw.random() < 0.7]
        calls += [lambda t: dh.swap("a", "b"), lambda t: dh.fill("c", 1 / (1 + t))]
        calls = draw.sample(calls, len(calls) - draw.randrange(2))
        return (
            lambda: {name: dh.cpu_arrays[name] for name in dh.array_names} | {"total": total},
            lambda steps: [call(t) for t in range(steps) for call in calls],
        )

    return set_up
