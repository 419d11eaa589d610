"""Many short calls of `LatticeBoltzmannStep.run` share their time loops."""

import numpy as np
import pystencils as ps
from lbmpy import LBMConfig, LBStencil, Stencil
from lbmpy.boundaries import UBB, ExtrapolationOutflow
from lbmpy.lbstep import LatticeBoltzmannStep
from support.simulations import fallbacks

import graphdh


def short_runs():
    """The velocity and the outflow's state, as a script sees them now and then."""
    config = LBMConfig(stencil=LBStencil(Stencil.D2Q9), relaxation_rate=1.5)
    flow = LatticeBoltzmannStep((10, 6), periodicity=(False, True), lbm_config=config)
    inflow, outflow = UBB((0.03, 0)), ExtrapolationOutflow((1, 0), flow.method)
    flow.boundary_handling.set_boundary(inflow, ps.make_slice[0, :])
    flow.boundary_handling.set_boundary(outflow, ps.make_slice[-1, :])
    flow.boundary_handling.prepare()
    (data,), seen = flow.data_handling.custom_data_cpu.values(), []
    for run in range(1, 40):
        flow.run(1 + run % 3)
        if run == 15:
            data.boundary_object_to_index_list[outflow]["pdf"] *= 0.5
        if run == 31:
            flow.boundary_handling.set_boundary(inflow, ps.make_slice[4, 2])
            flow.boundary_handling.prepare()
        if run % 13 == 0:
            seen.append(flow.data_handling.gather_array(flow.velocity_data_name).flatten())
    for _ in range(30):
        flow.time_step()
    return np.concatenate([*seen, data.boundary_object_to_index_list[outflow]["pdf"]])


def test_short_runs_give_stocks_values_and_do_not_hold_an_outflows_list():
    stock = short_runs()
    with graphdh.trace(fast=True) as trace:
        np.testing.assert_allclose(short_runs(), stock, rtol=0, atol=1e-14)
    assert not any("index list" in reason for reason in fallbacks(trace))
