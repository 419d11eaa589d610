"""A droplet in its vapour spreads on a wall: Shan and Chen's two-phase lattice Boltzmann model.

The force on a cell depends on its neighbours' density, so each step exchanges two arrays. The
density in the ghost layers behind the walls is constant, and sets how well the liquid wets them.
"""

import argparse

import numpy as np
import pystencils as ps
import sympy as sp
from lbmpy import ForceModel, LBMConfig, LBMOptimisation, LBStencil, Stencil, create_lb_update_rule
from lbmpy.boundaries import LatticeBoltzmannBoundaryHandling, NoSlip
from lbmpy.updatekernels import create_stream_pull_with_output_kernel

LIQUID, VAPOUR, WALL = 2.0, 0.15, 1.0
ATTRACTION = 5.0


def weight(direction):
    return (4 / 9, 1 / 9, 1 / 36)[np.abs(direction).sum()]


def cohesion(rho, stencil):
    def psi(density):
        return 1 - sp.exp(-density)

    pulls = (weight(d) * psi(rho[d]) * sp.Matrix(d) for d in stencil)
    return tuple(ATTRACTION * psi(rho.center) * sum(pulls, sp.zeros(2, 1)))


def simulate(target=ps.Target.CPU, steps=400):
    stencil = LBStencil(Stencil.D2Q9)
    dh = ps.create_data_handling((64, 40), periodicity=(True, False), default_target=target)
    pdfs, pdfs_next = dh.add_arrays("pdfs(9), pdfs_next(9)")
    rho = dh.add_array("rho")

    config = LBMConfig(
        stencil=stencil,
        relaxation_rate=1.0,
        compressible=True,
        zero_centered=False,
        force_model=ForceModel.GUO,
        force=cohesion(rho, stencil),
        kernel_type="collide_only",
    )
    collision = create_lb_update_rule(
        lbm_config=config, lbm_optimisation=LBMOptimisation(symbolic_field=pdfs)
    )
    method = collision.method
    streaming = create_stream_pull_with_output_kernel(method, pdfs, pdfs_next, {"density": rho})
    collide = ps.create_kernel(collision, target=target).compile()
    stream = ps.create_kernel(streaming, target=target).compile()

    walls = LatticeBoltzmannBoundaryHandling(method, dh, "pdfs", name="walls", target=target)
    for side in (ps.make_slice[:, 0], ps.make_slice[:, -1]):
        walls.set_boundary(NoSlip(), side)

    for block in dh.iterate(ghost_layers=True):
        x, y = block.midpoint_arrays
        inside = (1 - np.tanh((np.hypot(x - 32, y - 10) - 12) / 2)) / 2
        density = VAPOUR + (LIQUID - VAPOUR) * inside
        density[:, [0, -1]] = WALL, VAPOUR
        block["rho"][...] = density
        block["pdfs"][...] = density[..., None] * [weight(d) for d in stencil]
    if target.is_gpu():
        dh.to_gpu("rho")
        dh.to_gpu("pdfs")

    exchange_rho = dh.synchronization_function(["rho"])
    exchange_pdfs = dh.synchronization_function(["pdfs"])
    for _ in range(steps):
        exchange_rho()
        dh.run_kernel(collide)
        exchange_pdfs()
        walls()
        dh.run_kernel(stream)
        dh.swap("pdfs", "pdfs_next")

    if target.is_gpu():
        dh.to_cpu("rho")
    return dh.gather_array("rho")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    result = simulate(ps.Target.CUDA if parser.parse_args().gpu else ps.Target.CPU)
    print(f"mass {result.sum():.10f}, wetted width {(result[:, 0] > 1).sum()} cells")
