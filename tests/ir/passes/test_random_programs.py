"""Optimised random programs, run through stock kernels, against the programs as they were."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.programs import random_program, run

from graphdh.ir.passes.pipeline import PASSES, optimize
from graphdh.ir.totals import counts

SEEDS = st.integers(0, 2**32)


@settings(max_examples=40)
@given(seed=SEEDS, order=st.permutations(PASSES))
def test_the_host_sees_the_same_values_and_every_cell_ends_the_same(device, seed, order):
    program = random_program(seed).program
    expected = run(program, device)
    for passes in (PASSES, order):
        better = optimize(program, passes).program
        actual = run(better, device)
        np.testing.assert_array_equal(actual.seen, expected.seen)
        np.testing.assert_equal(actual.arrays, expected.arrays)
        assert counts(better.body) <= counts(program.body)


@settings(max_examples=40)
@given(seed=SEEDS)
def test_without_outputs_the_host_still_sees_the_same_values(device, seed):
    program = random_program(seed).program
    better = optimize(program, outputs=[]).program
    np.testing.assert_array_equal(run(better, device).seen, run(program, device).seen)
