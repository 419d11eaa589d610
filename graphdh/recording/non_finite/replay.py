"""Runs calls again on copies of their arrays, with a label beside each value that is not finite.

The compiled kernels compute the values, so these are the run's own. Evaluating a kernel's body only
says where a bad one came from, and is done only for the cells that have one.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphdh.arrays import Array, copy_of, on_host, set_values
from graphdh.ir import ops
from graphdh.ir.body.evaluation import GIVEN, Labelled, Labels
from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Kernel
from graphdh.ir.observations import NonFinite
from graphdh.ir.strides import strided_copy
from graphdh.recording.call import Scalars
from graphdh.recording.non_finite.kernel_view import KernelView, domain_mask, new_labels
from graphdh.recording.non_finite.lineages import Lineages, line_of
from graphdh.runtime.backends.stock import prepare
from graphdh.runtime.resources import Resources

LONGEST_ITERATION = 2000
"""In calls: how far to look back for the loop that a script has left."""
_MORE_ITERATIONS = 3


class Step(NamedTuple):
    """One execution of a resolved op."""

    op: ops.Op
    scalars: Scalars
    earlier_calls: int


class Values(NamedTuple):
    """A copy of a buffer, from before a step that needs it."""

    buffer: Buffer
    array: Array
    changed: NDArray[np.bool_] | None = None
    """If given, only these elements count."""


class Replay:
    def __init__(self, kernels: Mapping[Kernel, Callable[..., None]], after: Replay | None) -> None:
        """It takes over the labels that the replay `after` which it comes has left, since a bad
        coefficient may be made long before it is used."""
        self._arrays: dict[Buffer, Array] = {}
        self._resources = Resources(self._arrays, kernels)
        self._labels: dict[Buffer, Labels] = {}
        self._lineages: Lineages = after._lineages if after else Lineages()
        self._lineages.spoilt.clear()
        for buffer, labels in after._labels.items() if after else ():
            self._labels_of(buffer)[...] = labels
        self._writers: dict[Buffer, ops.Launch] = {}
        self._finite_scalars: dict[Hashable, Scalars] = {}
        self._recent = deque[Step | Values](maxlen=LONGEST_ITERATION)

    def run(self, entries: Iterable[Step | Values]) -> NonFinite | None:
        """Gives the origin of the first value that is carried, if any is."""
        for entry in entries:
            if isinstance(entry, Values):
                entry = self._take(entry)
            elif not isinstance(entry.op, ops.Launch):
                self._move(entry)
            elif found := self._launch(entry, entry.op):
                return found
            self._recent.append(entry)
        return None

    def repeat_last_iteration(self, before: Sequence[Step]) -> NonFinite | None:
        """Go on with the last loop, the script's writes included. `before` preceded the replay."""
        entries, later = [*before, *self._recent], dict[Hashable, int]()
        for position in reversed(range(len(entries) if self._labels else 0)):
            entry = entries[position]
            if isinstance(entry, Step) and isinstance(entry.op, ops.Launch):
                key = line_of(entry.op), entry.op.effects
                if key in later:
                    iteration = filter(self._can_repeat, entries[position + 1 : later[key] + 1])
                    return self.run([*iteration] * _MORE_ITERATIONS)
                later[key] = position
        return None

    def finish(self) -> dict[Buffer, float]:
        """After it found nothing: drop the copies, and say how many non-finite values each array
        may hold. One that a call has spoilt twice, and that was not carried, is scratch."""
        scratch = {buffer for (buffer, _), times in self._lineages.spoilt.items() if times > 1}
        limits: dict[Buffer, float] = dict.fromkeys(scratch, math.inf)
        for buffer in self._writers.keys() - scratch:
            domain = domain_mask(buffer, self._writers[buffer])
            limits[buffer] = int(np.count_nonzero(self._non_finite(buffer) & domain))
        self._arrays.clear()
        self._recent.clear()
        return limits

    def _can_repeat(self, entry: Step | Values) -> bool:
        if isinstance(entry, Values):
            return entry.changed is not None
        return all(effect.buffer in self._arrays for effect in entry.op.effects)

    def _labels_of(self, buffer: Buffer) -> Labels:
        if buffer not in self._labels:
            self._labels[buffer] = new_labels(buffer)
        return self._labels[buffer]

    def _non_finite(self, buffer: Buffer) -> NDArray[np.bool_]:
        values = on_host(self._arrays[buffer])
        return ~np.isfinite(values) if values.dtype.kind == "f" else np.zeros((), np.bool_)

    def _settle(self, buffer: Buffer) -> None:
        """Label the non-finite values and no others. Those without a label are the script's."""
        if (bad := self._non_finite(buffer)).any():
            labels = self._labels_of(buffer)
            labels[...] = np.where(bad, np.where(labels, labels, GIVEN), 0)
        else:
            self._labels.pop(buffer, None)

    def _take(self, entry: Values) -> Values:
        """Gives the entry with the elements that the script changed, if the array is not new."""
        array = self._arrays.get(entry.buffer)
        if array is None or array.dtype.kind != "f":
            self._arrays[entry.buffer] = copy_of(entry.array)
        else:
            own, new, changed = on_host(array), on_host(entry.array), entry.changed
            if changed is None:
                changed = (own != new) & ~(np.isnan(own) & np.isnan(new))
            set_values(array, np.where(changed, new, own))
            entry = entry._replace(changed=changed)
        self._settle(entry.buffer)
        return entry

    def _move(self, step: Step) -> None:
        """A transfer, an exchange or a fill does to the labels what it does to the values."""
        op, target = step.op, step.op.effects[-1].buffer
        if isinstance(op, ops.Transfer):
            source = op.effects[0].buffer
            set_values(self._arrays[target], on_host(self._arrays[source]))
            self._labels.pop(target, None)
            if source in self._labels:
                self._labels_of(target)[...] = self._labels[source]
        else:
            prepare(op, self._resources)(**step.scalars)
            if target in self._labels:
                nothing = {"value": 0} if isinstance(op, ops.Fill) else {}
                prepare(op, Resources(self._labels, {}))(**nothing)
        self._settle(target)

    def _scalars_to_trace(self, step: Step, read: Iterable[Buffer]) -> Scalars:
        """A time step that the script takes from the field turns NaN once the field has. As a
        value of the script's it would hide the origin, so the line's last finite one stands in."""
        line = line_of(step.op)
        if np.isfinite(list(step.scalars.values())).all():
            self._finite_scalars[line] = step.scalars
        elif any(0 < self._labels[b].max() < GIVEN for b in read if b in self._labels):
            return self._finite_scalars.get(line, step.scalars)
        return step.scalars

    def _launch(self, step: Step, launch: ops.Launch) -> NonFinite | None:
        written = dict.fromkeys(each.buffer for each in launch.effects if each.may_write)
        read = {each.buffer for each in launch.effects if each.may_read}
        before = {}
        for buffer in (each.buffer for each in launch.effects):
            values = on_host(self._arrays[buffer])
            known = Labelled(
                strided_copy(values) if buffer in written and buffer in read else values
            )
            before[buffer] = known._replace(labels=self._labels.get(buffer, known.labels))
        prepare(launch, self._resources)(**step.scalars)
        scalars = self._scalars_to_trace(step, read)

        spoilt = {b: on_host(self._arrays[b]) for b in written if self._non_finite(b).any()}
        for buffer in written:
            self._writers[buffer] = launch
            self._labels.pop(buffer, None)
        if not spoilt:
            return None
        view = KernelView(launch, scalars, before)
        outcomes = view.outcomes(spoilt)
        self._labels |= {buffer: outcome.labels for buffer, outcome in outcomes.items()}
        return self._lineages.follow(view, step.earlier_calls, outcomes)
