"""Runs random scripts that keep arrays, and compares every read with stock pystencils.

python benchmarks/held_arrays.py [FIRST_SEED] [COUNT]
"""

import sys
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.held_scripts import compare, script

MODES = (
    {"fast": True, "compile": "always"},
    {"fast": True},
    {"fast": True, "compile": "always"},
    {"fast": True, "check": True},
)


def main(first=0, count=1000):
    totals, wrong = Counter(), []
    for seed in range(first, first + count):
        try:
            totals.update(compare(script(seed), **MODES[seed % len(MODES)]))
        except Exception:
            wrong.append(seed)
            print(f"seed {seed}:", traceback.format_exc(limit=-3), sep="\n")
    calls, native = totals["kernel_calls"], totals["native_kernel_calls"]
    print(f"{count} scripts, {calls} kernel calls, {native} of them native; wrong: {wrong}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
