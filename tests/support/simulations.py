"""Small simulations that run on any data handling, so that stock can be the reference."""

from functools import cache

import numpy as np
import pystencils as ps
import sympy as sp
from pystencils.timeloop import TimeLoop
from support.devices import hooked

import graphdh

SHAPE = (7, 5)


@cache
def diffusion(source="u", target="v", side=ps.Target.CPU):
    """target = source + rate * laplacian(source), for arrays of any size."""
    u, v = ps.fields(f"{source}, {target}: double[2D]", layout="fzyx")
    laplacian = u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u.center
    update = ps.Assignment(v.center, u.center + sp.Symbol("rate") * laplacian)
    with hooked(simulate_gpu=side.is_gpu()):
        return ps.create_kernel(update, target=side).compile()


@cache
def summation():
    u = ps.fields("u: double[2D]", layout="fzyx")
    update = ps.AddReductionAssignment(ps.TypedSymbol("total", "double"), u.center)
    with hooked():
        return ps.create_kernel(update, ghost_layers=1).compile()


class Heat:
    """Three periodic arrays of noise, and a step that diffuses `u` by way of `v`."""

    def __init__(self, create=ps.create_data_handling, shape=SHAPE, **options):
        self.dh = dh = create(shape, periodicity=True, **options)
        random = np.random.default_rng(0)
        for name in "uvw":
            field = dh.add_array(name)
            dh.cpu_arrays[name][...] = random.random(field.shape)
        dh.all_to_gpu()
        self.diffuse = diffusion(side=dh.default_target)
        self.exchange = dh.synchronization_function(["u"])

    def step(self, rate=0.1):
        self.exchange()
        self.dh.run_kernel(self.diffuse, rate=rate)
        self.dh.swap("u", "v")

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self

    def timeloop(self, loop):
        """Two steps on bound arguments, as lbmpy builds them."""
        loop.add_single_step_function(self.step)
        for name in "uv":
            loop.add_call(self.dh.synchronization_function([name]), {})
            loop.add_call(self.diffuse, self.dh.get_kernel_kwargs(self.diffuse, rate=0.1))
            self.dh.swap("u", "v")
        return loop

    def state(self):
        """Every cell of every array."""
        return np.stack([self.dh.cpu_arrays[name] for name in "uvw"])


def assert_same(mine, stock):
    np.testing.assert_allclose(mine.state(), stock.state(), rtol=1e-13, atol=0)


def executed(recorded):
    return dict(recorded.graph().program.executed)


def fallbacks(recorded):
    return [fallback.reason for fallback in recorded.graph().program.fallbacks]


@cache
def counting_kernel(target=ps.Target.CPU):
    u, v = ps.fields("u, v: double[2D]", layout="fzyx")
    mean = (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4
    update = ps.Assignment(v.center, mean + sp.Symbol("gain"))
    with hooked():
        return ps.create_kernel(update, target=target).compile()


class Counting:
    """A periodic grid on which every cell of `u` holds the number of steps made."""

    def __init__(self, create=graphdh.create_data_handling, shape=(40, 40), **options):
        self.dh = dh = create(shape, periodicity=True, **options)
        for name in "uv":
            dh.add_array(name)
            dh.fill(name, 0.0, ghost_layers=True)
        self.kernel, self.exchange = counting_kernel(), dh.synchronization_function(["u"])

    def step(self):
        self.exchange()
        self.dh.run_kernel(self.kernel, gain=1.0)
        self.dh.swap("u", "v")

    def bound_loop(self):
        """Two steps on arrays that the loop holds."""
        loop, dh = TimeLoop(steps=2), self.dh
        for name in "uv":
            loop.add_call(dh.synchronization_function([name]), {})
            loop.add_call(self.kernel, dh.get_kernel_kwargs(self.kernel, gain=1.0))
            dh.swap("u", "v")
        return loop

    def named_loop(self):
        """One step on arrays that it finds by name."""
        loop = TimeLoop(steps=1)
        loop.add_call(self.exchange, {})
        self.arguments = {"kernel_function": self.kernel, "gain": 1.0}
        loop.add_call(self.dh.run_kernel, self.arguments)
        loop.add_call(self.dh.swap, {"name1": "u", "name2": "v"})
        return loop


class GpuCounting(Counting):
    """Make it inside a trace."""

    def __init__(self, **options):
        super().__init__(ps.create_data_handling, (10, 8), default_target=ps.Target.GPU, **options)
        self.kernel = counting_kernel.__wrapped__(ps.Target.GPU)

    def run(self, steps, gain=1.0):
        for _ in range(steps):
            self.exchange()
            self.dh.run_kernel(self.kernel, gain=gain)
            self.dh.swap("u", "v")

    def count(self):
        self.dh.to_cpu("u")
        assert self.dh.min("u") == self.dh.max("u")
        return self.dh.min("u")
