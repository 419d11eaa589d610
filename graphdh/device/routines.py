"""The functions of `cupy` that make arrays, or move them between the sides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from graphdh.device.array import DeviceArray, call, compute
from graphdh.device.missing import lacking
from graphdh.device.stored_array import Cells, Order
from graphdh.device.streams import Stream, get_current_stream, get_device_id

_UFUNC_METHODS = ("at", "reduce", "reduceat", "accumulate", "outer")


def empty(shape: int | Sequence[int], dtype: DTypeLike = float, order: Order = "C") -> DeviceArray:
    lengths = tuple(map(int, shape)) if isinstance(shape, np.ndarray) else shape
    return DeviceArray(lengths, dtype, order="F" if order in "Ff" else "C")


def full(
    shape: int | Sequence[int], fill_value: Any, dtype: DTypeLike | None = None, order: Order = "C"
) -> DeviceArray:
    own = fill_value.dtype if isinstance(fill_value, DeviceArray) else np.array(fill_value).dtype
    result = empty(shape, own if dtype is None else dtype, order)
    result.fill(fill_value)
    return result


def zeros(shape: int | Sequence[int], dtype: DTypeLike = float, order: Order = "C") -> DeviceArray:
    return full(shape, np.zeros((), dtype), dtype, order)


def ones(shape: int | Sequence[int], dtype: DTypeLike = float, order: Order = "C") -> DeviceArray:
    return full(shape, 1, dtype, order)


def array(
    obj: Any,
    dtype: DTypeLike | None = None,
    copy: bool | None = True,
    order: Literal["C", "F", "A", "K"] | None = "K",
    *,
    ndmin: int = 0,
    blocking: bool = False,
) -> DeviceArray:
    """On the current device. A host array's order is kept only if it is C's or Fortran's."""
    if isinstance(obj, DeviceArray) and obj.device.id != get_device_id():
        obj = obj.get()
    if _is_on_device(obj):
        given = {"dtype": dtype, "order": order or "K"}
        made: DeviceArray = (
            compute(np.array, (obj,), given) if copy else compute(np.asarray, (obj,), given)
        )
        return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made
    host = np.asarray(obj, dtype)
    if host.dtype.kind not in "biufcV":
        raise ValueError(f"a device array cannot hold {host.dtype}")
    is_fortran = order in ("F", "f") or (order not in ("C", "c") and host.flags.fnc)
    host = host[(None,) * max(ndmin - host.ndim, 0) + (...,)]
    made = DeviceArray(host.shape, host.dtype, order="F" if is_fortran else "C")
    if host.ndim:
        made.set(host)
    else:
        made.fill(host)
    if blocking:
        get_current_stream().synchronize()
    return made


def asarray(
    a: Any,
    dtype: DTypeLike | None = None,
    order: Literal["C", "F", "A", "K"] | None = None,
    *,
    blocking: bool = False,
) -> DeviceArray:
    return array(a, dtype, None, order, blocking=blocking)


def asnumpy(
    a: Any,
    stream: Stream | None = None,
    order: Order = "C",
    out: Cells | None = None,
    *,
    blocking: bool = True,
) -> Cells:
    if isinstance(a, DeviceArray):
        return a.get(stream, order, out, blocking)
    return np.asarray(a, order=order)


def _is_on_device(value: object) -> bool:
    is_nested = isinstance(value, list | tuple) and any(map(_is_on_device, value))
    return is_nested or isinstance(value, DeviceArray)


def on_device(function: Callable[..., object]) -> Callable[..., object]:
    """A function of NumPy's, as `cupy` has it."""
    ours = wraps(function)(lambda *args, **kwargs: call(function, *args, **kwargs))
    if isinstance(function, np.ufunc):  # Its methods leave a device array to `__array_ufunc__`.
        vars(ours).update({name: getattr(function, name) for name in _UFUNC_METHODS})
    return ours


class Indexed:
    """Makes an array from an index, as `mgrid` does."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getitem__(self, key: object) -> object:
        return call(self._source.__getitem__, key)


class Functions:
    """Has the functions of a NumPy module or random generator, for device arrays."""

    def __init__(self, source: object, name: str) -> None:
        self._source, self.__name__ = source, f"cupy.{name}"

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_") or not hasattr(self._source, name):
            lacking(self.__name__)(name)
        return on_device(getattr(self._source, name))


class Random(Functions):
    """`cupy.random`. Drawing on a GPU leaves the host's numbers alone, and differs from them."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(np.random.RandomState(seed), "random")

    def __getattr__(self, name: str) -> Callable[..., object]:
        draw = super().__getattr__(name)

        def with_type(*args: object, dtype: DTypeLike | None = None, **kwargs: object) -> object:
            drawn = draw(*args, **kwargs)
            return None if drawn is None else asarray(drawn, dtype)

        return with_type

    def default_rng(self, seed: int | None = None) -> Functions:
        return Functions(np.random.default_rng(seed), "random.Generator")

    def RandomState(self, seed: int | None = None) -> Random:
        return Random(seed)
