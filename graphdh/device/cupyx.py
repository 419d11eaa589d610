"""Stands in for the module `cupyx`: pinned arrays on the host, and the profiler."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphdh.device import profiler as profiler
from graphdh.device.memory import PinnedMemory
from graphdh.device.missing import NO_SUBMODULES, lacking

__path__, __getattr__ = NO_SUBMODULES, lacking("cupyx")


def zeros_pinned(
    shape: int | Iterable[int], dtype: DTypeLike = float, order: str = "C"
) -> NDArray[Any]:
    lengths = tuple(map(int, shape)) if isinstance(shape, Iterable) else (shape,)
    pinned = np.asarray(PinnedMemory(lengths, np.dtype(dtype), "F" if order in "Ff" else "C"))
    # A struct's padding does not survive the array interface.
    return pinned.view(dtype) if pinned.dtype.names else pinned


def zeros_like_pinned(a: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    return zeros_pinned(a.shape, dtype or a.dtype, "F" if a.flags.fnc else "C")


empty_pinned, empty_like_pinned = zeros_pinned, zeros_like_pinned
