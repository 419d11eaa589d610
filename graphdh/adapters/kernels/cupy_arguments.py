"""Keeps pystencils' cache of GPU arguments from serving an old scalar for a new one.

The cache goes by `id` and does not keep scalars alive. Each scalar that graphdh defers or replays
is a fresh object, which Python often puts where the one before it was.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps

import numpy as np
from pystencils.jit import CupyKernelWrapper

from graphdh.adapters.patches import Patch


def cupy_argument_patches() -> list[Patch]:
    loss = "a changing scalar of a GPU kernel is left to pystencils' own cache"
    return [Patch(CupyKernelWrapper, "_get_cached_args", _by_value, loss, needs=("_args_cache",))]


def _by_value(stock: Callable[..., object]) -> Callable[..., object]:
    @wraps(stock)
    def call(wrapper: CupyKernelWrapper, /, **keywords: object) -> object:
        # As text, since 0.0 == -0.0.
        scalars = [(name, repr(value)) for name, value in keywords.items() if np.isscalar(value)]
        if scalars != getattr(wrapper, "_graphdh_scalars", None):
            wrapper._args_cache.clear()
            wrapper._graphdh_scalars = scalars
        return stock(wrapper, **keywords)

    return call
