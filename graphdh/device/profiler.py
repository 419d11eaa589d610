"""Stands in for the module `cupyx.profiler`. No profiler listens, and all times are the host's."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphdh.device.missing import lacking
from graphdh.device.streams import Device, Event

__getattr__ = lacking("cupyx.profiler")

profile = nullcontext


@contextmanager
def time_range(
    message: str | None = None,
    color_id: int | None = None,
    argb_color: int | None = None,
    sync: bool = False,
) -> Iterator[None]:
    wait = Device().synchronize if sync else lambda: None
    wait()
    try:
        yield
    finally:
        wait()


class _Times(NamedTuple):
    """In seconds, for each call."""

    name: str
    cpu_times: NDArray[np.float64]
    gpu_times: NDArray[np.float64]
    """A row for each device."""

    def __str__(self) -> str:
        issued, done = 1e6 * self.cpu_times.mean(), 1e6 * self.gpu_times.mean()
        return f"{self.name}: CPU {issued:.1f} us, simulated device {done:.1f} us"


def benchmark(
    func: Callable[..., object],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] = {},
    n_repeat: int = 10_000,
    *,
    name: str | None = None,
    n_warmup: int = 10,
    max_duration: float = math.inf,
    devices: Sequence[int] | None = None,
) -> _Times:
    cards = [Device(number) for number in devices] if devices else [Device()]

    def timed() -> tuple[float, float]:
        """Until the call has returned, and until its work is done."""
        start = perf_counter()
        func(*args, **kwargs)
        issued = perf_counter()
        for card in cards:
            with card:
                (end := Event()).record()
                end.synchronize()
        return issued - start, perf_counter() - start

    for _ in range(n_warmup):
        timed()
    deadline, times = perf_counter() + max_duration, [timed()]
    while len(times) < n_repeat and perf_counter() < deadline:
        times.append(timed())
    issued, done = np.array(times).T
    return _Times(name or func.__name__, issued, np.tile(done, (len(cards), 1)))
