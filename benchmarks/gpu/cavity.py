"""lbmpy's lid-driven cavity on the GPU, with two boundary kernels in each step."""

import pystencils as ps
from harness import kernel_config, options, simulate
from lbmpy import LBMConfig
from lbmpy.scenarios import create_lid_driven_cavity

args = options(size=64, steps=200)
method, config = LBMConfig(relaxation_rate=1.6), kernel_config(args, ps.Target.GPU)
cavity = create_lid_driven_cavity((args.size,) * 2, 0.05, lbm_config=method, config=config)

simulate(args, cavity.run, lambda: cavity.data_handling.gather_array(cavity.velocity_data_name))
