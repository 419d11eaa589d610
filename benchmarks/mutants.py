"""How many missing transfers and exchanges the checks find, and how many false alarms they raise.

    python benchmarks/mutants.py [programs] [first seed]

Each random program is confirmed correct against its reference, checked, and optimised. Then each of
its transfers and exchanges is removed in turn. A mutant is harmful if the host sees other values.
Every other program is ambiguous: see `random_program`.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from graphdh.ir.checks.run import NOTES, check
from graphdh.ir.passes.pipeline import optimize

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.programs import mutants, random_program, run, shows_the_same


def study(seed, ambiguous):
    sample = random_program(seed, ambiguous=ambiguous)
    expected = run(sample.program)
    if not shows_the_same(expected, run(sample.reference)):
        raise AssertionError(f"program {seed} is not correct")
    better = run(optimize(sample.program).program)
    ends = (np.array_equal(better.arrays[b], a, equal_nan=True) for b, a in expected.arrays.items())

    tally = Counter(programs=1)
    tally["false alarms"] = bool(check(sample.program, NOTES))
    tally["changed by the passes"] = not (np.array_equal(better.seen, expected.seen) and all(ends))
    for mutant, removed in mutants(sample.program):
        if not shows_the_same(run(mutant), expected):
            kind = type(removed).__name__.lower()
            tally[f"harmful {kind} mutants"] += 1
            tally[f"harmful {kind} mutants found"] += bool(check(mutant, NOTES))
    return tally


def main(programs=2000, first=0):
    tallies = {False: Counter(), True: Counter()}
    for seed in range(first, first + programs):
        ambiguous = bool(seed % 2)
        tallies[ambiguous].update(study(seed, ambiguous))
    print(f"{'':32}{'plain':>10}{'ambiguous':>10}")
    for row in sorted(tallies[False].keys() | tallies[True].keys()):
        print(f"{row:32}{tallies[False][row]:10}{tallies[True][row]:10}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
