"""Small simulations on `PatchData`, to run on stock pystencils and inside a trace."""

from functools import cache

import numpy as np
import pystencils as ps
import pytest
import sympy as sp
from lbmpy import LBMConfig, LBStencil
from support.devices import hooked

lattice = pytest.importorskip("lbmpy.lattice", reason="needs pystencils and lbmpy 2.1")

FAST = {"fast": True, "compile": "always"}
either = pytest.mark.parametrize("options", [{}, FAST], ids=["recorded", "fast"])

NX, NY = 8, 6
PATCH = ps.grids.Patch("box", (1, 1), num_cells=(NX, NY))
u, v, w = (ps.grids.TensorField(name, PATCH.cells, ghost_layers=1) for name in "uvw")
rate, total = sp.Symbol("rate"), ps.TypedSymbol("total", "float64")


def operator(name, *stores, ispace=None, target=ps.Target.CPU):
    """A compiled operator that stores each pair's second item in its first."""

    def update(_eq):
        for place, value in stores:
            if place is total:
                _eq.reduce[total, "+"] = value
            else:
                _eq.store[place] = value

    made = ps.flow.operator(name=name, ispace=ispace, target=target)(update)
    with hooked(simulate_gpu=target.is_gpu()):
        made.compile_code()
    return made


@cache
def diffusion(source=u, result=v, target=ps.Target.CPU):
    around = source[1, 0]() + source[-1, 0]() + source[0, 1]() + source[0, -1]()
    update = result(), source() + rate * (around - 4 * source())
    return operator("diffuse", update, target=target)


@cache
def wrapping(*fields, target=ps.Target.CPU):
    """Along x. The ghost cells along y stay zero."""
    copies = [((f[-1, 0](), f[NX - 1, 0]()), (f[NX, 0](), f())) for f in fields]
    stores = (store for pair in copies for store in pair)
    return operator("wrap", *stores, ispace=PATCH.cells[0:1, :], target=target)


@cache
def summation():
    return operator("add_up", (total, u()))


class Strip:
    """Diffusion on a strip that is periodic along x."""

    def __init__(self, target=ps.Target.CPU):
        self.wrap, self.diffuse = wrapping(u, target=target), diffusion(u, v, target)
        self.data = ps.grids.PatchData(PATCH, {rate: 0.1}, fields=[u, v, w], target=target)
        start = np.pad(np.random.default_rng(0).random((NX, NY)), 1)
        if target.is_gpu():
            self.data[u].set(start)
        else:
            self.data[u][...] = start

    def step(self):
        self.wrap(self.data)
        self.diffuse(self.data)
        self.data.swap(u, v)

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self

    def state(self):
        return np.array([self.data.asnumpy(field) for field in (u, v, w)])


@cache
def _channel_operators():
    stencil = LBStencil("D2Q9")
    f = lattice.Lattice("f", stencil, PATCH.cells, layout="fzyx")
    rule = lattice.Collide(f, LBMConfig(stencil=stencil, relaxation_rate=1.2))
    collide = ps.flow.Operator(rule)
    walls = [
        ps.flow.Operator(lattice.GridAlignedHBB(f, (0, side)), ispace=PATCH.cells[:, layer])
        for side, layer in [(-1, slice(0, 1)), (1, slice(-1, None))]
    ]
    wrap = lattice.PeriodicStream(f, (True, False))
    with hooked():
        for each in (collide, *walls, *wrap._handlers):
            each.compile_code()
    return f, collide, lattice.Advance(f), wrap, walls


class Channel:
    """A lattice that is periodic along x, between two walls."""

    def __init__(self):
        self.f, self.collide, self.stream, self.wrap, self.walls = _channel_operators()
        self.data = ps.grids.PatchData(PATCH, fields=[self.f])
        self.data[self.f][...] = 0.01 * np.random.default_rng(0).random((NX + 1, NY + 1, 9))

    def run(self, steps, wraps=True):
        for _ in range(steps):
            self.collide(self.data)
            self.stream(self.data)
            if wraps:
                self.wrap(self.data)
            for wall in self.walls:
                wall(self.data)
        return self

    def state(self):
        return self.data.asnumpy(self.f)
