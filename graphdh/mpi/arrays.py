"""`dh.cpu_arrays[name]` on several ranks: the serial array, as far as no rank needs another's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import index as integer
from typing import NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike

from graphdh.arrays import Array, HostArray, base_of
from graphdh.ir.block import Block
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.selection import clipped, within


class GlobalArray(NDArrayOperatorsMixin):
    """Has the serial array's shape and indices. Each rank makes its own part of a write.

    It takes slices, assignment, `fill`, `np.copyto` and operators such as `+=`. Reading raises.
    """

    def __init__(
        self, name: str, local: Array, block: Block, axes: tuple[range | int, ...] | None = None
    ) -> None:
        self._name, self._local, self._block = name, local, block
        spare = [whole - mine for whole, mine in zip(block.domain, block.shape, strict=True)]
        spare += [0] * (len(local.shape) - len(spare))
        self._all = tuple(range(n + more) for n, more in zip(local.shape, spare, strict=True))
        self._axes = self._all if axes is None else axes
        self.shape = tuple(len(axis) for axis in self._axes if isinstance(axis, range))
        self.ndim, self.size, self.dtype = len(self.shape), int(np.prod(self.shape)), local.dtype

    @property
    def base(self) -> object:
        """By this, the recorder knows it for the handling's array."""
        return base_of(self._local)

    def held(self) -> Array:
        """This rank's array."""
        if self._axes != self._all:
            raise NotDistributable(f"under MPI, pass the whole of {self._name!r} and no view of it")
        return self._local

    def __getitem__(self, index: object) -> GlobalArray:
        parts = iter(self._expanded(index))
        axes = (axis[next(parts)] if isinstance(axis, range) else axis for axis in self._axes)
        return GlobalArray(self._name, self._local, self._block, tuple(axes))

    def __setitem__(self, index: object, value: ArrayLike | GlobalArray) -> None:
        target = self[index]
        target._mine()[...] = target._part_of(value)

    def fill(self, value: complex) -> None:
        self._mine().fill(value)

    def __array_ufunc__(
        self,
        ufunc: np.ufunc,
        method: str,
        *inputs: ArrayLike,
        out: Sequence[object] = (None,),
        **keywords: object,
    ) -> GlobalArray:
        target, *others = out
        if method != "__call__" or others or keywords or not isinstance(target, GlobalArray):
            self._refuse()
        ufunc(*map(target._part_of, inputs), out=target._mine())
        return target

    def __array_function__(
        self,
        function: Callable[..., object],
        _: object,
        arguments: Sequence[ArrayLike],
        keywords: Mapping[str, object],
    ) -> None:
        if function is not np.copyto or arguments[0] is not self or keywords:
            self._refuse()
        self[...] = arguments[1]

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self._refuse()

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self._name!r} of shape {self.shape}, distributed over the MPI ranks>"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotDistributable(
            f"under MPI, no rank holds all of {self._name!r}: this way it can only be sliced and "
            f"assigned to. Use dh.gather_array({self._name!r}), or the blocks of dh.iterate()"
        )

    __array__ = __bool__ = __float__ = __int__ = __iter__ = __format__ = __reduce_ex__ = _refuse

    def _expanded(self, index: object) -> list[slice | int]:
        parts = list(index if isinstance(index, tuple) else (index,))
        gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        del parts[gap : gap + 1]
        if len(parts) > self.ndim:
            raise IndexError(f"too many indices for {self!r}")
        if not all(type(part) in (slice, int) or isinstance(part, np.integer) for part in parts):
            self._refuse()
        parts[gap:gap] = [slice(None)] * (self.ndim - len(parts))
        return [part if isinstance(part, slice) else integer(part) for part in parts]

    def _shares(self) -> Iterator[tuple[range, range, range]]:
        """For each axis of the array: the indices selected, those of them here, and all here."""
        starts = (*self._block.offset, *(0 for _ in self._axes))
        for axis, start, length in zip(self._axes, starts, self._local.shape, strict=False):
            selected = axis if isinstance(axis, range) else range(axis, axis + 1)
            held = range(start, start + length)
            yield selected, clipped(selected, held), held

    def _mine(self) -> HostArray:
        """The selected cells that are here. An integer index leaves an axis of length 1 or 0."""
        mine: HostArray = self._local[tuple(within(here, held) for _, here, held in self._shares())]
        return mine

    def _part_of(self, value: ArrayLike | GlobalArray) -> ArrayLike:
        """What of an operand belongs to this rank's cells."""
        if isinstance(value, GlobalArray):
            axes = len(self._block.domain)
            places = [(a._block, a._all[:axes], a._axes[:axes], a.shape) for a in (self, value)]
            return value._mine() if places[0] == places[1] else value._refuse()
        if np.isscalar(value):
            return value
        shares = list(self._shares())
        spread = np.broadcast_to(value, self.shape).reshape([len(share[0]) for share in shares])
        return spread[tuple(within(here, selected) for selected, here, _ in shares)]
