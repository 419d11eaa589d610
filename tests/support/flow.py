"""Fragments built by hand around the operators of `ps.flow`, which pystencils 2.0 lacks."""

from dataclasses import replace

import numpy as np
import pystencils as ps
import pytest
from support.devices import hooked
from support.loops import World

from graphdh.adapters.kernels.launch import Passed, lower_launch, periodic_copies
from graphdh.ir.ops import Exchange

needs_flow = pytest.mark.skipif(not hasattr(ps, "flow"), reason="needs pystencils 2.1")


def built(operator):
    """The operator's compiled kernel."""
    with hooked():
        if operator.func is None:
            operator.compile_code()
    return operator.func


def storing(*pairs, ispace=None, **config):
    """An operator that stores each pair's second item in its first."""

    def update(_eq):
        for target, value in pairs:
            _eq.store[target] = value

    return ps.flow.operator(ispace=ispace, **config)(update)


def stores(*pairs, **options):
    return built(storing(*pairs, **options))


def patch_of(*cells):
    return ps.grids.Patch("box", (1,) * len(cells), num_cells=cells)


class FlowWorld(World):
    """Arrays of random numbers for fields on so many cells. An array has its field's name."""

    def __init__(self, cells, *fields, seed=0):
        super().__init__(cells, seed=seed)
        for field in fields:
            dtype = getattr(field.dtype, "numpy_dtype", np.float64)
            array = field.create_ndarray(np, cells, dtype=dtype)
            array[...] = self.random.random(array.shape)
            shape, values = array.shape[: len(cells)], array.shape[len(cells) :]
            self._keep(field.name, array, shape=shape, value_shape=values)

    def passed(self, kernel):
        names = (name for name in self.buffers if name in _keywords(kernel))
        return {name: Passed(self.name(name), self.buffers[name], False, None) for name in names}

    def copies(self, kernel, **scalars):
        return periodic_copies(kernel.kernel, self.passed(kernel), scalars)

    def call(self, kernel, **scalars):
        op = lower_launch(kernel.kernel, None, self.passed(kernel), scalars)
        self.kernels[op.kernel] = kernel
        taken = {name: value for name, value in scalars.items() if name in _keywords(kernel)}
        return replace(op, scalars=tuple(taken.items()), site=self._site())

    def ops(self, kernel, **scalars):
        """The call as it is recorded: as exchanges, if that is what it is."""
        copies = self.copies(kernel, **scalars) or {}
        exchanges = [
            Exchange(self.name(name), each, self.buffers[name].itemsize)
            for name, each in copies.items()
        ]
        return exchanges or [self.call(kernel, **scalars)]


def _keywords(kernel):
    parameters = kernel.kernel.parameters
    return {each.name for each in (*parameters, *kernel.kernel.get_fields())}
