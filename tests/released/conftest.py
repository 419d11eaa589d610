"""These tests use only what the manual and the notebooks of release 0.1.0 show.

They pass on that release too, so they import nothing from `support`. A change that makes one fail
breaks a user's program: mend the change, and leave the test.
"""

from types import SimpleNamespace

import numpy as np
import pystencils as ps
import pytest


def _heat(dh, target=ps.Target.CPU):
    u, v = dh.add_arrays("u, v")
    average = (u[1, 0] + u[-1, 0] + u[0, 1] + u[0, -1]) / 4
    smooth = ps.create_kernel(ps.Assignment(v.center, average), target=target).compile()
    exchange = dh.synchronization_function(["u"])
    dh.cpu_arrays["u"][...] = np.random.default_rng(0).random(u.shape)

    def step():
        exchange()
        dh.run_kernel(smooth)
        dh.swap("u", "v")

    def run(steps):
        for _ in range(steps):
            step()

    return SimpleNamespace(u=u, v=v, smooth=smooth, exchange=exchange, step=step, run=run)


@pytest.fixture(scope="session")
def heat():
    """Sets up diffusion on a handling of 8 × 6 cells."""
    return _heat


@pytest.fixture(scope="session")
def after_ten_steps(heat):
    """On stock pystencils."""
    dh = ps.create_data_handling((8, 6), periodicity=True)
    heat(dh).run(10)
    return dh.gather_array("u").copy()
