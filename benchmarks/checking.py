"""What `graphdh run --check` costs, as a ratio to the same script on stock pystencils.

    python benchmarks/checking.py [workload ...]

Each workload runs at its default size, both ways in turn, and the best of three counts. The time is
the CPU time of the whole process, the analysis included.
naive_gpu.py is left out, since stock pystencils cannot run it without a GPU.
"""

import os
import subprocess
import sys
from pathlib import Path

WORKLOADS = Path(__file__).parents[1] / "examples" / "workloads"
NAMES = [
    "heat",
    "cahn_hilliard",
    "surplus_exchanges",
    "cavity",
    "channel",
    "free_slip",
    "shear_layer",
]
REPEATS = 3


def seconds(*command):
    before = os.times()
    subprocess.run([sys.executable, *command], capture_output=True, check=True)
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main(names):
    print(f"{'':20}{'stock':>9}{'checked':>9}")
    for name in names:
        script = str(WORKLOADS / f"{name}.py")
        runs = [
            (seconds(script), seconds("-m", "graphdh", "run", "--check", script))
            for _ in range(REPEATS)
        ]
        stock, checked = map(min, zip(*runs, strict=True))
        print(f"{name:20}{stock:7.2f} s{checked / stock:8.2f}x", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
