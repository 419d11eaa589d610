"""The set algebra of exchanges, against copies on arrays in which every cell is different."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdh.ir.analysis.halo import are_idle, carried, halo_of, mirrored_after, trimmed
from graphdh.ir.buffer import Buffer, Copy, Side
from graphdh.ir.region import EMPTY, Region

GRID = Buffer(0, "u", Side.HOST, shape=(7, 6), ghost_layers=2, periodic=(True, True))
SHAPE = (1, *GRID.shape)
INWARD = tuple(Copy(copy.destination, copy.source) for copy in GRID.mirrors)
COPIES = st.lists(st.sampled_from(GRID.mirrors + INWARD), max_size=6).map(tuple)
MASKS = st.integers(0, 2**32).map(lambda seed: np.random.default_rng(seed).random(SHAPE) < 0.3)


def copied(copies):
    values = np.arange(GRID.cells.size).reshape(SHAPE)
    for copy in copies:
        values[copy.destination.mask(SHAPE)] = values[copy.source.mask(SHAPE)]
    return values


@settings(max_examples=50)
@given(COPIES, MASKS)
def test_a_state_goes_where_the_values_go(copies, mask):
    assert carried(copies, Region.of_mask(mask)) is Region.of_mask(mask.ravel()[copied(copies)])


@settings(max_examples=50)
@given(COPIES, MASKS)
def test_trimmed_copies_give_the_live_cells_the_same_values_from_the_live_ones(copies, live):
    kept, before = trimmed(copies, Region.of_mask(live))
    assert np.array_equal(copied(kept)[live], copied(copies)[live])
    assert set(np.flatnonzero(before.mask(SHAPE))) == set(copied(copies)[live])


@settings(max_examples=100)
@given(COPIES, COPIES)
def test_copies_that_are_called_idle_change_nothing(first, then):
    halo = halo_of(GRID.mirrors)
    for copies in (then, first[-1:]):
        if are_idle(halo, copies, mirrored_after(halo, first, EMPTY)):
            assert np.array_equal(copied(first + copies), copied(first))


def test_after_a_whole_exchange_copies_either_way_are_idle():
    halo = halo_of(GRID.mirrors)
    assert not are_idle(halo, GRID.mirrors, EMPTY)
    assert are_idle(halo, GRID.mirrors + INWARD, mirrored_after(halo, GRID.mirrors, EMPTY))
