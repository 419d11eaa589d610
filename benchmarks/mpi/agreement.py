"""Whether runs on MPI ranks give the serial result.

python benchmarks/mpi/agreement.py workloads|cases [RANKS...]
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support import mpi  # noqa: E402

# Sizes that 2, 3 and 4 ranks split unevenly, and odd step counts.
WORKLOADS = [
    "heat.py --size 23 --steps 51",
    "heat.py --dim 3 --size 11 --steps 21",
    "cavity.py --size 23 --steps 51",
    "shear_layer.py --size 11 --steps 21",
    "channel.py --size 17 --steps 51",
]
FLAGS = [[], ["--fast", "--compile", "always", "--strict"]]
ONCE = """exchanges slices restarted coordinates reductions generic_fields symbolic_slice red_black
own_flags walls_and_no_exchange one_cell masks seeded_noise_in_blocks"""
LOOPS = """time_loop two_arrays wall_kernels two_layers exchange_then_boundaries gpu_loop
boundaries_then_exchange walls_before_the_exchange free_slip lbm_pull lbm_push lbm_aa
lbm_esotwist scenario kept_block"""
RANDOM = ["random_programs", "tiled_loops", "tiled_loops_on_threads"]
"""These make mistakes too, and so get findings."""


def workloads(counts):
    """Each run is also checked, so a false alarm fails it."""
    for workload in WORKLOADS:
        name, *arguments = workload.split()
        script = [ROOT / "examples" / "workloads" / name, *arguments, "--out"]
        subprocess.run([sys.executable, *script, "serial.npy"], check=True, capture_output=True)
        for ranks in counts:
            for flags in FLAGS:
                command = [mpi.BIN / "graphdh", "run", "--mpi", "--check", *flags]
                done = mpi.mpiexec(ranks, *command, *script, "ranks.npy")
                assert done.returncode == 0, done.stderr
                error = np.abs(np.load("ranks.npy") - np.load("serial.npy")).max()
                print(
                    f"{workload:38} {ranks} ranks {''.join(flags[:1]):6} {error:8.1e}", flush=True
                )
                yield error <= 1e-10


def cases(counts):
    loops = [*LOOPS.split(), *RANDOM]
    expected = {name: mpi.serial(name) for name in (*ONCE.split(), *loops)}
    names = [*expected, *(f"{name}+fast" for name in loops)]
    for ranks in counts:
        for name, results in mpi.on_ranks(ranks, names, seconds=3600).items():
            mpi.assert_same(results[0]["value"], expected[name.removesuffix("+fast")])
            judged = () if name.removesuffix("+fast") in RANDOM else results
            remarks = [remark for each in judged for remark in each["errors"] + each["fallbacks"]]
            print(f"{name:32} {ranks} ranks: as serial", *remarks, flush=True)
            yield not remarks


if __name__ == "__main__":
    study = {"workloads": workloads, "cases": cases}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        agreed = list(study(list(map(int, sys.argv[2:])) or [2, 3, 4]))
    sys.exit(not all(agreed))
