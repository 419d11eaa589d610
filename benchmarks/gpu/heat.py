"""The periodic heat equation on the GPU: exchange, kernel and swap in a plain Python loop."""

import numpy as np
import pystencils as ps
from harness import options, simulate

args = options(size=64, steps=200)
dh = ps.create_data_handling((args.size,) * args.dim, True, default_target=ps.Target.GPU)
u, u_next = dh.add_arrays("u, u_next")
neighbours = sum(u.neighbor(axis, side) for axis in range(args.dim) for side in (-1, 1))
update = ps.Assignment(u_next.center, u.center + 0.1 * (neighbours - 2 * args.dim * u.center))
diffuse = ps.create_kernel(update, target=ps.Target.GPU).compile()
exchange = dh.synchronization_function(["u"])
dh.cpu_arrays["u"][...] = np.random.default_rng(0).random(dh.cpu_arrays["u"].shape)
dh.to_gpu("u")


def advance(steps):
    for _ in range(steps):
        exchange()
        dh.run_kernel(diffuse)
        dh.swap("u", "u_next")


def state():
    dh.to_cpu("u")
    return dh.gather_array("u")


simulate(args, advance, state)
