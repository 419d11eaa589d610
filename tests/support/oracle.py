"""What a compiled kernel really reads and writes, found by running it with one cell changed.

It knows nothing of how graphdh analyses kernels: it only calls them and compares arrays.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphdh.adapters.kernels.launch import Passed, lower_launch, shaping_scalars
from graphdh.adapters.kernels.signature import signature
from graphdh.ir.buffer import Buffer, Origin, Side
from graphdh.ir.ops import Window


@dataclass
class Call:
    """A kernel and its arguments. Arrays of floats, and those named in `noisy`, hold noise."""

    kernel: Any
    arrays: dict[str, np.ndarray]
    scalars: dict[str, Any] = field(default_factory=dict)
    rank: int | None = None
    """The buffers' number of spatial axes; None to call all their axes spatial."""
    views: dict[str, Callable] = field(default_factory=dict)
    noisy: tuple[str, ...] = ()
    noise: tuple[float, float] = (-1, 1)

    def seen(self, name):
        return self.views.get(name, lambda array: array)(self.arrays[name])

    def launch(self, name=None):
        passed = {each: self._passed(each) for each in signature(self.kernel).arrays}
        scalars = {each: self.scalars[each] for each in shaping_scalars(self.kernel)}
        return lower_launch(self.kernel, name, passed, scalars)

    def _passed(self, name):
        array, seen = self.arrays[name], self.seen(name)
        members = tuple((m, t.name, at) for m, (t, at) in (array.dtype.fields or {}).items())
        rank = self.rank or array.ndim
        buffer = Buffer(
            *(0, name, Side.HOST, 0, array.shape[:rank], array.shape[rank:], array.dtype.name),
            itemsize=array.itemsize,
            strides=array.strides,
            origin=Origin.INDEX_LIST if members else Origin.HANDLING,
            members=members,
            contents=array.tobytes() if members else b"",
        )
        window = Window(seen.ctypes.data - array.ctypes.data, seen.shape, seen.strides)
        return Passed(buffer, buffer, False, None if seen is array else window)


def mask(region, buffer):
    """A region, on the axes of the buffer's NumPy array."""
    cells = region.mask((buffer.components, *buffer.shape))
    return np.moveaxis(cells, 0, -1).reshape(buffer.shape + buffer.value_shape)


def observe(call, run, seed):
    """For one draw of noise, masks of the cells that `run` reads and of those that it changes."""
    rng = np.random.default_rng(seed)
    planes = {}  # An index list's coordinates stay as they are: only its floats are disturbed.
    for name, array in call.arrays.items():
        for member in array.dtype.names or [None]:
            plane = array[member] if member else array
            if plane.dtype.kind == "f" or name in call.noisy:
                planes[name, member] = plane
    start = {
        key: rng.uniform(*(call.noise if plane.dtype.kind == "f" else (0, 100)), plane.shape)
        for key, plane in planes.items()
    }
    start = {key: values.astype(planes[key].dtype) for key, values in start.items()}

    def outcome(key=None, cell=None, by=0):
        for each, plane in planes.items():
            plane[...] = start[each]
        if key:
            planes[key][cell] += by
        run(**{name: call.seen(name) for name in call.arrays}, **call.scalars)
        return {each: plane.copy() for each, plane in planes.items()}

    plain = outcome()
    assert all(np.isfinite(values).all() for values in plain.values())
    reads, writes = ({n: np.zeros(a.shape, bool) for n, a in call.arrays.items()} for _ in "rw")
    for key, plane in planes.items():
        for cell in np.ndindex(plane.shape):
            for by in (7, -7) if plane.dtype.kind != "u" else (7,):
                changed = outcome(key, cell, by)
                kept = plain[key][cell] == start[key][cell]
                if kept and changed[key][cell] == start[key][cell] + plane.dtype.type(by):
                    changed[key][cell] = plain[key][cell]
                else:
                    writes[key[0]][cell] = True
                if any((changed[each] != plain[each]).any() for each in planes):
                    reads[key[0]][cell] = True
    return reads, writes


def verdict(call, run=None, draws=1):
    """ "exact", "may-sets" or "refused". Fails unless must <= what is observed <= may."""
    launch, run = call.launch(), run or call.kernel.compile()
    observations = [observe(call, run, seed) for seed in range(draws)]
    exact = True
    for argument in launch.arguments:
        name, effect = argument.field, argument.effect
        reads, writes = (np.any([each[i][name] for each in observations], axis=0) for i in (0, 1))
        kinds = [("read", reads, effect.must_read, effect.may_read)]
        kinds += [("write", writes, effect.must_write, effect.may_write)]
        for kind, seen, must, may in kinds:
            assert must <= may <= effect.buffer.cells and not argument.outside, (name, kind)
            missed = np.argwhere(seen & ~mask(may, effect.buffer))
            assert not len(missed), f"{kind}s of {name} that are not in the footprint: {missed}"
            array = call.arrays[name]
            disturbed = array.dtype.kind == "f" or name in call.noisy
            if disturbed:
                unseen = np.argwhere(mask(must, effect.buffer) & ~seen)
                assert not len(unseen), f"certain {kind}s of {name} that never happen: {unseen}"
                exact &= must is may
    return "refused" if launch.kernel.opaque else "exact" if exact else "may-sets"
