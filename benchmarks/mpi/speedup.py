"""What two ranks of one thread each gain, and the bytes that a replay saves for D3Q19.

python benchmarks/mpi/speedup.py stock     against the faster of stock's serial and OpenMP runs
python benchmarks/mpi/speedup.py time      against one rank, on a compute-bound kernel
python benchmarks/mpi/speedup.py bytes

Run it twice: the first run compiles.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support.mpi import BIN, mpiexec  # noqa: E402

WORKLOADS = ROOT / "examples" / "workloads"
FAST = ["--fast", "--compile", "always", "--strict"]
AGAINST_STOCK = [
    "cavity.py --size 1024 --steps 400 --warmup 200",
    "shear_layer.py --size 64 --steps 400 --warmup 200",
    "heat.py --size 4096 --steps 200 --warmup 100",
]
ROUNDS = 5


def run(ranks, *arguments):
    done = mpiexec(ranks, BIN / "graphdh", "run", "--mpi", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def on_stock(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
    return json.loads(done.stdout)


def against_stock():
    for workload in AGAINST_STOCK:
        name, *arguments = workload.split()
        script, ratios = [WORKLOADS / name, *arguments], []
        for _ in range(ROUNDS):
            stock = [on_stock(*script, *threads) for threads in ([], ["--openmp"])]
            ours = run(2, "--fast", *script)
            assert abs(ours["mean"] - stock[0]["mean"]) < 1e-12
            ratios.append(
                min(each["seconds_per_step"] for each in stock) / ours["seconds_per_step"]
            )
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{workload:52}{statistics.median(ratios):.2f}x  ({spread})", flush=True)


def time():
    for flags in ([], FAST):
        script = Path(__file__).with_name("reaction.py")
        one, two = (run(ranks, *flags, script)["seconds_per_step"] for ranks in (1, 2))
        mode = "--fast" if flags else "plain"
        print(f"{mode:6}  1 rank {one * 1e3:.2f} ms, 2 ranks {two * 1e3:.2f} ms: {one / two:.2f}x")


def sent_bytes():
    script = [WORKLOADS / "shear_layer.py", "--size", 32, "--steps", 100]
    sent = []
    with tempfile.NamedTemporaryFile() as report:
        for flags in ([], FAST):
            run(2, *flags, "--report", report.name, *script)
            ranks = json.loads(Path(report.name).read_text())["ranks"]
            sent.append(sum(each["executed"]["sent_bytes"] for each in ranks))
    print(f"plain {sent[0]:,} bytes, --fast {sent[1]:,} bytes: {sent[0] / sent[1]:.2f}x fewer")


if __name__ == "__main__":
    {"stock": against_stock, "time": time, "bytes": sent_bytes}[sys.argv[1]]()
