"""A cache of a GPU kernel's arguments that goes by value, in place of pystencils' own.

That one goes by `id`, and keeps arrays alive but not scalars. Each scalar that graphdh defers or
replays is a fresh object, which Python often puts where the one before it was. And a lease in the
cache would never end, so that no call on its array could wait.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pystencils.jit import CupyKernelWrapper

from graphdh.adapters.patches import Patch
from graphdh.gpu import is_on_gpu, lent

_MOST_ENTRIES = 64
_CACHES: WeakKeyDictionary[CupyKernelWrapper, dict[Hashable, object]] = WeakKeyDictionary()


def argument_patches() -> list[Patch]:
    loss = "a changing scalar of a GPU kernel is left to pystencils' own cache"
    return [
        Patch(CupyKernelWrapper, "_get_cached_args", cached_by_value, loss, needs=("_args_cache",))
    ]


def cached_by_value(stock: Callable[..., object]) -> Callable[..., object]:
    @wraps(stock)
    def call(wrapper: CupyKernelWrapper, /, **keywords: object) -> object:
        cache = _CACHES.get(wrapper) or _CACHES.setdefault(wrapper, {})
        key = wrapper.launch_config.jit_cache_key(), *keywords, *map(_value, keywords.values())
        if key not in cache:
            if len(cache) >= _MOST_ENTRIES:
                cache.clear()
            # These keep no memory allocated, and are used again only for an array in their place.
            unowned = {n: lent(a, None) for n, a in keywords.items() if is_on_gpu(a)}
            cache[key] = stock(wrapper, **keywords | unowned)
            wrapper._args_cache.clear()
        return cache[key]

    return call


def _value(given: Any) -> Hashable:
    if is_on_gpu(given):
        return given.data.ptr, given.shape, given.strides, given.dtype
    # As text, since 0.0 == -0.0. Anything else may have changed since the last call.
    return repr(given) if np.isscalar(given) else object()
