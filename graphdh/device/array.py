"""An array on the simulated device.

An operation is issued now and runs later, but its result's shape and type are needed now. So it is
computed twice: at once, on whatever the memory holds, and when its turn comes, for the values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphdh.device import transfers
from graphdh.device.errors import HostArrayError
from graphdh.device.stored_array import Cells, StoredArray
from graphdh.device.streams import get_current_stream, get_device_id, queue_of

_HOST_INDICES = (np.ndarray, list, tuple, range)
_METHODS = (
    *("view", "reshape", "ravel", "squeeze", "transpose", "swapaxes", "diagonal", "flatten"),
    *("sum", "prod", "min", "max", "mean", "std", "var", "all", "any", "argmin", "argmax"),
    *("argsort", "cumsum", "cumprod", "dot", "clip", "round", "conj", "trace", "copy", "astype"),
)
_FUNCTIONS = (
    *("amin", "amax", "moveaxis", "flip", "expand_dims", "broadcast_to", "real", "imag", "roll"),
    *("concatenate", "stack", "hstack", "vstack", "diff", "tile", "outer", "nansum"),
    *("nanmin", "nanmax", "nanmean", "isclose", "ascontiguousarray", "asfortranarray"),
    *("zeros_like", "ones_like", "empty_like", "full_like", "shape", "ndim", "size"),
)
_NEVER_WAITING = {getattr(np, name) for name in (*_METHODS, *_FUNCTIONS) if hasattr(np, name)}
"""The shape of any other function's result may depend on values, so it waits for the stream."""
_BEFORE_OUT = {
    **dict.fromkeys(("min", "max", "amin", "amax", "nanmin", "nanmax", "argmin", "argmax"), 2),
    **dict.fromkeys(("all", "any", "dot", "outer", "round", "concatenate", "stack"), 2),
    **dict.fromkeys(("sum", "prod", "mean", "std", "var", "nansum", "nanmean"), 3),
    **dict.fromkeys(("cumsum", "cumprod", "clip"), 3),
    "trace": 5,
}
"""For those that do not wait: after so many arguments comes the array to write into."""


def _part(name: str) -> Any:
    return property(lambda self: compute(getattr, (self, name)))


class DeviceArray(StoredArray, NDArrayOperatorsMixin):
    """Stands in for `cupy.ndarray`. Values reach the host only by `get` and leave it by `set`.

    Results stay on the device, single values as 0-dimensional arrays. Given a NumPy array in place
    of a shape, the constructor uploads that, with its strides.
    """

    __module__ = "graphdh.device.cupy"
    __slots__ = ()
    __array_priority__ = 100

    T, real, imag = map(_part, ("T", "real", "imag"))

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[DeviceArray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: object) -> DeviceArray:
        if (index := _basic(key)) is not None:
            return self._view(self._cells[index])
        parts = _advanced(key)
        if any(isinstance(part, DeviceArray) and part.dtype == bool for part in parts):
            picked: DeviceArray = compute(_pick, (self, *parts), waits=True)
            return picked
        zeros = (np.zeros(p.shape, int) if isinstance(p, DeviceArray) else p for p in parts)
        result = _new_like(_pick(self._cells, *zeros))
        assign(lambda out, *given: np.copyto(out, _pick(*given)), result, self, *parts)
        return result

    def __setitem__(self, key: object, value: object) -> None:
        if (index := _basic(key)) is None:
            parts = _advanced(key)
            given = value if isinstance(value, DeviceArray) else DeviceArray(np.array(value))
            assign(lambda cells, new, *at: cells.__setitem__(at, new), self, given, *parts)
            return
        target = self._view(self._cells[index])
        if not isinstance(value, DeviceArray):
            is_single = isinstance(value, np.ndarray) and value.size == 1
            value = np.array(value if is_single else _operand(value, []), target.dtype)
            value = DeviceArray(value)
        elif np.may_share_memory(value._cells, target._cells):
            value = compute(np.copy, (value,))
        np.copyto(_scratch(target._cells), value._cells, "unsafe")  # It raises if they do not fit.
        assign(partial(np.copyto, casting="unsafe"), target, value)

    def fill(self, value: object) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        assign(np.ndarray.sort, self, axis)

    def __copy__(self) -> DeviceArray:
        with self.device:
            copy: DeviceArray = compute(np.copy, (self,))
            return copy

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object
    ) -> object:
        if method == "at":
            assign(ufunc.at, *inputs)
            return None
        return compute(getattr(ufunc, method), inputs, kwargs)

    def __array_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        return call(func, *args, **kwargs)


def _method(name: str, waits: bool = False) -> Callable[..., object]:
    return lambda *args, **kwargs: compute(getattr(np.ndarray, name), args, kwargs, waits)


for _name in _METHODS:
    setattr(DeviceArray, _name, _method(_name))
for _name in ("nonzero", "repeat", "take"):
    setattr(DeviceArray, _name, _method(_name, waits=True))


def call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """Any function of NumPy's, on the device."""
    if function is np.copyto and len(args) == 2 and isinstance(args[0], DeviceArray) and not kwargs:
        args[0][...] = args[1]
        return None
    is_ufunc, selects = isinstance(function, np.ufunc), function is np.where and len(args) == 3
    return compute(function, args, kwargs, not (is_ufunc or selects or function in _NEVER_WAITING))


def compute(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object] = {},
    waits: bool = False,
) -> Any:
    """Issue a function that changes nothing but its `out`. One that `waits` may do anything."""
    before = function.nin if isinstance(function, np.ufunc) else _BEFORE_OUT.get(function.__name__)
    if before is not None and any(isinstance(each, DeviceArray) for each in args[before:]):
        args, outs = args[:before], tuple(args[before:])
        kwargs = {**kwargs, "out": outs[0] if len(outs) == 1 else outs}
    inputs: list[DeviceArray] = []
    named = {name: _operand(value, inputs) for name, value in kwargs.items()}
    run = partial(_quietly, function, *(_operand(each, inputs) for each in args), **named)
    if waits:
        require_current(inputs)
        transfers.require_no_capture(queue_of(), "an operation that waits for its result")
        get_current_stream().synchronize()
    if (out := kwargs.get("out")) is not None:
        run(out=_each(_scratch, named["out"]) if isinstance(out, tuple) else _scratch(out))
        require_current(inputs)
        queue_of().issue(run)
        return out[0] if isinstance(out, tuple) and len(out) == 1 else out
    fresh: list[Cells] = []
    model = run()
    result = _results(model, inputs, fresh)
    if fresh:
        require_current(inputs)
        # The values of one that has waited are right already, and it may not be repeatable.
        queue_of().issue(partial(_store, (lambda: model) if waits else run, fresh))
    return result


def assign(function: Callable[..., object], *args: object) -> None:
    """Issue a function that writes into its arguments."""
    inputs: list[DeviceArray] = []
    operands = [_operand(each, inputs) for each in args]
    require_current(inputs)
    queue_of().issue(partial(_quietly, function, *operands))


def require_current(arrays: Iterable[DeviceArray]) -> None:
    """The simulated devices cannot reach each other's memory."""
    current = get_device_id()
    for array in arrays:
        if (own := array._memory.device_id) != current:
            raise ValueError(f"an array is on device {own}, but the current device is {current}")


def _quietly(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    with np.errstate(all="ignore"):  # A GPU reports no floating-point errors.
        return function(*args, **kwargs)


def _operand(value: object, found: list[DeviceArray]) -> object:
    if isinstance(value, DeviceArray):
        found.append(value)
        return value._cells
    if isinstance(value, np.ndarray):
        if value.ndim:
            raise HostArrayError("a host array cannot be used on the device: upload it first")
        return value.copy()
    return _each(partial(_operand, found=found), value)


def _results(value: object, inputs: Sequence[DeviceArray], fresh: list[Cells]) -> object:
    """NumPy's results as device arrays: views of the inputs, or else `fresh` ones."""
    if not isinstance(value, np.ndarray | np.generic):
        return _each(partial(_results, inputs=inputs, fresh=fresh), value)
    for array in inputs:
        if value is array._cells:
            return array
        if isinstance(value, np.ndarray) and np.may_share_memory(value, array._cells):
            return array._view(value)
    array = _new_like(value)
    fresh.append(array._cells)
    return array


def _store(run: Callable[[], object], targets: Sequence[Cells]) -> None:
    for target, values in zip(targets, _leaves(run()), strict=True):
        target[...] = values


def _leaves(value: object) -> list[object]:
    if isinstance(value, tuple | list):
        return [leaf for each in value for leaf in _leaves(each)]
    return [value] if isinstance(value, np.ndarray | np.generic) else []


def _new_like(model: Cells | np.generic) -> DeviceArray:
    array = object.__new__(DeviceArray)
    array.base = None
    array._allocate_like(np.empty_like(model))
    return array


def _scratch(cells: Any) -> Cells:
    """Takes what would be written to `cells`, all in one element."""
    return np.ndarray(cells.shape, cells.dtype, bytearray(cells.itemsize), 0, (0,) * cells.ndim)


def _each(convert: Callable[[Any], object], value: object) -> object:
    """A tuple or list with its items converted, and anything else as it is."""
    if isinstance(value, tuple | list):
        items = [*map(convert, value)]
        return items if isinstance(value, list) else tuple(items)
    return value


def _basic(key: object) -> Any:
    """The index that gives a view, of a single cell too. None if the key picks cells by arrays."""
    if isinstance(key, str):
        return key
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, (DeviceArray, *_HOST_INDICES)) for part in parts):
        return None
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _advanced(key: object) -> list[object]:
    """As in CuPy, an index array may be on either side."""
    parts = key if isinstance(key, tuple) else (key,)
    return [DeviceArray(np.array(p)) if isinstance(p, _HOST_INDICES) else p for p in parts]


def _pick(cells: Cells, *index: Any) -> Cells:
    return np.array(cells[index])
