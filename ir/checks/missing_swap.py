"""missing-swap: a loop calls a kernel again and again, and nothing comes of it.

The kernel writes one array from another that is like it, and nothing in the loop reads the result.
Then either of two things shows that the result was meant to become the next input:

- each call repeats the one before, on the same values and with the same scalars; or
- nothing ever reads the result, no kernel advances the input, and the script looks at the input.

To tell, each buffer has a *version*. Exchanges and boundaries keep it, transfers pass it on, and so
does a write that only repeats the last one.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphdh.ir import ops
from graphdh.ir.analysis.populations import streaming_reach
from graphdh.ir.analysis.sweep import fills, points
from graphdh.ir.analysis.updates import updates
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, just_after, literal, runs_time_loop
from graphdh.ir.column import Column

_LEAST_REPEATS = 2


@dataclass(eq=False)
class _Version:
    by: ops.Op | None = None
    recipe: Hashable = None
    """Equal for writes that store the same values."""
    reads: int = 0
    """By kernels and by the script."""


@dataclass(eq=False)
class _Calls:
    """Those that one line makes of one kernel on the same buffers, for one of its results."""

    event: Event
    source: Use
    result: Use
    streams: bool
    versions: Mapping[Buffer, _Version] = field(default_factory=dict)
    """The inputs' at the last call."""
    written: _Version = field(default_factory=_Version)
    position: int = 0
    count: int = 0
    repeats: int = 0
    """The calls that did what the last one had done, with its result unread."""
    is_read: bool = False
    turns: int = 0
    """How often the line's next call had the result for its source."""
    advances: int = 0
    """How often another kernel, or the script through an array that it keeps, changed an input."""
    source_advances: int = 0
    """The same for the source alone, with this kernel's own results counted."""
    is_alone: bool = True
    """Whether no exchange or boundary comes between the calls."""


@reports(warnings=["missing-swap"])
def missing_swap(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    flow = _Flow()
    for event in events:
        flow.step(event)
    useful: dict[Hashable, set[ops.Site | None]] = {}
    for calls in flow.calls.values():
        if calls.is_read:  # between two calls
            useful.setdefault(_kernel(calls), set()).add(calls.event.op.site)
        calls.is_read |= calls.written.reads > 0
    for calls in flow.calls.values():
        source_shown, result_shown = (flow.is_shown(u, calls) for u in (calls.source, calls.result))
        anything_shown = any(
            flow.is_shown(u, calls) or u.buffer in flow.held for u in calls.event.uses
        )
        repeats = calls.repeats >= max(_LEAST_REPEATS, calls.count / 2) and calls.advances < 2
        unread = not (calls.is_read or calls.result.buffer in flow.held)
        stands_still = calls.streams or (source_shown and calls.source_advances < 2)
        if not (repeats or (unread and stands_still and calls.count > _LEAST_REPEATS)):
            continue
        # The swap is there, and something overwrites the result, as a full relaxation does.
        if 2 * calls.turns > calls.count:
            continue
        site = calls.event.op.site
        is_warm_up = calls.is_alone and useful.get(_kernel(calls), {site}) != {site}
        is_benchmark = site in history.observed.timed and (calls.is_alone or not anything_shown)
        if (is_benchmark and (result_shown or not source_shown)) or is_warm_up:
            continue
        yield _candidate(calls, repeats, history)


def _kernel(calls: _Calls) -> Hashable:
    return actor(calls.event.op), calls.result.buffer.handling


class _Flow:
    def __init__(self) -> None:
        self.calls: dict[Hashable, _Calls] = {}
        self.held: set[Buffer] = set()
        """Those that the script may read unseen."""
        self._versions: dict[Buffer, _Version] = {}
        self._shown: dict[tuple[int, str], int] = {}
        """Where the script last looked at each array."""
        self._last_boundary = -1
        self._latest: dict[Hashable, _Calls] = {}
        """For each result of each line's kernel."""

    def is_shown(self, use: Use, calls: _Calls) -> bool:
        return self._shown.get((use.buffer.handling, use.array), -1) > calls.event.position

    def step(self, event: Event) -> None:
        op = event.op
        if isinstance(op, ops.Exchange) or event.sets_walls:
            self._last_boundary = event.position
        elif isinstance(op, ops.Transfer):
            self._versions[event.uses[1].buffer] = self._version(event.uses[0])
        elif isinstance(op, ops.Launch) and not op.unseen:
            self._launch(event, op)
        else:
            for use in event.uses:
                self._host(event, use)

    def _version(self, use: Use) -> _Version:
        return self._versions.get(use.buffer) or self._versions.setdefault(use.buffer, _Version())

    def _write(self, use: Use, op: ops.Op, recipe: Hashable) -> None:
        varies = any(isinstance(value, Column) for _, value in op.scalars)
        if recipe is None or varies or self._version(use).recipe != recipe:
            self._versions[use.buffer] = _Version(op, None if varies else recipe)

    def _host(self, event: Event, use: Use) -> None:
        op, effect = event.op, use.effect
        if isinstance(op, ops.View) and op.held:
            self.held.add(use.buffer)
            if op.wraps:  # an exchange by hand
                self._last_boundary = event.position
        elif effect.may_read:
            self._version(use).reads += 1
            self._shown[use.buffer.handling, use.array] = event.position
        # Once a loop has converged, copying the result back changes no value.
        stores = isinstance(op, ops.View) and op.overwrites(use.buffer.inner)
        if stores or effect.must_write & use.buffer.inner or (op.unseen and effect.may_write):
            self._write(use, op, (op.cells, op.scalars) if isinstance(op, ops.Fill) else None)

    def _launch(self, event: Event, launch: ops.Launch) -> None:
        inputs = [use for use in event.uses if use.effect.may_read]
        versions = {use.buffer: self._version(use) for use in inputs}
        for use in inputs:
            # A source term that touches up a few cells is no reader of the rest.
            touches_up = (
                use.effect.may_write and 8 * use.effect.may_read.size < use.buffer.inner.size
            )
            versions[use.buffer].reads += not touches_up
        recipe = launch.kernel.name, launch.effects, launch.scalars, *versions.values()
        for index, use in enumerate(each for each in event.uses if each.effect.may_write):
            before = self._version(use)
            self._write(use, launch, recipe)
            key = launch.site, launch.kernel.name, launch.effects, use.buffer
            if calls := self.calls.get(key) or _new_calls(event, launch, use, versions):
                self.calls[key] = calls
                self._count(calls, event, versions, before is self._version(use))
                latest = self._latest.get((_line(launch), index), calls)
                latest.turns += event.times * (latest.result.buffer == calls.source.buffer)
                self._latest[_line(launch), index] = calls

    def _count(
        self, calls: _Calls, event: Event, versions: Mapping[Buffer, _Version], is_same: bool
    ) -> None:
        if calls.count:
            was_read = calls.written.reads > 0
            calls.is_read |= was_read
            calls.repeats += event.times * (is_same and not was_read)
            calls.is_alone &= self._last_boundary < calls.position
            steps = {
                buffer: new.by
                for buffer, new in versions.items()
                if new is not calls.versions[buffer] and _is_step(new.by)
            }
            others = (by for by in steps.values() if by and _line(by) != _line(event.op))
            calls.advances += event.times * any(others)
            calls.source_advances += event.times * (calls.source.buffer in steps)
        calls.written = self._version(calls.result)
        calls.written.reads = 0
        calls.versions, calls.position = versions, event.position
        calls.count += event.times


def _line(op: ops.Op) -> Hashable:
    return op.site, actor(op)


def _is_step(writer: ops.Op | None) -> bool:
    """Whether the write may be a step of the simulation, and not a source or a new start."""
    if isinstance(writer, ops.View):
        (effect,) = writer.effects
        inner = effect.buffer.inner
        return writer.held and (writer.changed is None or 8 * writer.changed.size > inner.size)
    return isinstance(writer, ops.Launch)


def _new_calls(
    event: Event, launch: ops.Launch, result: Use, versions: Mapping[Buffer, _Version]
) -> _Calls | None:
    """None unless the kernel fills the result from an array with which it could trade places."""
    like = result.buffer.shape, result.buffer.value_shape, result.buffer.dtype
    if result.effect.may_read or not fills(result.effect):
        return None
    target = event.uses.index(result)
    feeding = [each for each in updates(launch) if each.writes[target]]
    sources = [
        (tuple(dict.fromkeys(point for each in feeding for point in each.reads[index])), use)
        for index, use in enumerate(event.uses)
        if use.effect.may_read and not use.effect.may_write and use.buffer != result.buffer
        if (use.buffer.shape, use.buffer.value_shape, use.buffer.dtype) == like
    ]
    if not sources:
        return None
    # A flux or a potential is computed from the state, and it is the state that is to be replaced.
    makers = (versions[use.buffer].by for _, use in sources)
    effects = (each for by in makers if isinstance(by, ops.Launch) for each in by.effects)
    upstream = {each.buffer for each in effects if each.may_read and not each.may_write}
    reads, source = max(sources, key=lambda each: (each[1].buffer in upstream, len(each[0])))
    layout = points(launch, launch.arguments[target], write=True)
    return _Calls(event, source, result, streams=bool(streaming_reach(reads, layout)))


def _candidate(calls: _Calls, repeats: bool, history: History) -> Candidate:
    op, source, result = calls.event.op, calls.source.array, calls.result.array
    buffer = calls.result.buffer
    if buffer.origin is Origin.FOREIGN:
        swap = f"write `{source}, {result} = {result}, {source}` {just_after(op)}"
    elif buffer.patch:
        swap = f"call data.swap({source}, {result}) {just_after(op)}"
    else:
        handling = history.handling(op, buffer)
        swap = f"call {handling}.swap({literal(source)}, {literal(result)}) {just_after(op)}"
    if runs_time_loop(op):
        swap = "give the time loop two steps, the second with the two arrays exchanged"
    what = "the same values of" if repeats else "values that nothing reads into"
    finding = calls.event.finding(
        "missing-swap",
        result,
        f"{actor(op)} computes {what} {result!r} in every step",
        cause=f"nothing in the loop makes {result!r} the next {source!r}, or reads it",
        help=f"{swap}, unless that is done already: two swaps undo each other",
    )
    buffers = buffer, calls.source.buffer
    return Candidate(replace(finding, count=calls.count, first_step=None), buffers)
