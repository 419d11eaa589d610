"""heat.py with its step captured, so that no Python runs in the loop."""

import numpy as np
import pystencils as ps
from harness import options, simulate

import graphdh

args = options(size=64, steps=200)
dh = graphdh.create_data_handling((args.size,) * args.dim, periodicity=True, fast=True)
u = dh.add_array("u")
u_next = dh.add_array_like("u_next", "u")

neighbours = sum(u.neighbor(axis, side) for axis in range(args.dim) for side in (-1, 1))
update = ps.Assignment(u_next.center, u.center + 0.1 * (neighbours - 2 * args.dim * u.center))
diffuse = ps.create_kernel(update).compile()
exchange = dh.synchronization_function(["u"])

dh.fill("u_next", 0.0, ghost_layers=True)
dh.cpu_arrays["u"][(slice(1, -1),) * args.dim] = np.random.default_rng(0).random(dh.shape)

with dh.capture() as step:
    exchange()
    dh.run_kernel(diffuse)
    dh.swap("u", "u_next")

simulate(args, step.run, lambda: dh.gather_array("u"))
