"""The live objects behind a program's plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from graphdh.arrays import Array
from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Kernel
from graphdh.ir.ops import Op


class ArrayHandler(Protocol):
    """Makes transfers, as pystencils' `GPUArrayHandler` does."""

    def upload(self, on_device: Array, on_host: Array, /) -> object: ...
    def download(self, on_device: Array, on_host: Array, /) -> object: ...


@dataclass(frozen=True)
class Resources:
    arrays: Mapping[Buffer, Array]
    """A NumPy array for each host buffer; a CuPy or simulated array for each device buffer."""
    kernels: Mapping[Kernel, Callable[..., None]]
    array_handler: ArrayHandler | None = None
    """Needed only by a program with transfers."""
    on_external: Callable[[Op], None] | None = None
    """Stands in for the script at each external op, such as a view or a gather."""
