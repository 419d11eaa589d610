import numpy as np
from support.simulations import Heat

import graphdh
from graphdh.ir.region import EMPTY


def checked():
    heat = Heat(graphdh.create_data_handling, check=True)
    heat.dh.graph()
    return heat


def last_view(heat):
    return heat.dh.graph().program.body[-1]


def test_a_write_is_told_by_its_cells():
    heat = checked()
    heat.dh.cpu_arrays["u"][2:4, 5] = np.nan
    assert str(last_view(heat).changed) == "[0:1, 2:4, 5:6]"
    heat.dh.cpu_arrays["u"].sum()
    assert last_view(heat).changed is EMPTY


def test_a_ghost_copy_by_hand_is_told_by_its_values():
    heat = checked()
    u = heat.dh.cpu_arrays["u"]
    u[0, 1:-1] = u[-2, 1:-1]
    assert str(last_view(heat).mirrored) == "[0:1, 0:1, 1:6]"


def test_a_kernels_write_is_not_taken_for_the_scripts():
    heat = checked()
    view = heat.dh.cpu_arrays["v"]
    for _ in range(2):
        heat.dh.run_kernel(heat.diffuse, rate=0.1)
    view[1, 1] = 7
    heat.dh.max("v")
    views = [op for op in heat.dh.graph().program.body if getattr(op, "held", False)]
    assert [op.changed.size for op in views if op.changed] == [1]


def test_without_check_nothing_is_claimed():
    heat = Heat(graphdh.create_data_handling)
    assert last_view(heat).changed is None
