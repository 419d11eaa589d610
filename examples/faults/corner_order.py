"""Walls are applied before the periodic exchange, so their corner cells copy old ghost cells."""

import sys

import numpy as np
import pystencils as ps

FIXED = "--fixed" in sys.argv
dh = ps.create_data_handling((16, 12), periodicity=(True, False))
u, v = dh.add_arrays("u, v")
dh.cpu_arrays["u"][...] = np.random.default_rng(0).random(u.shape)
dh.fill("v", 0.0, ghost_layers=True)
box = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)]
blur = ps.create_kernel(ps.Assignment(v.center, sum(u[d] for d in box) / 8)).compile()
walls = [
    ps.create_kernel(
        ps.Assignment(u.center, u[0, d]),
        iteration_slice=ps.make_slice[:, y],
        skip_independence_check=True,
    ).compile()
    for y, d in [(0, 1), (13, -1)]
]
exchange = dh.synchronization_function(["u"])
for _ in range(10):
    if FIXED:
        exchange()
    for wall in walls:
        dh.run_kernel(wall)
    if not FIXED:
        exchange()
    dh.run_kernel(blur)  # finding: stale-ghost u
    dh.swap("u", "v")
print(f"{np.square(dh.gather_array('u')).sum():.12e}")
