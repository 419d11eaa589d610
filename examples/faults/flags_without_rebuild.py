"""An obstacle is extended in the flag array, but the boundary's index list is not built again."""

import sys

import numpy as np
import pystencils as ps
from lbmpy import LBMConfig
from lbmpy.boundaries import NoSlip
from lbmpy.scenarios import create_channel

FIXED = "--fixed" in sys.argv
flow = create_channel((24, 12), force=1e-5, lbm_config=LBMConfig(relaxation_rate=1.5))
walls, gate = flow.boundary_handling, NoSlip("gate")
flag = walls.set_boundary(gate, ps.make_slice[8:10, 1:5])
flow.run(10)
if FIXED:
    walls.set_boundary(gate, ps.make_slice[8:10, 5:9])
else:
    flow.data_handling.cpu_arrays[walls.flag_array_name][8:10, 5:9] = flag
flow.run(10)  # finding: stale-index-list *
print(f"{np.square(flow.velocity[:, :]).sum():.12e}")
