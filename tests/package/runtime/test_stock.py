import numpy as np
import pystencils as ps
import pytest

import graphdh


@pytest.mark.parametrize("layout", ["fzyx", "zyxf", "c"])
@pytest.mark.parametrize("values", [1, 3, (2, 2)])
@pytest.mark.parametrize(
    ("shape", "layers"), [((5, 4), 1), ((5, 4), 2), ((1, 4), 2), ((3, 2, 4), 1), ((300, 200), 1)]
)
def test_an_exchange_of_any_size_makes_stocks_copies(shape, layers, values, layout):
    if isinstance(values, tuple) and layout != "c":
        layout = "f"
    results = []
    for create in (ps.create_data_handling, graphdh.create_data_handling):
        dh = create(shape, periodicity=True, default_ghost_layers=layers)
        dh.add_array("u", values, layout=layout, alignment=values == 3)
        dh.cpu_arrays["u"][...] = np.random.default_rng(0).random(dh.cpu_arrays["u"].shape)
        dh.synchronization_function(["u"])()
        results.append(dh.cpu_arrays["u"])
    np.testing.assert_array_equal(*results)
