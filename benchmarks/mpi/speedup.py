"""Two ranks against one, on a compute-bound kernel; and the bytes that a replay saves for D3Q19.

python benchmarks/mpi/speedup.py time|bytes

Run it twice: the first run compiles.
"""

import json
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support.mpi import BIN, mpiexec  # noqa: E402

FAST = ["--fast", "--compile", "always", "--strict"]


def run(ranks, *arguments):
    done = mpiexec(ranks, BIN / "graphdh", "run", "--mpi", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def time():
    for flags in ([], FAST):
        script = Path(__file__).with_name("reaction.py")
        one, two = (run(ranks, *flags, script)["seconds_per_step"] for ranks in (1, 2))
        mode = "--fast" if flags else "plain"
        print(f"{mode:6}  1 rank {one * 1e3:.2f} ms, 2 ranks {two * 1e3:.2f} ms: {one / two:.2f}x")


def sent_bytes():
    script = [ROOT / "examples" / "workloads" / "shear_layer.py", "--size", 32, "--steps", 100]
    sent = []
    with tempfile.NamedTemporaryFile() as report:
        for flags in ([], FAST):
            run(2, *flags, "--report", report.name, *script)
            ranks = json.loads(Path(report.name).read_text())["ranks"]
            sent.append(sum(each["executed"]["sent_bytes"] for each in ranks))
    print(f"plain {sent[0]:,} bytes, --fast {sent[1]:,} bytes: {sent[0] / sent[1]:.2f}x fewer")


if __name__ == "__main__":
    {"time": time, "bytes": sent_bytes}[sys.argv[1]]()
