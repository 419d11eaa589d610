"""Poisson's equation on the periodic unit square, solved by multigrid V-cycles.

Each level is a data handling of its own. The kernels take fields of any size, so all levels share
them. Restriction is a kernel that spans two levels, and prolongation is NumPy.
"""

import argparse

import numpy as np
import pystencils as ps
import sympy as sp

SIZES = (64, 32, 16, 8, 4)


class Level:
    def __init__(self, size, target):
        self.dh = ps.create_data_handling((size, size), periodicity=True, default_target=target)
        for field in self.dh.add_arrays("u, u_next, f, r"):
            self.dh.fill(field.name, 0.0, ghost_layers=True)
        self.h2 = 1 / size**2
        self.exchange = self.dh.synchronization_function(["u"])
        self.on_gpu = target.is_gpu()
        self.arrays = self.dh.gpu_arrays if self.on_gpu else self.dh.cpu_arrays

    def download(self, name):
        if self.on_gpu:
            self.dh.to_cpu(name)
        return self.dh.cpu_arrays[name][1:-1, 1:-1]

    def upload(self, name):
        if self.on_gpu:
            self.dh.to_gpu(name)


class Multigrid:
    def __init__(self, target):
        self.levels = [Level(size, target) for size in SIZES]

        def kernel(field, value):
            update = ps.Assignment(field.center, value)
            return ps.create_kernel(update, ghost_layers=1, target=target).compile()

        u, u_next, f, r = ps.fields("u, u_next, f, r: double[2D]")
        h2 = sp.Symbol("h2")
        defect = f.center + (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u.center) / h2
        self.jacobi = kernel(u_next, u.center + 0.2 * h2 * defect)
        self.residual = kernel(r, defect)

        fine = ps.Field.create_generic("fine", 2, field_type=ps.FieldType.CUSTOM)
        x, y = ps.DEFAULTS.spatial_counters[:2]
        children = [
            fine.absolute_access((2 * x - i, 2 * y - j), ()) for i in (0, 1) for j in (0, 1)
        ]
        self.restrict = kernel(f, sum(children) / 4)

    def smooth(self, level, sweeps):
        for _ in range(sweeps):
            level.exchange()
            level.dh.run_kernel(self.jacobi, h2=level.h2)
            level.dh.swap("u", "u_next")

    def update_residual(self, level):
        level.exchange()
        level.dh.run_kernel(self.residual, h2=level.h2)

    def cycle(self, depth=0):
        level = self.levels[depth]
        if level is self.levels[-1]:
            self.smooth(level, 20)
            return
        coarse = self.levels[depth + 1]
        self.smooth(level, 4)
        self.update_residual(level)
        self.restrict(f=coarse.arrays["f"], fine=level.arrays["r"])
        coarse.dh.fill("u", 0.0, ghost_layers=True)
        self.cycle(depth + 1)
        level.download("u")[...] += np.kron(coarse.download("u"), np.ones((2, 2)))
        level.upload("u")
        self.smooth(level, 4)


def simulate(target=ps.Target.CPU, cycles=8):
    solver = Multigrid(target)
    finest = solver.levels[0]
    charges = np.random.default_rng(0).normal(size=finest.dh.shape)
    finest.dh.cpu_arrays["f"][1:-1, 1:-1] = charges - charges.mean()
    finest.upload("f")

    residuals = []
    for _ in range(cycles):
        solver.cycle()
        solver.update_residual(finest)
        residuals.append(np.abs(finest.download("r")).max())
    return np.array(residuals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    result = simulate(ps.Target.CUDA if parser.parse_args().gpu else ps.Target.CPU)
    print("residuals:", *(f"{value:.3e}" for value in result))
