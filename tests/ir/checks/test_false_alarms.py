"""Correct scripts that look like faults."""

import pytest
from support.advice import run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a warm-up computes with garbage

DRAG = """
from lbmpy.boundaries import FreeSlip, NoSlip
from lbmpy.lbstep import LatticeBoltzmannStep
flow = LatticeBoltzmannStep((12, 10), periodicity=(True, False), relaxation_rate=1.5)
walls, block = flow.boundary_handling, NoSlip("block")
walls.set_boundary(FreeSlip(flow.method.stencil, (0, 1)), ps.make_slice[:, 0])
walls.set_boundary(FreeSlip(flow.method.stencil, (0, -1)), ps.make_slice[:, -1])
walls.set_boundary(block, ps.make_slice[4:6, 4:6])
for _ in range(2):
    flow.run(4)
    walls.force_on_boundary(block)
"""
RIM = """
dh = grid(periodicity={periodic}, default_ghost_layers={layers})
step = kernel(v.center, u[{reach}, 0] + u[0, -{reach}], {sweep})
for _ in range(3):
    dh.run_kernel(step)
    dh.swap("u", "v")
"""
CORRECT = {
    "drag between slip walls": DRAG,
    "walls in the rim": RIM.format(periodic=False, layers=0, reach=1, sweep="ghost_layers=1"),
    "walls in the rim, left out by pystencils": RIM.format(
        periodic=False, layers=0, reach=1, sweep=""
    ),
    "walls two cells thick": RIM.format(periodic=False, layers=1, reach=2, sweep="ghost_layers=2"),
    "a slice as wide as the stencil": RIM.format(
        periodic=False, layers=1, reach=2, sweep="iteration_slice=ps.make_slice[2:-2, 2:-2]"
    ),
    "a warm-up of two kernels before any value is set": """
dh = ps.create_data_handling((8, 6), True)
dh.add_arrays("u, v")
smooth, back = kernel(v.center, mean(u)), kernel(u.center, v.center, ghost_layers=1)
for warm_up in (True, False):
    if not warm_up:
        dh.fill("u", 1.0, ghost_layers=True)
    dh.run_kernel(smooth)
    dh.run_kernel(back)
""",
    "a warm-up before the upload and the exchange": """
dh, smooth = grid(GPU), kernel(v.center, mean(u), GPU)
dh.cpu_arrays["u"][2, 2] = 4.0
dh.run_kernel(smooth)
dh.to_gpu("u")
dh.synchronization_function(["u"])()
dh.run_kernel(smooth)
""",
}


@pytest.mark.parametrize("case", CORRECT)
def test_a_correct_script_gets_no_error(case):
    assert not run(CORRECT[case]).findings.errors
