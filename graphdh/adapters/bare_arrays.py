"""Kernel calls on arrays that no container holds: `kernel(src=a, dst=b)`.

Each call is recorded after a `held view` of each array that the script may have used since the last
call on it. While the watcher shows that it does not, there are no views, and the calls may wait.
Otherwise each runs at once, beside the queue, and only a `TimeLoop` of them can be replayed.

There are no names to swap. After `a, b = b, a` the same line simply passes other buffers, which
makes it another call, and the loop rolls with a period of two steps.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol, cast

from pystencils.jit import KernelWrapper

from graphdh.adapters.container import Container
from graphdh.adapters.kernel_calls import (
    ON_BARE_ARRAYS,
    arrays_among,
    bind,
    call_kernel,
    fixed_among,
    has_plain_scalars,
    recognise,
    scalars_among,
)
from graphdh.adapters.kernels.wrapper import Compiled, compiled
from graphdh.arrays import Array, is_array
from graphdh.ir.buffer import Buffer
from graphdh.recording.call import Call, Scalars
from graphdh.recording.call_path import NO_ARRAYS, NotCapturable
from graphdh.recording.foreign import Part, whole_of
from graphdh.recording.foreign_writes import ForeignWrites
from graphdh.recording.instructions import InstructionCache
from graphdh.recording.memory import locate
from graphdh.recording.recorder import Recorder, is_capturing
from graphdh.recording.watching.watcher import WATCHER

_MISSING = cast("Array", None)
_NO_SCALARS: Scalars = {}
_MOST_STEADY = 64
_PATIENCE, _LONGEST_REST, _SHORT_SECONDS = 6, 1024, 2e-4
_USED_OFTEN = (
    "the script may use its own arrays between any two of these short calls, so they run at once: "
    "use the arrays only every twenty steps or more"
)
_INTERRUPTIONS = 2
"""Once an access has come between so many of a line's calls in a row, they go beside a container's
queue. In it, they would have that run at each access."""


class _Line:
    """What one instruction's calls of one kernel have come to."""

    __slots__ = ("accesses", "calls", "grids", "interrupted", "invoke", "kernel")

    def __init__(self, wrapper: KernelWrapper) -> None:
        self.kernel = compiled(wrapper)
        self.grids = [name for name in self.kernel.arrays if name not in self.kernel.index_lists]
        self.invoke = self.kernel.invoke(wrapper)
        self.calls: dict[Hashable, tuple[Call, ...]] = {}
        """The views and then the launch, by the arrays and the scalars that are part of the op."""
        self.accesses, self.interrupted = -1, 0
        """The watcher's count at its last call, and how often in a row that had changed."""


class _Steady(NamedTuple):
    """A line's call on quiet arrays. These keep their ids and layouts until the next access."""

    call: Call
    passed: Mapping[str, Array]
    wholes: Mapping[Buffer, Array] | None
    """If the call may wait."""


class BareArrays(Container):
    """A container without names. It only gives a number to the buffers that it meets first."""

    def __init__(self, recorder: Recorder, compares: bool) -> None:
        """If it `compares` values, the trace says whether the script writes between the calls."""
        super().__init__(recorder, {})
        self._writes = ForeignWrites(self) if compares else None
        self._lines: InstructionCache[_Line] = InstructionCache(recorder.epoch)
        self._steady: dict[Hashable, _Steady] = {}
        self._accesses, self._alone = -1, 0
        """The watcher's count at the last call, and how often in a row that had changed."""
        self._rest = 0
        """For so many more calls, no proof is begun."""

    def run(self, wrapper: KernelWrapper, keywords: Mapping[str, object]) -> bool:
        """Make and record the call, in a few microseconds once the line has made it before.

        False, with nothing done, if a container has one of the arrays, if stock may refuse an
        argument, or if a loop is being captured.
        """
        with self.lock:
            line = self._lines.get(wrapper) or self._lines.put(wrapper, _Line(wrapper))
            key = None if self._rest else (line, *map(id, map(keywords.get, line.grids)))
            if key and (steady := self._steady.get(key)) and self._repeat(line, steady, keywords):
                return True
            return self._run_anew(wrapper, line, keywords)

    def _repeat(self, line: _Line, steady: _Steady, keywords: Mapping[str, object]) -> bool:
        recorder, (call, passed, wholes) = self.recorder, steady
        line.interrupted = self._alone = 0
        if names := line.kernel.scalars:
            scalars = call.scalars_in({name: keywords.get(name) for name in names})
            if scalars is None:
                return False
            if scalars is not call.scalars:
                recorder.assign(call, scalars)
        if wholes:
            recorder.submit_on_quiet(call, passed, (), wholes)
        else:
            recorder.run_beside_queue((call,), line.invoke, keywords, ON_BARE_ARRAYS)
        return True

    def _run_anew(
        self, wrapper: KernelWrapper, line: _Line, keywords: Mapping[str, object]
    ) -> bool:
        recorder, arrays = self.recorder, cast("Mapping[str, Array]", keywords)
        kernel, known = line.kernel, recorder.foreign.known
        is_plain = not kernel.scalars or has_plain_scalars(kernel, keywords)
        if not is_plain:
            WATCHER.stop()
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

        if self._rest and not WATCHER.holds:
            self._rest -= 1
            _assign(recorder, calls[-1], scalars)
            recorder.run_beside_queue(calls, line.invoke, keywords, _USED_OFTEN)
            return True
        *views, call = calls
        is_quiet = is_plain and self._is_worth_watching(call) and recorder.may_quieten(given)
        if is_quiet and (quiet := recorder.quiet.arrays):
            views = [view for view in views if view.operands[0] not in quiet]
        if self._writes and views:
            views = [*self._writes.compare((*views, call), given), *views]
        wholes = self._make_quiet(line, given) if is_quiet else None
        call = recorder.calls.waiting(call) if wholes else call
        _assign(recorder, call, scalars)
        passed = arrays_among(wrapper, keywords) if is_quiet else NO_ARRAYS
        if wholes:
            recorder.submit_on_quiet(call, passed, views, wholes)
        else:
            reason = _USED_OFTEN if self._rest else ON_BARE_ARRAYS
            recorder.run_beside_queue((*views, call), line.invoke, keywords, reason)
        if self._writes and not is_quiet:
            self._writes.copy(given)
        is_settled = wholes or not recorder.lets_calls_wait
        self._rest *= not is_quiet
        if is_quiet and is_settled and not kernel.index_lists and len(self._steady) < _MOST_STEADY:
            self._steady[line, *map(id, map(keywords.get, line.grids))] = _Steady(
                call, passed, wholes
            )
        return True

    def _is_worth_watching(self, call: Call) -> bool:
        """Not if the call is short, and an access has come before each of the last ones anyway.

        The watcher is then asked only now and then, for two calls in a row.
        """
        is_alone = self._accesses != WATCHER.accesses or not WATCHER.holds
        self._alone, self._accesses = self._alone + 1 if is_alone else 0, WATCHER.accesses
        if self._alone > _PATIENCE and call.cost < _SHORT_SECONDS and not self._writes:
            options = self.recorder.options
            if not (options.strict or options.compile == "always" or self.recorder.quiet.may_wait):
                self._alone, self._rest = _PATIENCE - 2, min(call.count, _LONGEST_REST)
                WATCHER.stop()
                return False
        return True

    def _make_quiet(self, line: _Line, given: Mapping[Part, Array]) -> dict[Buffer, Array] | None:
        """Gives each buffer's array, if the call may wait."""
        recorder, kernel = self.recorder, line.kernel
        quiet = recorder.quiet.arrays
        quiet[self] = self._steady.clear
        for part, array in given.items():
            copy = partial(self._writes.copy, {part: array}) if self._writes else None
            quiet[part.buffer] = quiet.get(part.buffer) or copy
        line.interrupted = line.interrupted + 1 if line.accesses != WATCHER.accesses else 0
        line.accesses = WATCHER.accesses
        is_helper = line.interrupted > _INTERRUPTIONS and recorder.buffers.containers > 1
        if is_helper or kernel.index_lists & kernel.writable or not recorder.lets_calls_wait:
            return None
        return {
            part.buffer: whole_of(each, part.buffer, part.window) for part, each in given.items()
        }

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


def _assign(recorder: Recorder, call: Call, scalars: Scalars) -> None:
    # `==` takes -0.0 for 0.0.
    if scalars and (scalars != call.scalars or 0 in scalars.values()):
        recorder.assign(call, scalars)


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
