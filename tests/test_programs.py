"""The programs in examples/programs know nothing of graphdh, and must not notice it."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import graphdh
from graphdh.testing import assert_clean

PROGRAMS = sorted((Path(__file__).parents[1] / "examples" / "programs").glob("*.py"))


@pytest.fixture(scope="module", params=PROGRAMS, ids=lambda path: path.stem)
def simulate(request):
    return runpy.run_path(str(request.param))["simulate"]


@pytest.fixture(scope="module")
def stock(simulate):
    # With lbmpy 2.1, a process's first run differs from its later ones in the last bits, traced
    # or not.
    simulate()
    result = simulate()
    assert np.isfinite(result).all()
    assert result.any()
    return result


def test_a_checked_run_is_bit_identical_and_has_no_error(simulate, stock):
    with graphdh.trace(check=True) as t:
        result = simulate()
    assert result.tobytes() == stock.tobytes()
    assert_clean(t)


def test_a_fast_run_is_mostly_native_and_equals_stock(simulate, stock):
    with graphdh.trace(fast=True, compile="always") as t:
        result = simulate()
    np.testing.assert_allclose(result, stock, rtol=0, atol=1e-10 * np.abs(stock).max())
    executed = t.graph().report(check=False)["executed"]
    assert executed["native_kernel_calls"] > 0.9 * executed["kernel_calls"]
