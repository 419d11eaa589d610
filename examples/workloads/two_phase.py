"""Phase separation in a pseudopotential lattice Boltzmann model: two kernels and an exp."""

import numpy as np
import pystencils as ps
import sympy as sp
from harness import kernel_config, options, simulate
from lbmpy import ForceModel, LBMConfig, LBMOptimisation, LBStencil, Stencil, create_lb_update_rule
from lbmpy.updatekernels import create_stream_pull_with_output_kernel

args = options(size=48, steps=60)
stencil = LBStencil(Stencil.D2Q9)
weights = [(4 / 9, 1 / 9, 1 / 36)[np.abs(d).sum()] for d in stencil]
dh = ps.create_data_handling((args.size,) * 2, periodicity=True)
src, dst, rho = dh.add_arrays("src(9), dst(9), rho")


def psi(density):
    return 1 - sp.exp(-density)


neighbours = zip(weights, stencil, strict=True)
pull = sum((w * psi(rho[d]) * sp.Matrix(d) for w, d in neighbours), sp.zeros(2, 1))
collision = create_lb_update_rule(
    lbm_config=LBMConfig(
        stencil=stencil,
        relaxation_rate=1.0,
        compressible=True,
        zero_centered=False,
        force_model=ForceModel.GUO,
        force=tuple(4.7 * psi(rho.center) * pull),
        kernel_type="collide_only",
    ),
    lbm_optimisation=LBMOptimisation(symbolic_field=src),
)
streaming = create_stream_pull_with_output_kernel(collision.method, src, dst, {"density": rho})
collide, stream = (
    ps.create_kernel(r, kernel_config(args)).compile() for r in (collision, streaming)
)
exchange_rho, exchange_src = (dh.synchronization_function([name]) for name in ("rho", "src"))

dh.cpu_arrays["rho"][...] = 0.7 + 0.01 * np.random.default_rng(0).random(rho.shape)
dh.cpu_arrays["src"][...] = dh.cpu_arrays["rho"][..., None] * weights
dh.fill("dst", 0.0, ghost_layers=True)


def advance(steps):
    for _ in range(steps):
        exchange_rho()
        dh.run_kernel(collide)
        exchange_src()
        dh.run_kernel(stream)
        dh.swap("src", "dst")


simulate(args, advance, lambda: dh.gather_array("rho"))
