"""An array on the simulated device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray


def _attribute(name: str) -> Any:
    """An attribute that describes the memory, and shows none of its values."""
    return property(lambda self: getattr(self.memory, name))


def _method(name: str) -> Callable[..., object]:
    """A method of NumPy's whose result stays on the device."""

    def method(self: DeviceArray, *args: object, **kwargs: object) -> object:
        return _on_device(getattr(self.memory, name), args, kwargs)

    return method


class DeviceArray(NDArrayOperatorsMixin):
    """Stands in for `cupy.ndarray`. Values reach the host only by `get` and leave it by `set`.

    Slices are views of `memory`. Results stay on the device, single values as 0-dimensional arrays.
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
        out: NDArray[np.generic] | None = None,
        blocking: bool = True,
    ) -> NDArray[np.generic]:
        """A copy on the host."""
        if out is None:
            return self.memory.copy(order)
        self._require_like(out)
        out[...] = self.memory
        return out

    def set(self, arr: NDArray[np.generic], stream: None = None) -> None:
        """Take the values of a host array of the same shape and dtype."""
        self._require_like(arr)
        self.memory[...] = arr

    def item(self) -> Any:
        return self.memory.item()

    def tolist(self) -> object:
        return self.memory.tolist()

    def _require_like(self, host: object) -> None:
        if not isinstance(host, np.ndarray):
            raise TypeError(f"expected a numpy.ndarray, got {type(host).__name__}")
        if host.dtype != self.dtype:
            raise TypeError(f"the host array is of {host.dtype}, the device array of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"the host array has shape {host.shape}, the device's {self.shape}")

    def __getitem__(self, key: object) -> DeviceArray:
        index = _index(key)
        if isinstance(index, tuple) and not any(part is ... for part in index):
            index = (*index, ...)  # One cell is a view too.
        return DeviceArray(self.memory[index])

    def __setitem__(self, key: object, value: object) -> None:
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

    def __reduce__(self) -> tuple[object, ...]:
        return DeviceArray, (self.memory,)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("a device array is not converted to NumPy implicitly: call its .get()")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object
    ) -> object:
        result = _on_device(getattr(ufunc, method), inputs, kwargs)
        out = kwargs.get("out")
        return out[0] if isinstance(out, tuple) and len(out) == 1 else result

    def __array_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Iterable[object],
        kwargs: Mapping[str, object],
    ) -> object:
        return _on_device(func, args, kwargs)


def _on_device(
    function: Callable[..., object], args: Iterable[object], kwargs: Mapping[str, object]
) -> object:
    return _result(function(*map(_operand, args), **{k: _operand(v) for k, v in kwargs.items()}))


def _operand(value: object) -> object:
    if isinstance(value, DeviceArray):
        return value.memory
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a host array cannot be used on the device: upload it first")
    return _each(_operand, value)


def _result(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    return _each(_result, value)


def _each(convert: Callable[[object], object], value: object) -> object:
    """A plain tuple or list with its items converted, and anything else as it is."""
    if type(value) is tuple or type(value) is list:
        return type(value)(map(convert, value))
    return value


def _index(key: object) -> Any:
    """The key for `memory`. As in CuPy, an index array may be on either side."""
    if isinstance(key, str):
        return key
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(part.memory if isinstance(part, DeviceArray) else part for part in parts)
