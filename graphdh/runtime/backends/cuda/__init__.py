"""Runs plans on a GPU, through CuPy, with their loops as CUDA graphs.

    plan ──► steps.py ──► batches of launches ──► graphs.py ──► captured once, launched many times
                │                                     ▲
                ╰─► a kernel for each launch ──► compiler.py ──► self_check.py, once for each device

Transfers and kernels for the host stay with stock pystencils, in their place between the batches.

On MPI ranks each stretch between two messages is one batch. The host issues it and goes on, so the
device computes the interior while the host waits for its neighbours. Messages are packed and
unpacked on the same stream, which is all the order that they need:

    host      pack, send ── issue ── wait for the neighbours ── unpack ── issue
    device    gather ────── wrap, interior ──────────────────── scatter ── rim
"""

from __future__ import annotations

from graphdh.ir.budget import budget
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Op
from graphdh.ir.program import walk
from graphdh.runtime.backends.cuda.graphs import Launchers
from graphdh.runtime.backends.interface import Code, Stretch


class CudaBackend:
    def __init__(self) -> None:
        self._launchers = Launchers()
        self._faults: list[str] = []

    def supports(self, stretch: Stretch) -> bool:
        stages = [op for op, _ in walk(stretch.plan.body)] if stretch.whole else stretch.stages
        ops = [stage for stage in stages if isinstance(stage, Op) and not stage.has_peers]
        on_device = (effect.buffer.side is Side.DEVICE for op in ops for effect in op.effects)
        if len(ops) < len(stages) or not any(on_device):
            return False
        # A run without a GPU does not wait for this import.
        from graphdh.runtime.backends.cuda.steps import is_compiled, require_supported

        if not (stretch.whole or all(map(is_compiled, ops))):
            return False
        for op in ops:
            require_supported(op)
        return True

    def compile(self, stretch: Stretch) -> Code:
        from graphdh.runtime.backends.cuda.code import CudaCode

        # Stretches that differ only in their words would else upload those in turn, in every step.
        launchers = self._launchers if stretch.whole else Launchers()
        with budget(stretch.plan.body):
            return CudaCode(stretch, launchers, self._faults)
