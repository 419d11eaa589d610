"""Flow past a cylinder with an extrapolating outflow, in a loop by hand that logs the drag."""

import numpy as np
import pystencils as ps
from harness import kernel_config, options, simulate
from lbmpy import LBMConfig, LBMOptimisation, LBStencil, Method, Stencil, create_lb_update_rule
from lbmpy.boundaries import UBB, ExtrapolationOutflow, LatticeBoltzmannBoundaryHandling, NoSlip

args = options(size=40, steps=300)
n, stencil = args.size, LBStencil(Stencil.D2Q9)
dh = ps.create_data_handling((3 * n, n))
src, dst, velocity = dh.add_arrays("src(9), dst(9), velocity(2)")
for name in dh.array_names:
    dh.fill(name, 0.0, ghost_layers=True)

update = create_lb_update_rule(
    lbm_config=LBMConfig(
        stencil=stencil,
        method=Method.CUMULANT,
        relaxation_rate=1.7,
        compressible=True,
        output={"velocity": velocity},
    ),
    lbm_optimisation=LBMOptimisation(symbolic_field=src, symbolic_temporary_field=dst),
)
stream_collide = ps.create_kernel(update, kernel_config(args)).compile()

boundaries = LatticeBoltzmannBoundaryHandling(update.method, dh, "src", openmp=args.openmp)
wall, cylinder = NoSlip("wall"), NoSlip("cylinder")
outflow = ExtrapolationOutflow((1, 0), update.method)
for side, kind in zip("WENS", (UBB((0.03, 0)), outflow, wall, wall), strict=True):
    boundaries.set_boundary(kind, ps.slicing.slice_from_direction(side, 2))
boundaries.set_boundary(cylinder, mask_callback=lambda x, y: np.hypot(x - n, y - n / 2) < n / 8)
drag = []


def advance(steps):
    for step in range(steps):
        boundaries()
        dh.run_kernel(stream_collide)
        dh.swap("src", "dst")
        if step % 200 == 199:
            drag.append(boundaries.force_on_boundary(cylinder)[0])


def state():
    return np.concatenate([dh.gather_array("velocity").ravel(), drag])


simulate(args, advance, state)
