"""Every change that graphdh makes to pystencils and lbmpy while it records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from pystencils.jit import KernelWrapper

from graphdh.adapters.kernels.launch import kernel_patches
from graphdh.adapters.kernels.simulation import SIMULATED_DEVICE, no_gpu_patches
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.frontend.boundaries import boundary_patches, lbmpy_boundary_patches
from graphdh.frontend.periodicity import periodicity_class, periodicity_patches
from graphdh.frontend.timeloop import timeloop_patches
from graphdh.recording.launches import call_directly


def _recording_calls(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def call(wrapper: Any, /, **keywords: Any) -> None:
        call_directly(wrapper, keywords)

    return call


def _patches() -> Iterator[Patch]:
    yield Patch(KernelWrapper, "__call__", _recording_calls, "direct kernel calls go unseen")
    yield from kernel_patches()
    yield from no_gpu_patches()
    yield from timeloop_patches()
    yield from boundary_patches()


_PYSTENCILS = PatchSet(_patches)
_LBMPY = PatchSet(lambda: (*periodicity_patches(), *lbmpy_boundary_patches()))


class Hooks:
    """One holder's claim on the patches. They come out when the last claim is released."""

    def __init__(self) -> None:
        self._held: list[PatchSet] = []
        self._hold(_PYSTENCILS)
        self.follow_imports()

    def follow_imports(self) -> None:
        if self._held and periodicity_class():
            self._hold(_LBMPY)

    def simulate_device(self) -> None:
        self._hold(SIMULATED_DEVICE)

    def release(self) -> None:
        while self._held:
            self._held.pop().release()

    def _hold(self, patches: PatchSet) -> None:
        if patches not in self._held:
            patches.acquire()
            self._held.append(patches)
