"""Whole runs with graphdh's cache empty, beside stock pystencils: time and peak memory.

    python benchmarks/speed/cold.py ["SCRIPT ARGUMENTS" ...]

pystencils' own cache is filled first. The limit is 10% and 0.3 s more than stock.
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
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        measure([*command, "--steps", "3"], cache)
        stock, stock_peak = measure(command, cache)
        fast, peak = measure(["-m", "graphdh", "run", "--fast", *command], cache)
    print(f"{run:44}{stock:9.2f}{fast:10.2f}{1.1 * stock + 0.3:9.2f}{peak / stock_peak:7.2f}×")
