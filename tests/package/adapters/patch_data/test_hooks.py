"""A version of pystencils whose insides have changed gets one warning, and a stock run."""

import inspect

import numpy as np
import pytest
from pystencils.grids import patch_data
from support.patches import PATCH, diffusion, rate, u, v

import graphdh
from graphdh.adapters.patch_data import hooks


def test_patch_data_that_keeps_its_arrays_elsewhere_runs_as_on_stock(monkeypatch):
    source = inspect.getsource(patch_data).replace("self._data", "self._held")
    changed = {"__name__": patch_data.__name__, "__package__": patch_data.__package__}
    exec(compile(source, patch_data.__file__, "exec"), changed)
    monkeypatch.setattr("graphdh.adapters.patch_data.hooks.PatchData", changed["PatchData"])
    monkeypatch.setattr(hooks.PATCH_DATA, "missing", {})

    def run():
        data = changed["PatchData"](PATCH, {rate: 0.1}, fields=[u, v])
        data[u][3, 3] = 1.0
        for _ in range(5):
            diffusion()(data)
            data.swap(u, v)
        return data.asnumpy(u)

    with pytest.warns(RuntimeWarning, match="has no _data") as caught, graphdh.trace(fast=True):
        mine = run()
    assert len(caught) == 1
    np.testing.assert_array_equal(mine, run())
