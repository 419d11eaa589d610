"""One rank's arrays: how they are described, lent, computed on and exchanged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from threading import get_ident
from typing import Any
from weakref import WeakSet, proxy

import numpy as np

from graphdh.adapters.distributed import kernels
from graphdh.adapters.distributed.exchange import exchange
from graphdh.adapters.kernels.launch import Passed
from graphdh.adapters.kernels.signature import signature
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.frontend.boundaries import index_lists
from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Name, Origin
from graphdh.mpi.arrays import GlobalArray
from graphdh.mpi.decomposition import NotDistributable
from graphdh.recording.recorder import Recorder
from graphdh.recording.storage import memory_of
from graphdh.recording.store import Arrays, Store

_STORES: WeakSet[DistributedStore] = WeakSet()


class DistributedStore(Store):
    block: Block
    custom_data: tuple[Mapping[str, Any], ...] = ()

    def __init__(self, recorder: Recorder, fields: Mapping[str, Any]) -> None:
        super().__init__(recorder, fields)
        self.exchange = partial(exchange, proxy(self))
        _STORES.add(self)

    def _describe(self, name: Name, array: Any, origin: Origin) -> Buffer:
        if origin is Origin.FOREIGN:
            raise NotDistributable(
                f"under MPI, {name.array!r} cannot be replaced by an array of the script's. "
                f"Copy the values: dh.cpu_arrays[{name.array!r}][...] = values"
            )
        if not isinstance(memory_of(array), np.ndarray):
            raise NotDistributable("under MPI, GPU arrays exist only on the simulated device")
        buffer, block = super()._describe(name, array, origin), self.block
        for axis in block.split:
            if (thinnest := block.domain[axis] // block.grid[axis]) < buffer.ghost_layers:
                raise NotDistributable(
                    f"too many ranks: {name.array!r} has {buffer.ghost_layers} ghost layers, and "
                    f"a block is only {thinnest} thick. Use fewer ranks"
                )
        return replace(buffer, block=block)

    def unwrapped(self, keywords: dict[str, Any]) -> dict[str, Any]:
        return {name: _held(value) for name, value in keywords.items()}

    def executable(
        self, wrapper: Any, passed: Mapping[str, Passed], given: Mapping[str, Any]
    ) -> tuple[Any, Callable[..., None]]:
        if not any(each.buffer.block for each in passed.values()):
            return super().executable(wrapper, passed, given)
        for name in compiled(wrapper).index_lists:
            if self.block.split and not self._is_boundary_list(given.get(name)):
                raise NotDistributable(
                    f"under MPI, a kernel cannot visit the script's own index list {name!r}, "
                    "which names cells of the whole domain. Use a boundary handling, or a mask"
                )
        return kernels.executable(wrapper, passed)

    def _is_boundary_list(self, entries: Any) -> bool:
        data = (each for side in self.custom_data for each in side.values())
        return any(entries is listed for each in data for _, listed in index_lists(each))


def prepare(wrapper: Any) -> None:
    """Compile a kernel for each handling that has its arrays, so that no time step pays for it."""
    kernel = wrapper.kernel
    takes = signature(kernel)
    names = {field.name for field in kernel.get_fields()} - takes.index_lists
    for store in _STORES:
        shelf = store.shelves[takes.side]
        if names and names <= shelf.keys():
            passed = {n: Passed(shelf[n].buffer, shelf[n].buffer, False, None) for n in names}
            with suppress(Exception):  # It may be meant for other arrays. If not, its call raises.
                kernels.local_kernel(wrapper, passed)


class DistributedArrays(Arrays):
    """`cpu_arrays` or `gpu_arrays`, whose entries stand for the serial arrays."""

    _store: DistributedStore

    def __getitem__(self, name: str) -> Any:
        store, local = self._store, super().__getitem__(name)
        plain = store.trusted == get_ident() or not store.block.split
        return (
            local if plain or self._detached is not None else GlobalArray(name, local, store.block)
        )

    def __setitem__(self, name: str, array: Any) -> None:
        super().__setitem__(name, _held(array))

    __setattr__ = __setitem__


def _held(value: Any) -> Any:
    return value.held() if isinstance(value, GlobalArray) else value
