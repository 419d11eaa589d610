"""An array on the simulated device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray


def _attribute(name: str) -> Any:
    """An attribute that describes the memory, and shows none of its values."""
    return property(lambda self: getattr(self.memory, name))


def _method(name: str) -> Callable[..., Any]:
    """A method of NumPy's whose result stays on the device."""

    def method(self: DeviceArray, *args: Any, **kwargs: Any) -> Any:
        return _on_device(getattr(self.memory, name), args, kwargs)

    return method


class DeviceArray(NDArrayOperatorsMixin):
    """Stands in for `cupy.ndarray`. Values reach the host only by `get` and leave it by `set`.

    Slices are views of `memory`. Results stay on the device, single values as arrays of rank 0.
    """

    __slots__ = ("__weakref__", "memory")
    __array_priority__ = 100

    def __init__(self, memory: NDArray[Any]) -> None:
        self.memory = memory

    shape, strides, ndim, size = map(_attribute, ("shape", "strides", "ndim", "size"))
    dtype, itemsize, nbytes, flags = map(_attribute, ("dtype", "itemsize", "nbytes", "flags"))

    sum, prod, min, max, mean, std, var = map(
        _method, ("sum", "prod", "min", "max", "mean", "std", "var")
    )
    all, any, argmin, argmax, cumsum, dot, clip, round = map(
        _method, ("all", "any", "argmin", "argmax", "cumsum", "dot", "clip", "round")
    )
    view, reshape, ravel, squeeze, transpose, swapaxes = map(
        _method, ("view", "reshape", "ravel", "squeeze", "transpose", "swapaxes")
    )
    copy, flatten, astype, fill = map(_method, ("copy", "flatten", "astype", "fill"))

    @property
    def T(self) -> DeviceArray:
        return DeviceArray(self.memory.T)

    def get(
        self,
        stream: None = None,
        order: Literal["C", "F", "A"] = "C",
        out: NDArray[Any] | None = None,
        blocking: bool = True,
    ) -> NDArray[Any]:
        """A copy on the host."""
        if out is None:
            return self.memory.copy(order)
        self._require_like(out)
        out[...] = self.memory
        return out

    def set(self, arr: NDArray[Any], stream: None = None) -> None:
        """Take the values of a host array of the same shape and dtype."""
        self._require_like(arr)
        self.memory[...] = arr

    def item(self) -> Any:
        return self.memory.item()

    def tolist(self) -> Any:
        return self.memory.tolist()

    def _require_like(self, host: object) -> None:
        if not isinstance(host, np.ndarray):
            raise TypeError(f"expected a numpy.ndarray, got {type(host).__name__}")
        if host.dtype != self.dtype:
            raise TypeError(f"the host array is of {host.dtype}, the device array of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"the host array has shape {host.shape}, the device's {self.shape}")

    def __getitem__(self, key: Any) -> DeviceArray:
        key = _index(key)
        if isinstance(key, tuple) and not any(part is ... for part in key):
            key = (*key, ...)  # One cell is a view too.
        return DeviceArray(self.memory[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.memory[_index(key)] = _operand(value)

    def __len__(self) -> int:
        return len(self.memory)

    def __iter__(self) -> Iterator[DeviceArray]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.memory)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.memory, spec)

    def __str__(self) -> str:
        return str(self.memory)

    def __repr__(self) -> str:
        return f"DeviceArray({self.memory!r})"

    def __copy__(self) -> DeviceArray:
        return DeviceArray(self.memory.copy("K"))

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceArray, (self.memory,)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError("a device array is not converted to NumPy implicitly: call its .get()")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        result = _on_device(getattr(ufunc, method), inputs, kwargs)
        out = kwargs.get("out", ())
        return out[0] if len(out) == 1 else result

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _on_device(func, args, kwargs)


def _on_device(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return _result(function(*map(_operand, args), **{k: _operand(v) for k, v in kwargs.items()}))


def _operand(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a host array cannot be used on the device: upload it first")
    return type(value)(map(_operand, value)) if type(value) in (tuple, list) else value


def _result(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    return type(value)(map(_result, value)) if type(value) in (tuple, list) else value


def _index(key: Any) -> Any:
    """The key for `memory`. As in CuPy, an index array may be on either side."""
    if isinstance(key, str):
        return key
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(part.memory if isinstance(part, DeviceArray) else part for part in parts)
