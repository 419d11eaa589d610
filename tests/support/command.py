"""Running the `graphdh` command as a user does."""

import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORKLOADS = ROOT / "examples" / "workloads"
FAULTS = ROOT / "examples" / "faults"
GRAPHDH = (sys.executable, "-m", "graphdh")

HEAT = """
import numpy as np, pystencils as ps
dh = ps.create_data_handling((6, 4), periodicity=True)
u, v = dh.add_array("u"), dh.add_array("v")
dh.fill("u", 1.0, ghost_layers=True)
dh.fill("v", 0.0, ghost_layers=True)
smooth = ps.create_kernel(ps.Assignment(v.center, (u[1, 0] + u[-1, 0]) / 2)).compile()
exchange = dh.synchronization_function(["u"])
def step():
    exchange()
    dh.run_kernel(smooth)
    dh.swap("u", "v")
"""


def graphdh(*arguments, **options):
    command = [*GRAPHDH, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def script(folder, text, name="script.py"):
    """A script that sets up `HEAT` and goes on with `text`."""
    path = folder / name
    path.write_text(HEAT + textwrap.dedent(text), encoding="utf-8")
    return path
