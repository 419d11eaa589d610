"""Kernel calls on arrays that no container holds: `kernel(src=a, dst=b)`.

The script may use such arrays between any two calls. So each call runs at once, and is recorded
after a `held view` of each array. Only a `TimeLoop` shows that nothing happens in between, and can
be replayed.

There are no names to swap. After `a, b = b, a` the same line simply passes other buffers, which
makes it another call, and the loop rolls with a period of two steps.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol, cast

from pystencils.jit import KernelWrapper

from graphdh.adapters.container import Container
from graphdh.adapters.kernel_calls import (
    ON_BARE_ARRAYS,
    arrays_among,
    bind,
    call_kernel,
    fixed_among,
    recognise,
    scalars_among,
)
from graphdh.adapters.kernels.wrapper import Compiled, compiled
from graphdh.arrays import Array, is_array
from graphdh.recording.call import Call, Scalars
from graphdh.recording.foreign import Part
from graphdh.recording.foreign_writes import ForeignWrites
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.memory import locate
from graphdh.recording.recorder import NotCapturable, Recorder, is_capturing
from graphdh.recording.sites import user_frame

_MISSING = cast("Array", None)
_NO_SCALARS: Scalars = {}


class _Line:
    """What one instruction's calls of one kernel have come to."""

    __slots__ = ("calls", "grids", "invoke", "kernel")

    def __init__(self, wrapper: KernelWrapper) -> None:
        self.kernel = compiled(wrapper)
        self.grids = [name for name in self.kernel.arrays if name not in self.kernel.index_lists]
        self.invoke = self.kernel.invoke(wrapper)
        self.calls: dict[Hashable, tuple[Call, ...]] = {}
        """The views and then the launch, by the arrays and the scalars that are part of the op."""


class BareArrays(Container):
    """A container without names. It only gives a number to the buffers that it meets first."""

    def __init__(self, recorder: Recorder, compares: bool) -> None:
        """If it `compares` values, the trace says whether the script writes between the calls."""
        super().__init__(recorder, {})
        self._writes = ForeignWrites(self) if compares else None
        self._lines: InstructionCache[_Line] = InstructionCache(recorder.epoch)

    def run(self, wrapper: KernelWrapper, keywords: Mapping[str, object]) -> bool:
        """Make and record the call, in a few microseconds once the line has made it before.

        False, with nothing done, if a container has one of the arrays, if stock may refuse an
        argument, or if a loop is being captured.
        """
        recorder, arrays = self.recorder, cast("Mapping[str, Array]", keywords)
        with self.lock:
            line = self._lines.at(user_frame(), wrapper) or self._lines.put(wrapper, _Line(wrapper))
            kernel, known = line.kernel, recorder.foreign.known
            scalars = scalars_among(kernel, keywords) if kernel.scalars else _NO_SCALARS
            if scalars is None or is_capturing():
                return False
            key: tuple[Hashable, ...] = ()
            given: dict[Part, Array] = {}
            for field in line.grids:
                array = arrays.get(field, _MISSING)
                if not (part := known(array) or self._part(kernel, field, array)):
                    return False
                key += (part,)
                given[part] = array
            for field in kernel.index_lists:
                if not is_array(array := arrays.get(field, _MISSING)):
                    return False
                key += (bind(self, kernel, field, array),)
            if fixed := scalars and fixed_among(kernel, scalars):
                key += tuple(fixed.items())
                scalars = {name: value for name, value in scalars.items() if name not in fixed}
            calls = line.calls.get(key)
            if calls is None:
                calls = line.calls[key] = self._recognise(wrapper, keywords, given, fixed)
            # `==` takes -0.0 for 0.0.
            if scalars and (scalars != calls[-1].scalars or 0 in scalars.values()):
                recorder.assign(calls[-1], scalars)
            if self._writes:
                calls = *self._writes.compare(calls, given), *calls
            recorder.run_beside_queue(calls, line.invoke, keywords, ON_BARE_ARRAYS)
            if self._writes:
                self._writes.copy(given)
            return True

    def _part(self, kernel: Compiled, field: str, array: object) -> Part | None:
        if not is_array(array) or locate(array):
            return None
        return self.recorder.foreign.part(array, self.number, field, kernel.dimensions.get(field))

    def _recognise(
        self,
        wrapper: KernelWrapper,
        keywords: Mapping[str, object],
        parts: Mapping[Part, Array],
        fixed: Scalars,
    ) -> tuple[Call, ...]:
        given = arrays_among(wrapper, keywords)
        bound = {field: bind(self, compiled(wrapper), field, each) for field, each in given.items()}
        found = recognise(self, wrapper, {}, given, bound, fixed)
        if self._writes:
            return *self._writes.views(found.call, parts), found.call
        return *found.views, found.call


class Guard(Protocol):
    """It raises to refuse a trace's calls on bare arrays."""

    def before_call(self) -> None: ...
    def at_end(self) -> None: ...


class BareCalls:
    """Those of one trace. A trace that has none gets no container for them."""

    def __init__(self, recorder: Recorder, compares: bool, guard: Guard | None) -> None:
        self._recorder, self._compares, self.guard = recorder, compares, guard
        self._table: BareArrays | None = None
        self._in_time_loop = False
        self.repeat: Callable[[KernelWrapper, Mapping[str, object]], bool] = lambda *_: False
        """Makes the call if it is plainly one of these, and says whether it did."""

    @property
    def table(self) -> BareArrays:
        with self._recorder.lock:
            if self._table is None:
                self._table = BareArrays(self._recorder, self._compares)
                self.repeat = self.repeat if self.guard else self._table.run
            return self._table

    def call(self, wrapper: KernelWrapper, keywords: dict[str, object]) -> None:
        if is_capturing() and not self._in_time_loop:
            # The block's own lines, such as `a, b = b, a`, would not be repeated with it.
            raise NotCapturable(NOT_IN_CAPTURE)
        if self.guard:
            self.guard.before_call()
        if not self.table.run(wrapper, keywords):
            call_kernel(self.table, wrapper, keywords, named={})

    @contextmanager
    def in_time_loop(self) -> Iterator[None]:
        """While a `TimeLoop` is captured. It has bound its arrays for good."""
        before, self._in_time_loop = self._in_time_loop, True
        try:
            yield
        finally:
            self._in_time_loop = before


NOT_IN_CAPTURE = "dh.capture() cannot hold a kernel call on no array of the handling"

BARE_CALLS: list[BareCalls] = []
"""Those of the traces that are open. The last gets the calls."""
