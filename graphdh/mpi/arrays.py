"""`dh.cpu_arrays[name]` or `data[field]` on several ranks: a stand-in for the serial array."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from operator import index as integer
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from graphdh.arrays import Array, HostArray, base_of, on_host, set_values
from graphdh.ir.buffer import Buffer
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.meetings import together
from graphdh.mpi.selection import clipped, within

Axes = tuple[range | int, ...]


class GlobalArray(NDArrayOperatorsMixin):
    """Has the serial array's shape and indices.

    Slicing it gives a live view. Each rank makes its own part of an assignment, a `fill` or a `+=`,
    with no message. All else reads it, which is collective and gives every rank a read-only copy.
    """

    def __init__(self, name: str, local: Array, buffer: Buffer, axes: Axes | None = None) -> None:
        """The script does not see a buffer's added layers. `axes` select a view, and count them."""
        block = buffer.block
        assert block
        self._name, self._local, self._buffer = name, local, buffer
        self._block, self._layers = block, buffer.ghost_layers
        spare = [whole - mine for whole, mine in zip(block.domain, block.shape, strict=True)]
        spare += [0] * (len(local.shape) - len(spare))
        self._all = tuple(range(n + more) for n, more in zip(local.shape, spare, strict=True))
        ends = zip_longest(self._all, buffer.added_layers, fillvalue=(0, 0))
        self._serial = tuple(range(below, len(axis) - above) for axis, (below, above) in ends)
        self._axes = self._serial if axes is None else axes
        self.shape = tuple(len(axis) for axis in self._axes if isinstance(axis, range))
        self.ndim, self.size, self.dtype = len(self.shape), int(np.prod(self.shape)), local.dtype

    @property
    def base(self) -> object:
        """By this, the recorder knows it for the handling's array."""
        return base_of(self._local)

    def held(self) -> Array:
        """This rank's array."""
        if self._axes != self._serial:
            raise NotDistributable(f"under MPI, pass the whole of {self._name!r} and no view of it")
        return self._local

    def __getitem__(self, index: Any) -> Any:
        view = self._view(index)
        if view is None:
            return self._gathered()[_plain(index)]
        return view if view.ndim else view._gathered()[()]

    def __setitem__(self, index: Any, value: ArrayLike | GlobalArray) -> None:
        if (view := self._view(index)) is not None:
            view._mine()[...] = view._part_of(value)
        else:
            whole = self._gathered().copy()
            whole[_plain(index)] = _plain(value)
            self._set(whole)

    def _set(self, values: HostArray) -> None:
        """From an array on the host, wherever this one is."""
        if (mine := self._mine()).size:
            set_values(mine, np.asarray(self._part_of(values)))

    def fill(self, value: complex) -> None:
        self._mine().fill(value)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Sequence[Any] = (), **keywords: Any
    ) -> Any:
        target = out[0] if len(out) == 1 and method == "__call__" else None
        if isinstance(target, GlobalArray):
            where = {key: target._part_of(keywords[key]) for key in keywords.keys() & {"where"}}
            ufunc(*map(target._part_of, inputs), out=target._mine(), **keywords | where)
            return target
        if method == "at":  # NumPy would write into the read-only copy.
            raise NotDistributable(
                f"under MPI, assign to {self._name!r} in place of using ufunc.at"
            )
        keywords |= {"out": out} if out else {}
        return getattr(ufunc, method)(*_plain(inputs), **_plain(keywords))

    def __array_function__(
        self,
        function: Callable[..., object],
        _: object,
        arguments: Sequence[Any],
        keywords: Mapping[str, object],
    ) -> object:
        if function is np.copyto and arguments[0] is self and not keywords:
            self[...] = arguments[1]
            return None
        return function(*_plain(arguments), **_plain(keywords))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        return self._gathered().astype(dtype or self.dtype, copy=bool(copy))

    def __getattr__(self, name: str) -> object:
        if name in ("get", "set") and not isinstance(self._local, np.ndarray):  # CuPy's
            return self._set if name == "set" else partial(np.array, self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self._gathered(), name)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[object]:
        return iter(self._gathered()) if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._gathered())

    def __str__(self) -> str:
        return str(self._gathered())

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return np.array, (self._gathered(),)

    def __repr__(self) -> str:
        return f"<{self._name!r} of shape {self.shape}, distributed over the MPI ranks>"

    def _view(self, index: object) -> GlobalArray | None:
        """None unless the index is of slices and integers alone."""
        parts = list(index if isinstance(index, tuple) else (index,))
        gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        del parts[gap : gap + 1]
        if not all(type(part) in (slice, int) or isinstance(part, np.integer) for part in parts):
            return None
        if len(parts) > self.ndim:
            raise IndexError(f"too many indices for {self!r}")
        parts[gap:gap] = [slice(None)] * (self.ndim - len(parts))
        each = iter(part if isinstance(part, slice) else integer(part) for part in parts)
        axes = (axis[next(each)] if isinstance(axis, range) else axis for axis in self._axes)
        return GlobalArray(self._name, self._local, self._buffer, tuple(axes))

    def _shares(self, owned: bool = False) -> list[tuple[range, range, range]]:
        """For each axis of the array: the indices selected, those of them here, and all here."""
        held = (*self._block.held(self._layers), *self._all[len(self._block.domain) :])
        bounds = (*self._block.owned(self._layers), *held[len(self._block.domain) :])
        selected = (a if isinstance(a, range) else range(a, a + 1) for a in self._axes)
        return [
            (axis, clipped(axis, own if owned else here), here)
            for axis, here, own in zip(selected, held, bounds, strict=True)
        ]

    def _mine(self, owned: bool = False) -> HostArray:
        """The selected cells that are here. An integer index leaves an axis of length 1 or 0."""
        shares = self._shares(owned)
        mine: HostArray = self._local[tuple(within(here, held) for _, here, held in shares)]
        return mine

    def _gathered(self) -> HostArray:
        shares = self._shares(owned=True)
        place = tuple(within(here, selected) for selected, here, _ in shares)
        whole = np.empty([len(selected) for selected, _, _ in shares], self.dtype)
        ranks = together(f"a read of {self._name!r}", self._axes)
        for where, values in ranks.allgather((place, on_host(self._mine(owned=True)).copy())):
            whole[where] = values
        whole.flags.writeable = False
        return whole.reshape(self.shape)

    def _part_of(self, value: ArrayLike | GlobalArray) -> ArrayLike:
        """What of an operand belongs to this rank's cells."""
        if isinstance(value, GlobalArray):
            axes = len(self._block.domain)
            places = [(a._block, a._all[:axes], a._axes[:axes], a.shape) for a in (self, value)]
            if places[0] == places[1]:
                return value._mine().reshape(self._mine().shape)
            value = value._gathered()
        if np.isscalar(value):
            return value
        shares = self._shares()
        spread = np.broadcast_to(value, self.shape).reshape([len(share[0]) for share in shares])
        return spread[tuple(within(here, selected) for selected, here, _ in shares)]


def local_array(value: object) -> object:
    """This rank's array for a stand-in, and anything else as it is."""
    return value.held() if isinstance(value, GlobalArray) else value


def local_arrays(keywords: dict[str, object]) -> dict[str, object]:
    return {name: local_array(value) for name, value in keywords.items()}


def _plain(value: Any) -> Any:
    """With a gathered copy for each stand-in, in tuples, lists and dictionaries too."""
    if isinstance(value, GlobalArray):
        return value._gathered()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (tuple, list) else value
