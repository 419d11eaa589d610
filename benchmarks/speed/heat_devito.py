"""heat.py in Devito, with its default optimisations. Copies into the halo make it periodic."""

import numpy as np
from devito import Eq, Grid, Operator, TimeFunction, configuration
from harness import options, simulate

args = options(size=64, steps=200)
configuration["log-level"] = "ERROR"
configuration["language"] = "openmp" if args.openmp else "C"

grid = Grid(shape=(args.size,) * args.dim, dtype=np.float64)
u = TimeFunction(name="u", grid=grid, space_order=1)
t, space = grid.stepping_dim, grid.dimensions


def along(axis, index):
    return u[(t, *(index if other is axis else other for other in space))]


wraps = [
    Eq(along(axis, ghost), along(axis, ghost % args.size))
    for axis in space
    for ghost in (-1, args.size)
]
neighbours = sum(along(axis, axis + side) for axis in space for side in (-1, 1))
operator = Operator([*wraps, Eq(u.forward, u + 0.1 * (neighbours - 2 * args.dim * u))])
u.data[0] = np.random.default_rng(0).random(grid.shape)
done = 0


def advance(steps):
    global done
    operator.apply(time_m=done, time_M=done + steps - 1)
    done += steps


simulate(args, advance, lambda: u.data[done % 2])
