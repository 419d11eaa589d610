"""Kernels with each kind of node that vector code knows, on the arrays of a `World`."""

from functools import cache

import pystencils as ps
import sympy as sp
from pystencils.sympyextensions.integer_functions import bitwise_and, int_div, int_rem
from pystencils.sympyextensions.random import Philox
from support.loops import compiled, star

u, v, w = ps.fields("u, v, w: [2D]", layout="fzyx")
t = sp.Symbol("t")
KERNELS = {
    "in place": [(u.center, 0.5 * u.center + (v[1, 0] - v[0, 0] / 3 + v[-1, 0] + v[0, 1]) / 9)],
    "a constant": [(v.center, 0.25), (w.center, -u[1, 1])],
    "its own write": [(t, u[0, 1] / 2), (w.center, t * t), (v.center, t + w.center / 4)],
    "a name like a counter's": [(sp.Symbol("_x"), u[1, 0]), (v.center, sp.Symbol("_x") + u[0, 1])],
    "a named constant": [(v.center, sp.pi * u[1, 0])],
    "a function": [(v.center, sp.sqrt(u[1, 0]))],
}
X, Y = ps.DEFAULTS.spatial_counters[:2]
x, y, single = u[1, 0], u[0, -1], ps.TypedSymbol("single", "float32")
flags, solid = (
    ps.fields("flags: uint8[2D]", layout="fzyx"),
    ps.fields("solid: bool[2D]", layout="fzyx"),
)
narrow = ps.fields("narrow: float32[2D]", layout="fzyx")
doubles, draw_doubles = Philox("a", "float64", 7, offsets=(3, 2**31)).get_random_vector(11)
floats, draw_floats = Philox("b", "float32", 2**32 - 5).get_random_vector(12)


def real(value):
    return ps.tcast(value, "float64")


def psi(density):
    return 1 - sp.exp(-density)


@ps.flow.cases
def limited(cases):
    x, y = u.center, ps.fields("z: float64[2D]", layout="fzyx").center

    @cases.case(x > 0.6)
    def high(let):
        let.store[w.center] = x * y
        let.export[t] = x

    @cases.case(y > 0.5)
    def middle(let):
        let.reduce[ps.TypedSymbol("total", "float64"), "+"] = y
        let.export[t] = -y

    @cases.case(sp.true)
    def low(let):
        let.export[t] = sp.Float(3)


@ps.flow.block(preds=[limited])
def stored(let):
    let.store[v.center] = t + 4


KERNELS |= {
    "functions": [
        (t, sp.exp(x) * sp.atan2(x, y) + sp.Abs(y - 0.5) ** 1.7 / sp.cosh(x) + sp.log(1 + y)),
        (w.center, sp.sin(x) * sp.cos(x) + 2**y + sp.sqrt(x)),
        (v.center, sp.Max(t, sp.floor(3 * x), 1.5) + sp.Min(sp.tanh(y), 0.4)),
    ],
    "selects and coordinates": [
        (t, sp.Piecewise((x, (x > 0.3) & ((y < 0.5) | ~sp.Eq(X, 2))), (y, Y > 2), (2, True))),
        (v.center, t + real(X + 3) / real(1 + Y) + real(int_rem(X * Y + sp.Max(X, 5), 7))),
    ],
    "flags and precisions": [
        (single, narrow[1, 0] + narrow[0, 0] * narrow[-1, 0]),
        (ps.fields("out: float32[2D]", layout="fzyx").center, sp.exp(single)),
        (t, sp.Piecewise((x, sp.Eq(bitwise_and(flags.center, 2), 0)), (real(single), True))),
        (v.center, t + real(solid[1, 0])),
        (flags.center, flags.center * 3 + 200),
    ],
    "random numbers": [
        draw_doubles.args,
        draw_floats.args,
        (v.center, doubles[0] + 2 * doubles[1] + x),
        (w.center, sum(k * real(floats[k - 1]) for k in range(1, 5))),
    ],
    "shared functions": [
        (t, psi(u[1, 1])),
        (v.center, t + sum((2 + k) * psi(u[at]) for k, at in enumerate(star(2)))),
        (
            w.center,
            w.center / 2 + sum(sp.sqrt(u[a, b] + u[a + 1, b]) for a in (-1, 0) for b in (0, 1)),
        ),
    ],
    "branches": ps.flow.tie(stored),
}
LEFT_TO_THE_COMPILER = {
    "a guarded edge": [(v.center, sp.Piecewise((u[-2, 0], X > 1), (0, True)))],
    "a guarded division": [(v.center, sp.Piecewise((real(int_div(9, X - 4)), X > 4), (0, True)))],
}


@cache
def kernel(name):
    body = (KERNELS | LEFT_TO_THE_COMPILER)[name]
    if not isinstance(body, list):
        return compiled(body)
    assignments = [ps.Assignment(*each) for each in body]
    return compiled(assignments, skip_independence_check=True, ghost_layers=1)


def launch(world, name):
    names = [field.name for field in kernel(name).kernel.get_fields()]
    for field in kernel(name).kernel.get_fields():
        if field.name not in world.buffers:
            world.add(field.name, dtype=field.dtype.numpy_dtype)
    if name == "branches":
        names.append(world.add_total("total"))
    return world.launch(kernel(name), **{each: each for each in names})
