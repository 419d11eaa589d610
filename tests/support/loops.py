"""Fragments built by hand around real kernels, and replayed beside stock pystencils.

Kernels take arrays of any shape, so that a few compiles serve every case.
"""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pystencils as ps
import sympy as sp

from graphdh.adapters.kernels.launch import Passed, kernel_patches, lower_launch
from graphdh.adapters.patches import PatchSet
from graphdh.ir.buffer import Buffer, Name, Origin, Side
from graphdh.ir.ops import Bind, Exchange, Fill, Site, Swap
from graphdh.ir.program import Program
from graphdh.ir.resolve import resolve
from graphdh.options import Options
from graphdh.runtime.driver import Driver
from graphdh.runtime.interpreter import interpret
from graphdh.runtime.resources import Resources

_HANDLINGS = itertools.count(1)
ALWAYS = Options(fast=True, compile="always")


def compiled(assignments, **config):
    patches = PatchSet(kernel_patches)
    patches.acquire()
    try:
        return ps.create_kernel(assignments, **config).compile()
    finally:
        patches.release()


@cache
def weighted_sum(offsets, dtype="float64", layout="fzyx", layers=1):
    """v = a * (a weighted mean of u at `offsets`). Each weight differs, so no mix-up cancels."""
    u, v = ps.fields(f"u, v: {dtype}[{len(offsets[0])}D]", layout=layout)
    weights = np.arange(1.0, len(offsets) + 1) / sum(range(len(offsets) + 1))
    mean = sum(float(w) * u[offset] for w, offset in zip(weights, offsets, strict=True))
    update = ps.Assignment(v.center, sp.Symbol("a") * mean)
    return compiled(update, default_dtype=dtype, ghost_layers=layers)


def star(dim):
    steps = (tuple(s * (a == axis) for a in range(dim)) for axis in range(dim) for s in (-1, 1))
    return ((0,) * dim, *steps)


class World:
    """Arrays, and ops on their names."""

    def __init__(self, shape, periodic=True, layers=1, dtype="float64", order="F", seed=0):
        self.handling, self.layers, self.dtype, self.order = next(_HANDLINGS), layers, dtype, order
        self.shape = tuple(n + 2 * layers for n in shape)
        self.periodic = (periodic,) * len(shape) if isinstance(periodic, bool) else periodic
        self.random = np.random.default_rng(seed)
        self.buffers, self.arrays, self.kernels = {}, {}, {}
        self._lines = itertools.count(1)

    def add(self, *names, values=(), dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        for name in names:
            noise = self.random.random(self.shape + values)
            if dtype.kind != "f":
                noise = np.floor(noise * (2 if dtype.kind == "b" else 100))
            array = noise.astype(dtype, order=self.order)
            self._keep(
                name,
                array,
                shape=self.shape,
                value_shape=values,
                ghost_layers=self.layers,
                periodic=self.periodic,
            )
        return self

    def add_total(self, name, value=0.5, dtype="float64"):
        """The result of a reduction."""
        self._keep(name, np.array([value], dtype), shape=(1,), origin=Origin.FOREIGN)
        return name

    def add_list(self, name, entries):
        members = tuple((n, str(kind), at) for n, (kind, at) in entries.dtype.fields.items())
        self._keep(
            name,
            entries,
            shape=entries.shape,
            origin=Origin.INDEX_LIST,
            members=members,
            contents=entries.tobytes(),
        )

    def name(self, array):
        return Name(self.handling, array, Side.HOST)

    def launch(self, kernel, scalars=(), **arrays):
        passed = {f: Passed(self.name(a), self.buffers[a], False, None) for f, a in arrays.items()}
        op = lower_launch(kernel.kernel, None, passed, {})
        self.kernels[op.kernel] = kernel
        return replace(op, scalars=tuple(dict(scalars).items()), site=self._site())

    def exchange(self, array):
        buffer = self.buffers[array]
        return Exchange(self.name(array), buffer.mirrors, buffer.itemsize, site=self._site())

    def swap(self, first, second):
        return Swap(self.name(first), self.name(second))

    def fill(self, array, cells, value):
        return Fill(self.name(array), cells, scalars=(("value", value),))

    def program(self, *body):
        return Program((*(Bind(self.name(a), b) for a, b in self.buffers.items()), *body))

    def resources(self):
        return Resources(self.arrays, self.kernels)

    def stock(self, *body):
        """What stock pystencils makes of copies of the arrays."""
        copies = {buffer: array.copy(order="K") for buffer, array in self.arrays.items()}
        interpret(resolve(self.program(*body)).body, Resources(copies, self.kernels))
        return copies

    def assert_holds(self, expected):
        """Every cell of every buffer, to within rounding."""
        for buffer, array in self.arrays.items():
            if array.dtype.names:
                for member in array.dtype.names:
                    np.testing.assert_allclose(array[member], expected[buffer][member], rtol=1e-12)
            else:
                tolerance = 2e-5 if array.dtype == np.float32 else 1e-12
                np.testing.assert_allclose(
                    array, expected[buffer], rtol=tolerance, err_msg=buffer.array
                )

    def replay(self, *body, driver=None):
        """Replay, compare with stock, and return the driver."""
        driver, expected = driver or Driver(ALWAYS), self.stock(*body)
        driver.run(self.program(*body), self.resources())
        self.assert_holds(expected)
        return driver

    def _keep(self, name, array, **described):
        kind = {"dtype": str(array.dtype), "itemsize": array.itemsize, "strides": array.strides}
        self.buffers[name] = Buffer(self.handling, name, Side.HOST, **kind, **described)
        self.arrays[self.buffers[name]] = array

    def _site(self):
        return Site("script.py", next(self._lines))
