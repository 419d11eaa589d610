"""The live objects behind a program's plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Protocol

from graphdh.arrays import Array
from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Kernel
from graphdh.ir.ops import Exchange, Op


class ArrayHandler(Protocol):
    """Makes transfers, as pystencils' `GPUArrayHandler` does."""

    def upload(self, on_device: Array, on_host: Array, /) -> object: ...
    def download(self, on_device: Array, on_host: Array, /) -> object: ...


class DeviceExchange(NamedTuple):
    """An exchange as it was recorded, and the library's kernels for it."""

    op: Exchange
    buffer: Buffer
    run: Callable[[Array], object]

    def serves(self, buffer: Buffer) -> bool:
        layout = attrgetter("side", "shape", "value_shape", "dtype")
        return bool(layout(buffer) == layout(self.buffer))


@dataclass(frozen=True)
class Resources:
    arrays: Mapping[Buffer, Array]
    """A NumPy array for each host buffer; a CuPy array for each device buffer."""
    kernels: Mapping[Kernel, Callable[..., None]]
    array_handler: ArrayHandler | None = None
    """Needed only by a program with transfers."""
    on_external: Callable[[Op], None] | None = None
    """Stands in for the script at each external op, such as a view or a gather."""
    exchanges: Sequence[DeviceExchange] = ()
    with_peers: Callable[[Exchange, Array], Callable[[], object]] | None = None
    """Binds an exchange between ranks to its array. Needed only to run one as it was recorded."""
