import numpy as np
import pytest
from support.simulations import diffusion

import graphdh


def through_blocks(dh, ghost_layers=False):
    for block in dh.iterate(ghost_layers=ghost_layers):
        block["u"][...] = 0.0


def through_a_kept_view(dh):
    dh.kept = dh.cpu_arrays["u"]
    dh.kept[1:-1, 1:-1] = 1.0


def unseen(values):
    return lambda dh: np.put(dh.cpu_arrays["u"], range(9 * 7), values)


def codes(set_up):
    dh = graphdh.create_data_handling((7, 5), check=True)
    dh.add_arrays("u, v")
    set_up(dh)
    dh.fill("v", 0.0, ghost_layers=True)
    dh.run_kernel(diffusion(), rate=0.1)
    dh.gather_array("v")
    return [each.code for each in dh.graph().check().errors]


@pytest.mark.parametrize("set_up", [through_blocks, through_a_kept_view])
def test_ghost_cells_stay_unset_if_only_inner_cells_are_stored(set_up):
    assert codes(set_up) == ["uninitialized-read"]


@pytest.mark.parametrize(
    "set_up", [lambda dh: through_blocks(dh, True), unseen(0.0), unseen(-0.0), unseen(2.0)]
)
def test_any_store_into_ghost_cells_counts_whatever_its_values(set_up):
    assert codes(set_up) == []
