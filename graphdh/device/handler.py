"""Allocation on the simulated device, and transfers to and from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graphdh.device.array import DeviceArray
from graphdh.ir.strides import strided_copy

Shape: TypeAlias = int | Sequence[int]
Order: TypeAlias = Literal["C", "F"]


class SimulatedArrayHandler:
    """The interface of pystencils' `GPUArrayHandler`, on `DeviceArray`s."""

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float64, order: Order = "C") -> DeviceArray:
        return DeviceArray(np.zeros(shape, dtype, order))

    def ones(self, shape: Shape, dtype: DTypeLike = np.float64, order: Order = "C") -> DeviceArray:
        return DeviceArray(np.ones(shape, dtype, order))

    def empty(self, shape: Shape, dtype: DTypeLike = np.float64, order: Order = "C") -> DeviceArray:
        return DeviceArray(np.empty(shape, dtype, order))

    def randn(self, shape: Sequence[int], dtype: DTypeLike = np.float64) -> DeviceArray:
        # Not from NumPy's global generator: drawing on a GPU leaves the host's numbers alone.
        return DeviceArray(np.random.default_rng().standard_normal(shape).astype(dtype))

    def to_gpu(self, numpy_array: NDArray[np.generic]) -> DeviceArray:
        """A copy with the same strides, which kernels for fixed-size fields insist on."""
        return DeviceArray(strided_copy(numpy_array))

    from_numpy = to_gpu

    def upload(self, array: DeviceArray, numpy_array: NDArray[np.generic]) -> None:
        array.set(numpy_array)

    def download(self, array: DeviceArray, numpy_array: NDArray[np.generic]) -> None:
        array.get(out=numpy_array)

    @staticmethod
    def pinned_numpy_array(
        layout: Sequence[int], shape: Sequence[int], dtype: DTypeLike
    ) -> NDArray[np.generic]:
        """A host array whose axes lie in memory in the order `layout`, slowest first."""
        return np.empty([shape[axis] for axis in layout], dtype).transpose(np.argsort(layout))
