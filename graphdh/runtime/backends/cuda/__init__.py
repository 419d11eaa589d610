"""Runs plans on a GPU, through CuPy, with their loops as CUDA graphs.

    plan ──► steps.py ──► batches of launches ──► graphs.py ──► captured once, launched many times
                │                                     ▲
                ╰─► a kernel for each launch ──► compiler.py ──► self_check.py, once for each device

Transfers and kernels for the host stay with stock pystencils, in their place between the batches.
"""

from __future__ import annotations

from graphdh.ir.budget import budget
from graphdh.ir.buffer import Side
from graphdh.ir.program import walk
from graphdh.runtime.backends.cuda.graphs import Launchers
from graphdh.runtime.backends.interface import Code, Stretch


class CudaBackend:
    def __init__(self) -> None:
        self._launchers = Launchers()
        self._faults: list[str] = []

    def supports(self, stretch: Stretch) -> bool:
        """Only whole plans, so none on MPI ranks."""
        ops = [op for op, _ in walk(stretch.plan.body)] if stretch.whole else []
        if not any(effect.buffer.side is Side.DEVICE for op in ops for effect in op.effects):
            return False
        # A run without a GPU does not wait for this import.
        from graphdh.runtime.backends.cuda.steps import require_supported

        for op in ops:
            require_supported(op)
        return True

    def compile(self, stretch: Stretch) -> Code:
        from graphdh.runtime.backends.cuda.code import CudaCode

        with budget(stretch.plan.body):
            return CudaCode(stretch.plan, self._launchers, self._faults)
