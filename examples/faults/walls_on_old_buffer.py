"""The boundaries run between the kernel and the swap, on the buffer that is about to be retired."""

import sys

import numpy as np
import pystencils as ps
from lbmpy import LBMConfig, LBMOptimisation, create_lb_function
from lbmpy.boundaries import UBB, LatticeBoltzmannBoundaryHandling, NoSlip

FIXED = "--fixed" in sys.argv
dh = ps.create_data_handling((16, 12))
f, g = dh.add_array("f", values_per_cell=9), dh.add_array("g", values_per_cell=9)
dh.fill("f", 0.0, ghost_layers=True)
dh.fill("g", 0.0, ghost_layers=True)
fields = LBMOptimisation(symbolic_field=f, symbolic_temporary_field=g)
update = create_lb_function(lbm_config=LBMConfig(relaxation_rate=1.5), lbm_optimisation=fields)
walls = LatticeBoltzmannBoundaryHandling(update.method, dh, "f")
for side, kind in zip("NSEW", [UBB((0.05, 0))] + 3 * [NoSlip()], strict=True):
    walls.set_boundary(kind, ps.slicing.slice_from_direction(side, 2))
walls()
for _ in range(20):
    dh.run_kernel(update)  # finding: stale-boundary f
    if not FIXED:
        walls()
    dh.swap("f", "g")
    if FIXED:
        walls()
print(f"{np.square(dh.gather_array('f')).sum():.12e}")
