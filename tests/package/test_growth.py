"""Four times the script takes at most about four times the work."""

import numpy as np
import pystencils as ps
import pytest
from support.simulations import Heat, assert_same, diffusion
from support.work import lines_run, lines_run_afresh

import graphdh
from graphdh.ir.ops import View
from graphdh.ir.program import walk

MODES = {"recorded": {}, "checked": {"check": True}, "fast": {"fast": True, "compile": "always"}}


def cell_by_cell(rows):
    heat = Heat(shape=(rows, 20))
    for x in range(rows):
        for y in range(20):
            heat.dh.fill("u", float(x * y % 3), slice_obj=[x, y])
    heat.run(30).dh.min("u")
    return heat


def kept_run(value):
    dh = ps.create_data_handling((7, 5), periodicity=True)
    dh.add_arrays("u, v")
    for name in "uv":
        dh.fill(name, value, ghost_layers=True)
    exchange = dh.synchronization_function(["u"])
    for _ in range(10):
        exchange()
        dh.run_kernel(diffusion(), rate=0.1)
        dh.swap("u", "v")
    return dh, dh.gather_array("u")


@pytest.mark.parametrize("mode", MODES)
def test_fills_of_single_cells_cost_the_same_however_many_there_are(mode):
    def run(rows):
        with graphdh.trace(**MODES[mode]) as trace:
            heat = cell_by_cell(rows)
        return heat, trace.graph().report(check=False)

    heat, report = run(5)
    assert_same(heat, cell_by_cell(5))
    assert report["executed"]["native_kernel_calls"] == (30 if mode == "fast" else 0)
    assert lines_run(lambda: run(16)) < 4.8 * lines_run(lambda: run(4))


@pytest.mark.parametrize("mode", MODES)
def test_a_run_of_a_sweep_does_not_pay_for_the_runs_that_were_kept(mode, monkeypatch):
    monkeypatch.setenv("GRAPHDH_STRATEGY", "threads=1")  # The tuner goes by the clock.
    with graphdh.trace(**MODES[mode]):  # Earlier traces must not make the first runs cheaper.
        [kept_run(0.0) for _ in range(3)]
    with graphdh.trace(**MODES[mode]):
        kept = [kept_run(1.0), kept_run(2.0)]
        early = lines_run_afresh(lambda: kept.append(kept_run(3.0)))
        kept += (kept_run(float(value)) for value in range(4, 60))
        late = lines_run_afresh(lambda: kept.append(kept_run(60.0)))
    assert late < 1.1 * early
    np.testing.assert_allclose([array.mean() for _, array in kept], range(1, 61))


def test_a_write_through_the_last_of_several_views_is_recorded_when_that_is_dropped():
    with graphdh.trace(check=True) as trace:
        heat = Heat()
        views = [heat.dh.gather_array("w") for _ in range(5)]
        whole = heat.dh.cpu_arrays["w"]
        while views:
            heat.step()
            views.pop()
        whole[2, 3] = 7.0
        heat.step()
        del whole
        heat.step()
    ops = [op for op, _ in walk(trace.graph().program.body)]
    [held] = (op for op in ops if isinstance(op, View) and op.held and op.changed)
    assert held.changed.size == 1 and len(ops) - ops.index(held) <= 4
