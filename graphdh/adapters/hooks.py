"""Every change that graphdh makes to pystencils and lbmpy while it records."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from graphdh.adapters.boundaries import boundary_patches, lbmpy_boundary_patches
from graphdh.adapters.direct_calls import direct_call_patch
from graphdh.adapters.gpu.arguments import argument_patches
from graphdh.adapters.gpu.handler import handler_patches
from graphdh.adapters.gpu.simulation import SIMULATED_DEVICE, no_gpu_patches
from graphdh.adapters.gpu.streams import stream_patches
from graphdh.adapters.kernels.launch import kernel_patches
from graphdh.adapters.lbmpy_runs import lbmpy_run_patches
from graphdh.adapters.patches import Patch, PatchSet
from graphdh.adapters.periodicity import periodicity_class, periodicity_patches
from graphdh.adapters.time_loop import time_loop_patches

_CUPY = sys.modules.get("cupy")
"""pystencils has imported it, if it is installed."""


def _patches() -> Iterator[Patch]:
    yield direct_call_patch()
    yield from kernel_patches()
    yield from no_gpu_patches()
    yield from argument_patches()
    yield from handler_patches()
    yield from stream_patches(_CUPY) if _CUPY else ()
    yield from time_loop_patches()
    yield from boundary_patches()


_PYSTENCILS = PatchSet(_patches)
_LBMPY = PatchSet(lambda: (*periodicity_patches(), *lbmpy_boundary_patches(), *lbmpy_run_patches()))


class Hooks:
    """One holder's claim on the patches. They come out when the last claim is released."""

    def __init__(self) -> None:
        self._held: list[PatchSet] = []
        self.hold(_PYSTENCILS)
        self.follow_imports()

    def follow_imports(self) -> None:
        """Patch lbmpy, if the script has imported it by now."""
        if self._held and periodicity_class():
            self.hold(_LBMPY)

    def simulate_device(self) -> None:
        self.hold(SIMULATED_DEVICE)

    def hold(self, patches: PatchSet) -> None:
        if patches not in self._held:
            patches.acquire()
            self._held.append(patches)

    def release(self) -> None:
        while self._held:
            self._held.pop().release()
