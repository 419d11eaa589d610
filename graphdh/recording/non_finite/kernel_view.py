"""A kernel call on copies of its arrays, as the kernel's body sees it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from graphdh.arrays import HostArray
from graphdh.ir import ops
from graphdh.ir.analysis.sweep import counters, obstacles
from graphdh.ir.body.evaluation import GIVEN, Evaluation, Labelled, Labels, Numbers
from graphdh.ir.buffer import Buffer
from graphdh.ir.region import Region
from graphdh.ir.strides import span
from graphdh.recording.call import Scalars
from graphdh.runtime.backends.stock import windowed

_VISITS_AT_ONCE = 1 << 15
_UNEXPLAINED = 1
"""The label of a value that the compiled kernel made, though its formula gives a finite one."""


class Outcome(NamedTuple):
    """What a call left in a buffer that holds non-finite values. Each array has its shape."""

    values: HostArray
    labels: Labels
    sources: Labels
    """The labels of the values that the call stored; 0 elsewhere."""
    visits: Labels
    """Which of the view's `visits` stored each of those, counting from 1; 0 if that is unknown."""


class KernelView:
    def __init__(
        self, launch: ops.Launch, scalars: Scalars, before: Mapping[Buffer, Labelled]
    ) -> None:
        """`before` has the values and labels that the call found."""
        self.launch, self._before = launch, before
        self._scalars = cast("Scalars", dict(launch.scalars) | dict(scalars))
        self._arrays = {
            a.field: Labelled(*(as_seen(x, a) if x.ndim else x for x in before[a.effect.buffer]))
            for a in launch.arguments
        }
        self.visits: Numbers = np.zeros((0, 0), int)
        """The counters of those that `outcomes` has worked out, a row each."""

    def evaluate(self, visits: slice, keeps_values: bool = False) -> Evaluation:
        assert self.launch.kernel.body
        by_axis = dict(enumerate(self.visits[visits].T))
        given = self._arrays, self._scalars, keeps_values
        return Evaluation(self.launch.kernel.body, by_axis, *given)

    def outcomes(self, after: Mapping[Buffer, HostArray]) -> dict[Buffer, Outcome]:
        """For the buffers that hold non-finite values after the call."""
        found = {b: Outcome(v, *(new_labels(b) for _ in range(3))) for b, v in after.items()}
        self._work_out(found)
        for buffer, (values, labels, sources, _) in found.items():
            bad, old = ~np.isfinite(values), self._before[buffer].labels
            # What the body does not account for, such as a reduction, is blamed on all its reads.
            if (unknown := bad & (sources == 0) & (old == 0)).any():
                sources[unknown] = self._highest_label_read() or _UNEXPLAINED
            sources[~bad] = 0
            labels[...] = np.where(sources, sources, old * bad)
        return found

    def _work_out(self, outcomes: Mapping[Buffer, Outcome]) -> None:
        body = self.launch.kernel.body
        arguments = {a.field: a for a in self.launch.arguments if a.effect.buffer in outcomes}
        if body and body.index_list:
            self.visits = np.arange(len(self._arrays[body.index_list].values))[:, None]
        elif body and body.visits_a_box and (axes := counters(self.launch)):
            wanted = np.zeros([len(axis) for axis in axes], np.bool_)
            for each in arguments.values():
                values = as_seen(outcomes[each.effect.buffer].values, each)
                wanted |= self._writes_into(axes, each, ~np.isfinite(values))
            self.visits = np.argwhere(wanted) * [a.step for a in axes] + [a.start for a in axes]
        for start in range(0, len(self.visits), _VISITS_AT_ONCE):
            stores = self.evaluate(slice(start, start + _VISITS_AT_ONCE)).stores
            for field, index, active, result in stores:
                if argument := arguments.get(field):
                    outcome = outcomes[argument.effect.buffer]
                    at = tuple(each[active] for each in index)
                    as_seen(outcome.sources, argument)[at] = result.labels[active]
                    as_seen(outcome.visits, argument)[at] = start + 1 + np.flatnonzero(active)

    def _writes_into(
        self, axes: tuple[range, ...], argument: ops.Argument, marks: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """For each visit, whether it may write a marked cell."""
        stencil = self.launch.kernel.stencil
        cells = np.asarray(marks.any(axis=tuple(range(len(axes), marks.ndim))))
        found: NDArray[np.bool_] = np.zeros((), np.bool_)
        for offset in {a.offset for a in stencil if a.write and a.field == argument.field}:
            if offset is None or len(offset) != cells.ndim:
                return np.ones((), np.bool_)
            sides = zip(axes, offset, cells.shape, strict=True)
            index = (np.clip(np.array(axis, int) + by, 0, n - 1) for axis, by, n in sides)
            found = found | cells[np.ix_(*index)]
        return found

    def _highest_label_read(self) -> int:
        read = (
            labels[mask_of(effect.may_read, effect.buffer)]
            for effect in self.launch.effects
            if (labels := self._before[effect.buffer].labels).ndim
        )
        given = GIVEN * (not np.isfinite(list(self._scalars.values())).all())
        return max([given, *(int(each.max(initial=0)) for each in read)])


def as_seen(array: HostArray, argument: ops.Argument) -> HostArray:
    """The view that the kernel indexes, of a buffer's array or of one from `new_labels`."""
    if window := argument.window:
        size, own = array.itemsize, argument.effect.buffer.itemsize
        strides = tuple(stride * size // own for stride in window.strides)
        scaled = ops.Window(window.offset * size // own, window.shape, strides)
        array = cast("HostArray", windowed(array, scaled))
    return array[(*(slice(below, -above or None) for below, above in argument.stripped), ...)]


def new_labels(buffer: Buffer) -> Labels:
    """Zeros that lie in memory as the buffer's elements do, so that its windows fit them."""
    shape = buffer.shape + buffer.value_shape
    strides = tuple(stride * 8 // buffer.itemsize for stride in buffer.strides)
    low, high = span(shape, strides)
    return np.ndarray(shape, np.int64, np.zeros(high - low + 8, np.uint8), -low, strides)


def mask_of(cells: Region, buffer: Buffer) -> NDArray[np.bool_]:
    """In the shape of the buffer's array."""
    by_component = cells.mask((buffer.components, *buffer.shape))
    return np.moveaxis(by_component, 0, -1).reshape(buffer.shape + buffer.value_shape)


def domain_mask(buffer: Buffer, launch: ops.Launch) -> NDArray[np.bool_]:
    """The inner cells outside every obstacle. The others may hold anything."""
    argument = next(each for each in launch.arguments if each.effect.buffer == buffer)
    return mask_of(buffer.inner - obstacles(launch, argument), buffer)
