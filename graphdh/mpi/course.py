"""All that one rank keeps of a loop: its agreed iterations, and the code that runs them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

from graphdh.adapters.distributed.kernels import Invocation, storage_of
from graphdh.ir.ops import Launch, Op
from graphdh.ir.program import Fallback
from graphdh.ir.receiving import Phase, receiving_less
from graphdh.ir.totals import counts
from graphdh.mpi import links
from graphdh.mpi.agreement import sending_less, shared_messages
from graphdh.mpi.messages import Messages
from graphdh.mpi.overlap import Receive, Send, Step, arrange
from graphdh.mpi.segment import Segment
from graphdh.planning.plan import Plan
from graphdh.planning.stage import NotNative
from graphdh.runtime.backends.stock import prepare
from graphdh.runtime.libraries import Library
from graphdh.runtime.resources import Resources
from graphdh.runtime.tables import Runtime, runtime_library


class Iteration(NamedTuple):
    actions: list[Callable[[], object]]
    counts: Counter[str]


class Course:
    """Making one is collective. How it then runs its kernels is each rank's own affair."""

    def __init__(self, whole: Sequence[Phase], resources: Resources) -> None:
        self.period = len(whole)
        self._phases = [*sending_less(whole, receiving_less(whole)), *whole]
        self._joins = shared_messages(whole) * 2
        launches = [op for phase in whole for op in phase if isinstance(op, Launch)]
        calls = {op.kernel: resources.kernels[op.kernel] for op in launches}
        self._collective = {
            k for k, call in calls.items() if isinstance(call, Invocation) and call.local.collective
        }
        self.fallbacks: list[Fallback] = []
        self._on_stock = {op.kernel for op in launches if not self._suits_native_code(op)}
        sources = (op.kernel.host_source for op in launches if op.kernel not in self._on_stock)
        compiler = next((source.compiler for source in sources if source), None)
        self._runtime_library = None if compiler is None else runtime_library(compiler)
        self._runtime: Runtime | None = None

    @property
    def libraries(self) -> list[Library]:
        if not self._runtime_library:
            return []
        variants = (segment.variant for segment in self._segments)
        return [self._runtime_library, *(each for v in variants for each in v.libraries)]

    def link(self) -> bool:
        """Whether compiled code is ready. Raises `BuildError` if it never will be."""
        if not self._runtime and self._runtime_library and (loaded := self._runtime_library.load()):
            self._runtime = Runtime(loaded)
        runtime = self._runtime
        return runtime is not None and all(each.variant.link(runtime) for each in self._segments)

    def iterations(self, resources: Resources, native: bool) -> list[Iteration]:
        """One for each trimmed phase, and then one for each whole phase."""
        found = []
        for phase, steps in zip(self._phases, self._native if native else self._stock, strict=True):
            total = counts(op for op in phase if getattr(op, "copies", True))
            launches = (op for op in phase if isinstance(op, Launch))
            total["native_kernel_calls"] = native * sum(map(self._is_native, launches))
            found.append(Iteration(list(self._actions(steps, resources)), total))
        return found

    @cached_property
    def _stock(self) -> list[list[Step | Segment]]:
        return [[*steps] for steps in self._arranged(lambda _: False)]

    @cached_property
    def _native(self) -> list[list[Step | Segment]]:
        return [list(self._segmented(steps)) for steps in self._arranged(self._is_native)]

    @property
    def _segments(self) -> Iterator[Segment]:
        return (step for steps in self._native for step in steps if isinstance(step, Segment))

    def _arranged(self, may_split: Callable[[Launch], bool]) -> Iterator[list[Step]]:
        for phase, joins in zip(self._phases, self._joins, strict=True):
            yield arrange(phase, joins, may_split, self._communicates)

    def _segmented(self, steps: list[Step]) -> Iterator[Step | Segment]:
        for native, run in groupby(steps, self._is_native):
            ops: list[Any] = list(run)
            yield from [Segment(ops)] if native else ops

    def _communicates(self, op: Op) -> bool:
        return isinstance(op, Launch) and op.kernel in self._collective

    def _is_native(self, step: Step) -> bool:
        if isinstance(step, Send | Receive):
            return False
        return step.kernel not in self._on_stock if isinstance(step, Launch) else not _refusal(step)

    def _suits_native_code(self, op: Launch) -> bool:
        """A segment has one thread, and cannot communicate."""
        source = op.kernel.source
        threaded = op.space and source and source.threaded
        if op.kernel in self._collective or (threaded and os.environ.get("OMP_NUM_THREADS") != "1"):
            return False
        if refusal := _refusal(op):
            self.fallbacks.append(refusal)
        return not refusal

    def _actions(
        self, steps: list[Step | Segment], resources: Resources
    ) -> Iterator[Callable[[], object]]:
        arrays = resources.arrays
        for step in steps:
            if isinstance(step, Send):
                messages = Messages(
                    (storage_of(arrays[op.effects[0].buffer]), op.copies) for op in step.exchanges
                )
                yield messages.start
            elif isinstance(step, Receive):
                yield messages.finish
            elif isinstance(step, Segment):
                assert self._runtime
                yield step.bound(self._runtime, arrays)
                yield from (note for op in step.ops for note in _link_notes(op, resources))
            else:
                yield prepare(step, resources)


def _refusal(op: Op) -> Fallback | None:
    try:
        Plan([op])
    except NotNative as error:
        return Fallback(str(error), error.site)
    return None


def _link_notes(op: Op, resources: Resources) -> Iterator[Callable[[], None]]:
    """What the launch's `Invocation` would have told `links`."""
    if isinstance(op, Launch) and isinstance(call := resources.kernels[op.kernel], Invocation):
        buffers = {argument.field: argument.effect.buffer for argument in op.arguments}
        for field, cells in call.local.link_notes(op).items():
            yield partial(links.note, storage_of(resources.arrays[buffers[field]]), cells)
