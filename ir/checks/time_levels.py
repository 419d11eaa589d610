"""missing-swap, in a scheme with several time levels: the swaps do not rotate them properly.

    after = 2 now - before + laplacian(now);   swap(before, now);   swap(now, after)

Each buffer's *age* is how many calls ago the kernel's line computed it. With a swap left out or
misplaced, every array is still written and read, but one of three things shows:

- the stencil is applied to an older level, and the newest is read only at the cell itself;
- a level that the formula extrapolates from never changes;
- the script looks at the name of the newest level while that holds the one before last.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from graphdh.ir import ops
from graphdh.ir.analysis.sweep import fills
from graphdh.ir.body.evaluation import Evaluation, Labelled
from graphdh.ir.buffer import Buffer
from graphdh.ir.checks.events import Event, Use
from graphdh.ir.checks.history import History
from graphdh.ir.checks.protocol import Candidate, reports
from graphdh.ir.checks.wording import actor, at
from graphdh.ir.column import Column

_START_UP = 2
"""The first calls find the initial values, which have no age."""
_ROTATE = "after the kernel, swap the levels one directly after the other, from the oldest on"


@dataclass(eq=False)
class _Line:
    """The calls that one line makes of one kernel."""

    event: Event
    result: Use
    events: int = 0
    calls: int = 0
    newest: str = ""
    """The name under which it reads its last result."""
    state: set[str] = field(default_factory=set)
    """The fields that get its earlier results."""
    constant: dict[str, tuple[Buffer, int]] = field(default_factory=dict)
    """The fields whose values have never changed, with their buffers and how often those had."""
    reversed_calls: int = 0
    reversed_names: tuple[str, str] = ("", "")
    early_look: Event | None = None


@reports(warnings=["missing-swap"])
def time_levels(events: Sequence[Event], history: History) -> Iterator[Candidate]:
    levels = _Levels()
    for event in events:
        levels.step(event)
    for line in (each for each in levels.lines.values() if each.calls > 2 * _START_UP):
        op = line.event.op
        if line.reversed_calls >= line.calls - _START_UP:
            newest, older = line.reversed_names
            message = f"{actor(op)} applies its stencil to {older!r}, which is not the newest level"
            cause = (
                f"the swaps put its last result into {newest!r}, and an earlier one into {older!r}"
            )
        elif frozen := _frozen_level(line):
            message = f"{actor(op)} extrapolates from {frozen!r}, which never changes"
            cause = f"its formula takes {frozen!r} for a time level, but no swap gives it a result"
        elif look := line.early_look:
            message = f"the script reads {line.newest!r} between the swaps that follow {actor(op)}"
            cause = f"{at(look.op)}, {line.newest!r} holds the result of two steps before"
        else:
            continue
        finding = line.event.finding(
            "missing-swap", line.result.array, message, cause=cause, help=_ROTATE
        )
        buffers = tuple(use.buffer for use in line.event.uses)
        yield Candidate(replace(finding, count=line.calls, first_step=None), buffers)


class _Levels:
    def __init__(self) -> None:
        self.lines: dict[Hashable, _Line] = {}
        self._made: dict[Buffer, tuple[_Line, int]] = {}
        """The line that filled each buffer, and in which of its events."""
        self._changes = Counter[Buffer]()

    def step(self, event: Event) -> None:
        op, filled = event.op, {}
        if isinstance(op, ops.Exchange) or event.sets_walls:
            return
        if isinstance(op, ops.Launch) and not op.unseen:
            for use in (each for each in event.uses if fills(each.effect)):
                key = op.site, op.kernel.name, use.buffer.handling, event.uses.index(use)
                line = self.lines.get(key) or self.lines.setdefault(key, _Line(event, use))
                self._call(line, event, op)
                filled[use.buffer] = line, line.events
        elif isinstance(op, ops.Transfer) and event.uses[0].buffer in self._made:
            filled[event.uses[1].buffer] = self._made[event.uses[0].buffer]
        elif isinstance(op, ops.HostCall) or (isinstance(op, ops.View) and not op.held):
            self._look(event)
        for use in event.uses:
            may_write = op.unseen and use.effect.may_write
            self._changes[use.buffer] += bool(may_write or use.effect.must_write)
            if may_write or fills(use.effect):  # and not only touches it up, as a source does
                self._made.pop(use.buffer, None)
        self._made |= filled

    def _age(self, use: Use, line: _Line) -> int | None:
        """0 for the line's last result."""
        maker, when = self._made.get(use.buffer, (None, 0))
        return line.events - when if maker is line else None

    def _call(self, line: _Line, event: Event, launch: ops.Launch) -> None:
        pairs = zip(launch.arguments, event.uses, strict=True)
        inputs = {argument.field: use for argument, use in pairs if use.effect.may_read}
        now = {name: (use.buffer, self._changes[use.buffer]) for name, use in inputs.items()}
        line.constant = dict(now.items() & line.constant.items()) if line.calls else now
        ages = {
            name: age for name, use in inputs.items() if (age := self._age(use, line)) is not None
        }
        line.state |= ages.keys()
        if ages:
            newest = min(ages, key=ages.__getitem__)
            line.newest = inputs[newest].array
            wide = {a.field for a in launch.kernel.stencil if not a.write and any(a.offset or (1,))}
            if newest not in wide and (older := [name for name in ages if name in wide]):
                line.reversed_calls += event.times
                line.reversed_names = line.newest, inputs[older[0]].array
        line.events += 1
        line.calls += event.times

    def _look(self, event: Event) -> None:
        for use in (each for each in event.uses if each.effect.may_read):
            line, _ = self._made.get(use.buffer, (None, 0))
            if line and len(line.state) > 1 and use.array == line.newest:
                is_early = (self._age(use, line) or 0) > 1 and not use.effect.must_write
                line.early_look = line.early_look or (event if is_early else None)


def _frozen_level(line: _Line) -> str | None:
    """A constant input that the formula treats as a time level.

    In a consistent scheme the levels' weights add up to 1, so that a uniform state stays as it is.
    So do those of a relaxation towards a fixed array, but none of them is negative.
    """
    launch = line.event.op
    assert isinstance(launch, ops.Launch)
    if not (line.state and launch.kernel.body and launch.space and launch.visits):
        return None
    for argument, use in zip(launch.arguments, line.event.uses, strict=True):
        if argument.field in line.constant and use.buffer.cells is line.result.buffer.cells:
            ones = dict.fromkeys([*line.state, argument.field], 1.0)
            base = _uniform_result(launch, line.result, ones)
            own, others = (
                _uniform_result(launch, line.result, ones | dict.fromkeys(names, 2.0)) - base
                for names in ([argument.field], line.state)
            )
            if abs(own + others - 1) < 1e-5 and min(own, others) < -0.1:
                return use.array
    return None


def _uniform_result(launch: ops.Launch, result: Use, values: Mapping[str, float]) -> float:
    """What the kernel stores if these fields are uniform, and all others hold some small number."""
    assert launch.kernel.body
    arrays = {}
    for argument in launch.arguments:
        buffer = argument.effect.buffer
        if buffer.members:
            return np.nan
        value = np.asarray(values.get(argument.field, 0.25), buffer.dtype)
        arrays[argument.field] = Labelled(np.broadcast_to(value, buffer.shape + buffer.value_shape))
    scalars = {k: v.entry(v.start) if isinstance(v, Column) else v for k, v in launch.scalars}
    middle = {axis: np.array([each[len(each) // 2]]) for axis, each in enumerate(launch.counters)}
    name = next(each.field for each in launch.arguments if each.effect is result.effect)
    try:
        stores = Evaluation(
            launch.kernel.body, middle, arrays, cast("dict[str, float]", scalars)
        ).stores
    except (LookupError, ValueError):  # The call of a damaged trace may not fit its body.
        return np.nan
    return next(
        (float(s.result.values[0]) for s in stores if s.field == name and s.active[0]), np.nan
    )
