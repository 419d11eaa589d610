"""Modelled scaling of a serial trace's time loop, and the model's bytes against real runs.

python benchmarks/mpi/scaling.py model TRACE.json [DEPTH]
python benchmarks/mpi/scaling.py bytes [RANKS...]
"""

import contextlib
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests"))

from support import mpi, mpi_cases  # noqa: E402

import graphdh  # noqa: E402
from graphdh.mpi.decomposition import NotDistributable  # noqa: E402
from graphdh.mpi.scaling import Scaling  # noqa: E402

STEPS = 12
WHOLE_STEPS = 2
"""The last of a replayed loop, which exchange everything."""


def model(trace, depth=1):
    scaling = Scaling(graphdh.load(trace).program)
    domain = "×".join(map(str, scaling.domain))
    print(f"A MODEL, not a measurement, from a trace of {domain} cells. All figures are per step.")
    for kind in (scaling.strong, scaling.weak):
        print(
            f"\n{kind.__name__:>6}      grid  bytes, plain  bytes, fast  efficiency, plain and fast"
        )
        alone = kind(1).compute_seconds
        for ranks in (2**power for power in range(1, 13)):
            with contextlib.suppress(NotDistributable):
                row = kind(ranks, depth)
                ideal = alone / ranks if kind == scaling.strong else alone
                print(
                    f"{ranks:6} {'×'.join(map(str, row.grid)):>9} {row.whole_bytes:13,.0f} "
                    f"{row.trimmed_bytes:13,.0f} {ideal / row.whole_seconds:18.0%} "
                    f"{ideal / row.trimmed_seconds:10.0%}"
                )


def counted(counts):
    with graphdh.trace() as trace:
        mpi_cases.streaming(STEPS)
    scaling = Scaling(trace.graph().program)
    for ranks in counts:
        results = mpi.on_ranks(ranks, ["streaming", "streaming+auto"]).values()
        real = [sum(each["executed"]["sent_bytes"] for each in run) for run in results]
        row = scaling.strong(ranks)
        trimmed = WHOLE_STEPS * row.whole_bytes + (STEPS - WHOLE_STEPS) * row.trimmed_bytes
        modelled = [STEPS * row.whole_bytes, trimmed]
        print(ranks, row.grid, "model", *map(int, modelled), "sent", *real, flush=True)
        assert modelled == real


if __name__ == "__main__":
    if sys.argv[1] == "model":
        model(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        counted(list(map(int, sys.argv[2:])) or range(2, 9))
