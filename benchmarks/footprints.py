"""Compare graphdh's footprints with what the compiled kernels really touch.

    python benchmarks/footprints.py [PART_OF_A_NAME]

Each kernel of tests/support/kernels.py is analysed twice: made while tracing, and made before.
"""

import sys
from collections import Counter
from pathlib import Path

import pystencils as ps

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.devices import from_host, hooked
from support.kernels import CASES
from support.oracle import verdict


def main(wanted=""):
    tallies = {"made while tracing": Counter(), "made before": Counter()}
    for name, make in CASES.items():
        if wanted not in name:
            continue
        with hooked(simulate_gpu=True):
            call = make()
            run = call.kernel.compile()
        run = from_host(run) if call.kernel.target.is_gpu() else run
        verdicts = [verdict(each, run, draws=2) for each in (call, make())]
        print(f"{name:40} {verdicts[0]:10} {verdicts[1]}", flush=True)
        for tally, each in zip(tallies.values(), verdicts, strict=True):
            tally[each] += 1
    for when, tally in tallies.items():
        counts = ", ".join(f"{tally[kind]} {kind}" for kind in ("exact", "may-sets", "refused"))
        print(f"pystencils {ps.__version__}, {tally.total()} kernels {when}: {counts}")


if __name__ == "__main__":
    main(*sys.argv[1:])
