import numpy as np
import pytest
from pystencils.jit import CpuJit, KernelWrapper
from support.simulations import Heat, assert_same, diffusion, executed

import graphdh
from graphdh.adapters.kernels.compiler import note_compiler

OPTIONS = {"fast": True, "compile": "always", "verify": True}


def test_a_faithful_replay_passes():
    heat = Heat(graphdh.create_data_handling, **OPTIONS).run(30)
    with heat.dh.capture() as step:
        heat.step()
    step.run(301)
    assert_same(heat, Heat().run(331))
    assert executed(heat.dh)["native_kernel_calls"] == 331


def test_the_first_op_to_differ_is_named_and_stocks_values_stay():
    def clipping(**arguments):
        """What a JIT of the user's own might add to the kernel's C text."""
        diffusion()._invocable(**arguments)
        if arguments["rate"] > 0.15:
            np.minimum(arguments["v"], 0.3, out=arguments["v"])

    stock, mine = Heat(), Heat(graphdh.create_data_handling, **OPTIONS)
    for heat in (stock, mine):
        heat.diffuse = KernelWrapper(diffusion().kernel, clipping)
        note_compiler(heat.diffuse, CpuJit())
        for step in range(40):
            heat.step(step / 200)
    message = r"'kernel diffuse u -> v rate=0.155' at simulations.py:\d+ is the first op to differ"
    with pytest.raises(graphdh.GraphdhError, match=message):
        mine.state()
    assert_same(mine, stock)
