"""A periodic D3Q19 flow on the GPU. Stock launches 27 kernels a step, 26 for the exchange."""

import numpy as np
import pystencils as ps
from harness import kernel_config, options, simulate
from lbmpy import LBMConfig, LBStencil, Stencil
from lbmpy.scenarios import create_fully_periodic_flow

args = options(size=8, steps=200, dim=3)
velocity = np.zeros((args.size,) * 3 + (3,))
velocity[:, args.size // 2 :, :, 0] = 0.05
velocity[..., 1] = 1e-3 * np.random.default_rng(0).random(velocity.shape[:3])
flow = create_fully_periodic_flow(
    velocity,
    lbm_config=LBMConfig(stencil=LBStencil(Stencil.D3Q19), relaxation_rate=1.8),
    config=kernel_config(args, ps.Target.CUDA),
)

simulate(args, flow.run, lambda: flow.data_handling.gather_array(flow.velocity_data_name))
