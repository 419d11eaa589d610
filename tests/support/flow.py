"""Fragments built by hand around the operators of `ps.flow`."""

from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from itertools import product

import numpy as np
import pystencils as ps
import pytest
from support.devices import hooked
from support.loops import World, star

from graphdh.adapters.kernels.footprint.views import stripped
from graphdh.adapters.kernels.launch import Passed, lower_launch, periodic_copies
from graphdh.ir.ops import Exchange, Loop

needs_flow = pytest.mark.skipif(not find_spec("lbmpy.lattice"), reason="needs version 2.1")
"""Before it, operators took no slices, and there were no lattices."""


def built(operator):
    """The operator's compiled kernel."""
    with hooked():
        if operator.func is None:
            operator.compile_code()
    return operator.func


def storing(*pairs, ispace=None, **config):
    """An operator that stores each pair's second item in its first."""

    def update(_eq):
        for target, value in pairs:
            _eq.store[target] = value

    return ps.flow.operator(ispace=ispace, **config)(update)


def stores(*pairs, **options):
    return built(storing(*pairs, **options))


def patch_of(*cells):
    return ps.grids.Patch("box", (1,) * len(cells), num_cells=cells)


class FlowWorld(World):
    """Arrays of random numbers for fields on so many cells. An array has its field's name."""

    def __init__(self, cells, *fields, seed=0):
        super().__init__(cells, seed=seed)
        for field in fields:
            dtype = getattr(field.dtype, "numpy_dtype", np.float64)
            array = field.create_ndarray(np, cells, dtype=dtype)
            array[...] = self.random.random(array.shape)
            shape, values = array.shape[: len(cells)], array.shape[len(cells) :]
            self._keep(field.name, array, shape=shape, value_shape=values, patch=True)
            buffer = self.buffers[field.name]
            buffer = replace(buffer, uneven_layers=stripped(buffer, None, field))
            del self.arrays[buffer]
            self.buffers[field.name], self.arrays[buffer] = buffer, array

    def passed(self, kernel):
        names = (name for name in self.buffers if name in _keywords(kernel))
        return {name: Passed(self.name(name), self.buffers[name], False, None) for name in names}

    def copies(self, kernel, **scalars):
        return periodic_copies(kernel.kernel, self.passed(kernel), scalars)

    def call(self, kernel, **scalars):
        op = lower_launch(kernel.kernel, None, self.passed(kernel), scalars)
        self.kernels[op.kernel] = kernel
        taken = {name: value for name, value in scalars.items() if name in _keywords(kernel)}
        return replace(op, scalars=tuple(taken.items()), site=self._site())

    def ops(self, kernel, **scalars):
        """The call as it is recorded: as exchanges, if that is what it is."""
        copies = self.copies(kernel, **scalars) or {}
        exchanges = [
            Exchange(self.name(name), each, self.buffers[name].itemsize)
            for name, each in copies.items()
        ]
        return exchanges or [self.call(kernel, **scalars)]


def _keywords(kernel):
    parameters = kernel.kernel.parameters
    return {each.name for each in (*parameters, *kernel.kernel.get_fields())}


def along(dim, axis, value, other=0):
    return tuple(value if each == axis else other for each in range(dim))


def generated(operator):
    """An operator that is never called needs no compiler."""
    with hooked():
        operator.generate_code()
    return operator


@cache
def tensor_kernels(dim, layout):
    """Fields with 0, 1 and 2 ghost layers, kernels on them for any size, and their wraps."""
    u, v = (ps.grids.TensorField(name, dim, layout=layout, ghost_layers=1) for name in "uv")
    w = ps.grids.TensorField("w", dim, (2,), layout=layout, ghost_layers=2)
    s = ps.grids.TensorField("s", dim, layout=layout)
    x, last, everywhere = ps.DEFAULTS.spatial_counters[0], dim - 1, slice(None)
    near = [u[offset]() * (n + 1) / (2 * dim + 1) ** 2 for n, offset in enumerate(star(dim))]
    place = ps.tcast(x, "float64") / ps.tcast(u.get_iteration_limits().bounds[0], "float64")
    kernels = [
        stores((v(), sum(near) + 0.25 * s())),
        stores((s(), (w[along(dim, 0, -2)](0) + w[(2,) * dim](1) + u[(1,) * dim]()) / 3)),
        stores((w(0), (s() + v[(-1,) * dim]()) / 2), (w(1), place * u())),
        stores(
            (u[along(dim, last, 1)](), 1 - u()),
            ispace=along(dim, last, slice(-1, None), everywhere),
        ),
        stores((u(), (s() + v()) / 2), ispace=along(dim, 0, slice(1, None, 2), everywhere)),
        stores((u(), (u[along(dim, 0, -1)]() + u[along(dim, last, 1)]()) / 2)),  # in order
    ]

    def wrap(field, axis, layers, components):
        n = field.get_iteration_limits().bounds[axis]
        # It takes along the ghost cells of the axes before it, and so fills the corners.
        beside = product(*((-layers, 0, layers) if a < axis else (0,) for a in range(dim)))
        pairs = [
            (
                field[(*at[:axis], to, *at[axis + 1 :])](*c),
                field[(*at[:axis], by, *at[axis + 1 :])](*c),
            )
            for at in beside
            for to, by in ((-layers, n - layers), (n, 0))
            for c in components
        ]
        return generated(storing(*pairs, ispace=along(dim, axis, slice(0, layers), everywhere)))

    wrapped = ((u, 1, [()]), (v, 1, [()]), (w, 2, [(0,), (1,)]))
    wraps = [wrap(field, axis, *more) for field, *more in wrapped for axis in range(dim)]
    return (u, v, w, s), kernels, wraps


def tensor_program(seed, dim=2, layout="fzyx"):
    """A world, and a loop of kernels, wraps and swaps in a random order."""
    random = np.random.default_rng(seed)
    fields, kernels, wraps = tensor_kernels(dim, layout)
    world = FlowWorld(tuple(random.integers(5, 90 // dim, dim).tolist()), *fields, seed=seed)
    chances = [1, 0.6, 0.6, 0.5, 0.3, 0.15]
    steps = [[world.call(k)] for k, p in zip(kernels, chances, strict=True) if random.random() < p]
    steps += [world.ops(wrap) for wrap in wraps if random.random() < 0.7]
    steps.append([world.swap("u", "v")])
    body = (op for at in random.permutation(len(steps)) for op in steps[at])
    return world, Loop(int(random.integers(9, 24)), tuple(body))


@cache
def lattice_kernels(stencil, layout):
    """A channel that is periodic along all axes but the second, where it has walls."""
    from lbmpy import LBMConfig, LBStencil, lattice

    stencil = LBStencil(stencil)
    dim = stencil.D
    cells = patch_of(*(8,) * dim).cells
    f = lattice.Lattice("f", stencil, cells, layout=layout)
    collide = ps.flow.Operator(lattice.Collide(f, LBMConfig(stencil=stencil, relaxation_rate=0.9)))
    walls = [
        ps.flow.Operator(
            lattice.GridAlignedHBB(f, along(dim, 1, side)),
            ispace=cells[along(dim, 1, at, slice(None))],
        )
        for side, at in ((-1, slice(0, 1)), (1, slice(-1, None)))
    ]
    wraps = lattice.PeriodicStream(f, tuple(axis != 1 for axis in range(dim)))._handlers
    return f, built(collide), [*map(generated, wraps), *map(built, walls)]


def lattice_program(seed, stencil="D2Q9", layout="fzyx"):
    f, collide, borders = lattice_kernels(stencil, layout)
    random, dim = np.random.default_rng(seed), f.stencil.D
    world = FlowWorld(tuple(random.integers(3, 60 // dim, dim).tolist()), f, seed=seed)
    for array in world.arrays.values():
        array[...] = 0.01 * (1 + array)
    body = []
    for parity in (0, 1):
        body.append(world.call(collide, t_f=parity))
        body += [op for kernel in borders for op in world.ops(kernel, t_f=1 - parity)]
    return world, Loop(int(random.integers(5, 12)), tuple(body))


def random_strategy(seed):
    """As GRAPHDH_STRATEGY takes it."""
    choose = np.random.default_rng([seed, 1]).choice
    sizes = {"threads": (1, 2, 3), "depth": (1, 3, 9, 31), "rows": (1, 2, 5), "tile": (0, 3, 8)}
    return ",".join(f"{name}={choose(each)}" for name, each in (sizes | {"padded": (0, 1)}).items())
