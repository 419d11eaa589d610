"""heat.py in numba, with the whole time loop compiled. --openmp shares the rows among threads."""

import numba
import numpy as np
from harness import options, simulate

args = options(size=64, steps=200)
sweep = numba.njit(parallel=args.openmp, fastmath=True)


@sweep
def step_2d(u, v):
    n = u.shape[0] - 2
    for i in numba.prange(1, n + 1):
        below, here, above = u[i - 1], u[i], u[i + 1]
        for j in range(n):  # From 0, so that numba can tell that no index is negative.
            around = below[j + 1] + above[j + 1] + here[j] + here[j + 2]
            v[i, j + 1] = 0.6 * here[j + 1] + 0.1 * around
        v[i, 0], v[i, n + 1] = v[i, n], v[i, 1]


@sweep
def step_3d(u, v):
    n = u.shape[0] - 2
    for i in numba.prange(1, n + 1):
        for j in range(1, n + 1):
            a, b, c, d = u[i - 1, j], u[i + 1, j], u[i, j - 1], u[i, j + 1]
            here, out = u[i, j], v[i, j]
            for k in range(n):
                around = a[k + 1] + b[k + 1] + c[k + 1] + d[k + 1] + here[k] + here[k + 2]
                out[k + 1] = 0.4 * here[k + 1] + 0.1 * around
            out[0], out[n + 1] = out[n], out[1]
        for k in range(n + 2):
            v[i, 0, k], v[i, n + 1, k] = v[i, n, k], v[i, 1, k]


step = step_2d if args.dim == 2 else step_3d


@numba.njit
def run(u, v, steps):
    for _ in range(steps):
        step(u, v)
        flat, plane = v.reshape(v.size), v.size // v.shape[0]
        for i in range(plane):
            flat[i], flat[v.size - plane + i] = flat[v.size - 2 * plane + i], flat[plane + i]
        u, v = v, u
    return u, v


start = np.pad(np.random.default_rng(0).random((args.size,) * args.dim), 1, mode="wrap")
arrays = [start, start.copy()]


def advance(steps):
    arrays[:] = run(*arrays, steps)


simulate(args, advance, lambda: arrays[0][(slice(1, -1),) * args.dim])
