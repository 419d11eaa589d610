"""Compares --fast with stock pystencils, cell by cell, on random scripts for a GPU.

python benchmarks/gpu/differential.py [--simulate-gpu] [--programs N] [--seed N]
"""

import argparse
import random
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import graphdh
from graphdh.adapters.gpu.simulation import SIMULATED_DEVICE

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from support import gpu_programs

GRIDS = [
    ((9, 6), "fzyx", "float64"),
    ((131, 3), "zyxf", "float32"),
    ((1, 7), "numpy", "float64"),
    ((5, 4, 3), "fzyx", "float64"),
]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--simulate-gpu", action="store_true")
parser.add_argument("--programs", type=int, default=20, help="each takes some seconds")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

native = total = 0
for seed in range(args.seed, args.seed + args.programs):
    draw = random.Random(-seed)
    shape, layout, dtype = draw.choice(GRIDS)
    given = args.simulate_gpu, shape, layout, dtype, draw.random() < 0.4
    with graphdh.trace(fast=True, compile="always", simulate_gpu=args.simulate_gpu) as trace:
        import cupy

        ours = gpu_programs.run(seed, cupy, *given)
    with SIMULATED_DEVICE.held() if args.simulate_gpu else nullcontext():
        stock = gpu_programs.run(seed, cupy, *given)
    tolerance = 1e-10 if dtype == "float64" else 1e-4
    for mine, expected in zip(ours, stock, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=0, atol=tolerance, err_msg=f"seed {seed}")
    executed = dict(trace.graph().program.executed)
    native, total = native + executed["native_kernel_calls"], total + executed["kernel_calls"]
print(f"{args.programs} programs agree; {native} of {total} kernel calls were native")
