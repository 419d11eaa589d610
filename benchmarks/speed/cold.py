"""Whole runs with graphdh's cache empty, beside stock pystencils: time and peak memory.

    python benchmarks/speed/cold.py ["SCRIPT ARGUMENTS" ...]

pystencils' own cache is filled first. The limit is 10% and 0.3 s more than stock. Times are of
the middle one of three pairs of runs. Memory is the peak of a run in which every loop is native.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[2] / "examples" / "workloads"
RUNS = (
    "heat.py --steps 200",
    "heat.py --steps 20000",
    "heat.py --steps 300000",
    "heat.py --size 4096 --steps 200 --openmp",
    "cavity.py --steps 200",
    "cavity.py --size 1024 --steps 400",
    "shear_layer.py --steps 100",
)


def measure(command, cache):
    """Seconds, and the peak of resident memory."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *command],
        env=os.environ | {"GRAPHDH_CACHE_DIR": cache},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss


print(f"{'':44}{'stock s':>9}{'--fast s':>10}{'limit s':>9}{'memory':>8}")
for run in sys.argv[1:] or RUNS:
    script, *arguments = run.split()
    command = [str(WORKLOADS / script), *arguments]
    fast = ["-m", "graphdh", "run", "--fast"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        for _ in range(2):  # The compiler's own memory would count too.
            _, peak = measure([*fast, "--compile", "always", *command], cache)
        pairs = []
        for number in range(3):
            stock, stock_peak = measure(command, cache)
            pairs.append((stock, measure([*fast, *command], f"{cache}/{number}")[0]))
            time.sleep(1.5)  # for the compiler to finish
    stock, cold = sorted(pairs, key=lambda pair: pair[1] / pair[0])[1]
    print(f"{run:44}{stock:9.2f}{cold:10.2f}{1.1 * stock + 0.3:9.2f}{peak / stock_peak:7.2f}×")
