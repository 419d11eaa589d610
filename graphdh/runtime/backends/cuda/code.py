"""A whole plan, or a stretch between two messages, as the `cuda` back end runs it."""

from __future__ import annotations

from functools import partial

import numpy as np

from graphdh.codegen.cpp.scalars import scalar_types
from graphdh.gpu import Gpu, gpu_of
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Launch, Op
from graphdh.ir.program import Fallback, walk
from graphdh.planning.launches import DeviceOp
from graphdh.planning.messages import Message
from graphdh.planning.stage import Stage
from graphdh.runtime.backends.cuda import self_check
from graphdh.runtime.backends.cuda.compiler import Compilation, function
from graphdh.runtime.backends.cuda.execution import Execution
from graphdh.runtime.backends.cuda.graphs import Launchers
from graphdh.runtime.backends.cuda.steps import Steps, is_compiled
from graphdh.runtime.backends.interface import Action, Code, Faulty, Run, Stretch, Unfit
from graphdh.runtime.libraries import BuildError
from graphdh.runtime.resources import Resources

_BESIDE_A_GPU = (
    "kernel {!r} runs on the host, in a loop that also uses a GPU; create it for the GPU, "
    "or give it a loop of its own"
)


class CudaCode(Code):
    def __init__(self, stretch: Stretch, launchers: Launchers, faults: list[str]) -> None:
        """`faults` has what any code of this back end has got wrong. One is enough to end it."""
        self._body = body = [stage for stage in stretch.stages if not isinstance(stage, Message)]
        self._is_whole, self._least_rounds = stretch.whole, stretch.plan.least_rounds
        self._launchers, self._faults = launchers, faults
        self._maker = Steps()
        self._steps = self._maker.of(body)
        self._kernels = sorted({(unit.name, unit.text) for unit in self._maker.units.values()})
        ops = [op for op, _ in walk(body)]
        compiled = list(filter(is_compiled, ops))
        self._types = {op.slot: _scalar_types(op) for op in compiled if op.slot is not None}
        self._buffers = {effect.buffer for op in compiled for effect in op.effects}
        sites = (op.site for op in compiled if op.site)
        self.site = min(sites, key=lambda site: (site.file, site.line), default=None)
        on_host = (op for op in ops if isinstance(op, Launch) and op.kernel.side is Side.HOST)
        causes = (Fallback(_BESIDE_A_GPU.format(op.kernel.name), op.site) for op in on_host)
        self.left_to_stock = tuple(dict.fromkeys(causes))
        self._gpu: Gpu | None = None
        self._compilation: Compilation | None = None

    def is_native(self, op: Op) -> bool:
        return is_compiled(op)

    def aim_at(self, resources: Resources) -> None:
        self._gpu = next(filter(None, map(gpu_of, resources.arrays.values())), None)

    def link(self) -> bool:
        if self._compilation:
            return self._compilation.is_done()
        # Code that has been checked is in CuPy's cache, and takes no time to speak of.
        return not self._gpu or self_check.has_passed(self._gpu, self._kernels)

    def build(self) -> None:
        if self._gpu and not self._compilation:
            self._compilation = Compilation(self._gpu, self._kernels)

    def wait(self, seconds: float) -> None:
        if self._compilation:
            self._compilation.wait(seconds)

    def bind(self, run: Run) -> list[Action]:
        if not self._is_whole and any(site.varies for site in run.sites):
            # Each stretch would count a slot's rows apart.
            raise Unfit("a scalar changes within a loop that sends messages; keep it constant")
        gpu = self._device(run.resources)
        if self._faults:
            raise Faulty(self._faults[0])
        try:
            for name, text in self._kernels:
                function(gpu, text, name)
            if not self_check.has_passed(gpu, self._kernels):
                self._check(gpu, run)
        except BuildError as error:
            raise Faulty(str(error)) from None
        execution = Execution(gpu, run, self._launchers, self._types, self._least_rounds)
        return [partial(execution.run if self._is_whole else execution.start, self._steps)]

    def _device(self, resources: Resources) -> Gpu:
        """Raises `Unfit` unless one device has all the arrays, as they are described."""
        gpus = set()
        for buffer in self._buffers:
            array = resources.arrays[buffer]
            gpus.add(gpu_of(array))
            is_as_described = array.strides == buffer.strides or not buffer.nbytes
            if array.shape != buffer.shape + buffer.value_shape or not is_as_described:
                raise Unfit(f"{buffer.array!r} has been reshaped in place; reshape a view of it")
        gpu, *others = gpus
        if others or not gpu:
            raise Unfit("the loop's kernels use arrays of several devices; give each its own loop")
        return gpu

    def _check(self, gpu: Gpu, run: Run) -> None:
        body = self_check.first_period(self._body)

        def natively(on_copies: Run) -> None:
            Execution(gpu, on_copies, Launchers(), self._types).run(self._maker.of(body))

        if difference := self_check.difference(
            gpu, body, run, natively, has_parts=not self._is_whole
        ):
            self._faults.append(
                f"graphdh's GPU code gave other results than stock's kernels ({difference}); "
                "please report this"
            )
            raise Faulty(self._faults[0])
        self_check.note_passed(gpu, self._kernels)


def _scalar_types(op: DeviceOp) -> dict[str, np.dtype[np.generic]]:
    function = op.kernel.cell_function if isinstance(op, Launch) else None
    return scalar_types(Stage(op), function.source if function else None)
