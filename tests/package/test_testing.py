import pytest
from support.simulations import Heat

import graphdh
from graphdh.testing import assert_clean, assert_within


def test_a_clean_step_passes_and_a_faulty_one_shows_its_finding():
    heat = Heat(graphdh.create_data_handling).run(3)
    assert_clean(heat.dh)
    heat.dh.run_kernel(heat.diffuse, rate=0.1)
    with pytest.raises(AssertionError, match=r"error\[stale-ghost\]"):
        assert_clean(heat.dh.graph())
    assert_clean(heat.dh, ignore=["stale-ghost:u"])
    with pytest.raises(AssertionError, match=r"note\["):
        assert_clean(heat.dh, notes=True, ignore=["stale-ghost"])


def test_a_budget_that_is_exceeded_names_the_spenders():
    with graphdh.trace() as trace:
        Heat().run(10)
    assert_within(trace, exchange_bytes=2240, transfer_bytes=0)
    with pytest.raises(AssertionError, match=r"2,240, over the budget of 2,239\n  10 × exchange u"):
        assert_within(trace, exchange_bytes=2239)
    with pytest.raises(TypeError, match="exchange_bytes"):
        assert_within(trace, bytes=1)


def test_an_empty_trace_is_not_called_clean():
    heat = Heat()
    with graphdh.trace() as trace:
        heat.run(3)
    with pytest.raises(AssertionError, match="no kernel call was recorded"):
        assert_clean(trace)
