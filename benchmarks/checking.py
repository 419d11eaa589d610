"""What `graphdh run --check` costs, as a ratio to the same script on stock pystencils.

    python benchmarks/checking.py [workload ...]

Each workload runs at its default size, both ways in turn, and the best of three counts. "Script" is
the whole process, the analysis included; "loop" is the time per step that the script itself prints.
naive_gpu.py is left out, since stock pystencils cannot run it without a GPU.
"""

import json
import subprocess
import sys
import time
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


def timed(*command):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    return time.perf_counter() - start, json.loads(done.stdout)["seconds_per_step"]


def main(names):
    print(f"{'':20}{'stock':>9}{'script':>9}{'loop':>9}")
    for name in names:
        script = str(WORKLOADS / f"{name}.py")
        runs = [
            (*timed(script), *timed("-m", "graphdh", "run", "--check", script))
            for _ in range(REPEATS)
        ]
        stock, stock_step, checked, checked_step = map(min, zip(*runs, strict=True))
        print(f"{name:20}{stock:7.2f} s{checked / stock:8.2f}x{checked_step / stock_step:8.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
