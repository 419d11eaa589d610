"""Diffusion with a stiff reaction, which takes 24 substeps in each cell: bound by arithmetic."""

import json
import statistics
import time

import numpy as np
import pystencils as ps
import sympy as sp
from pystencils.timeloop import TimeLoop

SIZE, STEPS, SUBSTEPS = 512, 100, 24

dh = ps.create_data_handling((SIZE, SIZE), periodicity=True)
u, u_next = dh.add_array("u"), dh.add_array("u_next")
dh.cpu_arrays["u"][...] = np.random.default_rng(0).random(u.shape)
dh.fill("u_next", 0.0, ghost_layers=True)

stages = sp.symbols(f"c:{SUBSTEPS}")
values = [u.center + 0.1 * (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1] - 4 * u.center)]
values += [c + 0.001 * c * (1 - c) * (c - 0.5) for c in stages]
update = list(map(ps.Assignment, (*stages, u_next.center), values))
react = ps.create_kernel(update).compile()
exchange = dh.synchronization_function(["u"])

loop = TimeLoop(steps=1)
loop.add_call(exchange, {})
loop.add_call(dh.run_kernel, {"kernel_function": react})
loop.add_call(dh.swap, {"name1": "u", "name2": "u_next"})

seconds = []
for _ in range(8):
    start = time.perf_counter()
    loop.run(STEPS)
    dh.max("u")  # waits for all ranks
    seconds.append((time.perf_counter() - start) / STEPS)
if dh.is_root:
    print(json.dumps({"seconds_per_step": statistics.median(seconds[1:])}))
