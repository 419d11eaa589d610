"""Copies between the host and a device.

The host waits for a copy from or to ordinary memory. A copy from or to pinned memory runs when its
turn comes, so the host must not touch that memory before. The one exception is an upload on the
default stream, which reads at once: scripts that use no streams rely on that.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphdh.device.memory import HOST, allocation_at
from graphdh.device.work import Queue


def upload(cells: NDArray[Any], host: NDArray[Any], queue: Queue) -> None:
    require_no_capture(queue, "an upload")
    source = None if queue is queue.card.default else _pinned(host, cells)
    queue.issue(partial(np.copyto, cells, host.copy("K") if source is None else source))


def download(cells: NDArray[Any], host: NDArray[Any], queue: Queue) -> None:
    require_no_capture(queue, "a download")
    if not host.flags.writeable:
        raise ValueError("the host array is read-only")
    target = _pinned(host, cells)
    queue.issue(partial(np.copyto, host if target is None else target, cells))
    if target is None:
        queue.drain()


def require_no_capture(queue: Queue, what: str) -> None:
    if queue.capture:
        raise RuntimeError(f"the current stream is capturing, so {what} is not allowed")


def _pinned(host: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any] | None:
    """The same memory, if it is pinned and needs no reordering, without holding on to `host`."""
    ours, theirs, address = cells.flags, host.flags, host.ctypes.data
    is_alike = theirs.c_contiguous if ours.c_contiguous else theirs.f_contiguous
    found = allocation_at(address) if is_alike and host.size else None
    if found is None or found.device_id != HOST:
        return None
    return np.ndarray(host.shape, host.dtype, found.storage, address - found.ptr, host.strides)
