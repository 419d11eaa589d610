"""The checks on random correct programs, and on those with one transfer or exchange removed."""

from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from support.programs import mutants, random_program, run, shows_the_same

from graphdh.ir.checks.run import NOTES, WARNINGS, check
from graphdh.ir.loops import unrolled
from graphdh.ir.ops import Swap, Transfer
from graphdh.ir.program import walk

SEEDS = st.integers(0, 2**32)
MILD = (*NOTES, *WARNINGS)
"""Random programs compute much that they never use."""


@settings(max_examples=60)
@given(seed=SEEDS)
def test_a_correct_program_gets_no_error(device, seed):
    sample = random_program(seed)
    assert shows_the_same(run(sample.program, device), run(sample.reference, device))
    assert not check(sample.program, MILD)


def test_removing_a_transfer_or_an_exchange_that_changes_the_result_is_reported(device):
    found = Counter()
    for seed in range(20):
        program = random_program(seed, ambiguous=False).program
        expected = run(program, device)
        swaps = any(isinstance(op, Swap) for op, _ in walk(program.body))
        for mutant, removed in mutants(program):
            if not shows_the_same(run(mutant, device), expected):
                # Around a swap on one side, old values may be what the script wants.
                found[swaps and isinstance(removed, Transfer), bool(check(mutant, MILD))] += 1
    assert found[False, False] == 0 < found[False, True]
    assert found[True, True] >= 9 * found[True, False]


@settings(max_examples=25)
@given(seed=SEEDS, data=st.data())
def test_rolled_loops_give_the_errors_counts_and_steps_of_unrolled_ones(seed, data):
    program = random_program(seed).program
    program = data.draw(st.sampled_from([program, *(mutant for mutant, _ in mutants(program))]))
    flat = replace(program, body=tuple(unrolled(program.body)))
    assert check(program, NOTES) == check(flat, NOTES)
