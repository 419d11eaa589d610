import weakref

import numpy as np
import pystencils as ps
import sympy as sp
from support.devices import device  # noqa: F401
from support.kernels import A, U

# ruff: noqa: F811


def setter():
    return ps.create_kernel(A(U.center, sp.Symbol("t")), target=ps.Target.GPU).compile()


def test_a_fresh_scalar_in_an_old_ones_place_reaches_the_gpu(device):
    kernel, u, seen = setter(), device.handler.zeros((2, 2)), []
    texts = ["0.5", "0.25", "0.0", "-0.0", "0.125"]
    for text in texts:
        kernel(u=u, t=float(text))
        seen.append(repr(float(u[0, 0])))
    assert seen == texts


def test_the_cache_keeps_no_array_alive_and_tells_views_apart(device):
    kernel, u = setter(), device.handler.zeros((4, 2))
    for value in range(4):
        kernel(u=u[value:], t=1.0 + value)
    assert (u.get() == np.arange(1.0, 5.0)[:, None]).all()
    kernel(u=u, t=0.0)
    gone = weakref.ref(u)
    del u
    assert gone() is None
