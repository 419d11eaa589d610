import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdh.mpi.decomposition import NotDistributable, decompose


@given(st.lists(st.integers(8, 20), min_size=2, max_size=3), st.integers(1, 8), st.integers(0, 1))
def test_each_cell_has_one_owner_and_blocks_are_even(domain, ranks, layers):
    first = decompose(domain, (), ranks, layers)
    blocks = [first.of_rank(rank) for rank in range(ranks)]
    owners = np.zeros([length + 2 * layers for length in domain], int)
    for block in blocks:
        owners[np.ix_(*block.owned(layers))] += 1
    assert (owners == 1).all()
    assert math.prod(first.grid) == ranks
    assert [block.rank for block in blocks] == list(range(ranks))
    assert np.ptp([block.shape for block in blocks], axis=0).max() <= 1


@pytest.mark.parametrize(
    ("domain", "ranks", "grid"),
    [
        ((64, 64, 64), 2, (1, 1, 2)),
        ((64, 64, 64), 4, (1, 2, 2)),
        ((512, 512, 512), 4096, (8, 16, 32)),
        ((1000, 10), 4, (4, 1)),
        ((7, 3), 7, (7, 1)),
    ],
)
def test_the_grid_has_little_border_and_long_rows(domain, ranks, grid):
    assert decompose(domain, (), ranks, 1).grid == grid


@pytest.mark.parametrize(("ranks", "layers"), [(17, 1), (5, 1), (8, 2)])
def test_too_many_ranks_are_refused(ranks, layers):
    with pytest.raises(NotDistributable, match=f"too many ranks.* 4×4 .* {ranks} blocks"):
        decompose((4, 4), (), ranks, layers)
