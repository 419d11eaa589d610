"""One rank's part of an operator's call. Together, the ranks do what the serial call does.

All is judged on the serial call, so every rank comes to the same conclusion, or raises the same
error. An operator that only copies cells from afar, such as a periodic one, becomes an exchange.
Any other visits the cells that the rank owns. What becomes of a field that it writes depends on how
near to a cut it does so:

    . . . . b | b . . . .     `b` is a cell that the rank at the other side holds too
    w w w . . |               no rank has to know
    w w w w w |               the other rank's copy is stale, and is exchanged when it is needed
    w w w w w | w             an exchange after the kernel sends the written cells to their holders

A lattice's collision is of the last kind. Each population has one cell that writes it, so the two
ranks send each other different components of the cells at the cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn
from weakref import WeakKeyDictionary

from pystencils import Field
from pystencils.codegen import Kernel
from pystencils.jit import KernelWrapper

from graphdh.adapters.distributed.kernels import Invocation, Sweep, reduce_together
from graphdh.adapters.kernels import localize
from graphdh.adapters.kernels.compiler import compiler_of
from graphdh.adapters.kernels.footprint.views import stripped
from graphdh.adapters.kernels.launch import Passed, lower_launch, periodic_copies
from graphdh.adapters.kernels.signature import signature, stable_name
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Copy
from graphdh.ir.dependences.cells import clashes
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.errors import Unanalysable
from graphdh.ir.kernel import Access
from graphdh.ir.region import Box, Region
from graphdh.mpi import routes
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.selection import clipped, overlap
from graphdh.recording.call import Scalars
from graphdh.recording.memory import geometry

_FAR = 1 << 29
"""Beyond any array. A block at the domain's border makes all the visits outside it."""
_KEPT_CALLS = 256
"""For each kernel. A slice that moves is another call at every step."""


class Copying(NamedTuple):
    """This rank's part of an operator's copies within one field."""

    field: str
    copies: tuple[Copy, ...]
    wraps: tuple[int, ...]
    """The axes along which they are periodic."""


class _Local(NamedTuple):
    kernel: Kernel
    invoke: Callable[..., None]
    reductions: Mapping[str, str]


_CALLS: WeakKeyDictionary[KernelWrapper, dict[Hashable, BlockCall]] = WeakKeyDictionary()
_KERNELS: WeakKeyDictionary[KernelWrapper, dict[Hashable, _Local]] = WeakKeyDictionary()


def block_call(
    wrapper: KernelWrapper, passed: Mapping[str, Passed], fixed: Scalars
) -> BlockCall | None:
    """None if none of the arrays is distributed."""
    buffers = [each.buffer for each in passed.values()]
    if not any(buffer.block for buffer in buffers):
        return None
    key = (
        *fixed.items(),
        *(buffers.index(each.buffer) for each in passed.values()),  # which are one array
        *(
            (p.window, p.buffer.block, p.buffer.added_layers, geometry(p.buffer))
            for p in passed.values()
        ),
    )
    known = _CALLS.setdefault(wrapper, {})
    if key not in known:
        if len(known) >= _KEPT_CALLS:
            known.clear()
        known[key] = BlockCall(wrapper, passed, fixed)
    return known[key]


class BlockCall:
    """It does not keep the script's kernel alive."""

    def __init__(
        self, wrapper: KernelWrapper, passed: Mapping[str, Passed], fixed: Scalars
    ) -> None:
        kernel = wrapper.kernel
        self.name = compiled(wrapper).name or stable_name(kernel)
        self._buffers = {name: p.buffer for name, p in sorted(passed.items()) if p.buffer.block}
        self._block = next(each.block for each in self._buffers.values() if each.block)
        serial = {name: _as_in_serial(each) for name, each in passed.items()}
        self._require_fields(kernel, serial)
        self._launch = launch = lower_launch(kernel, compiled(wrapper).name, serial, fixed)
        self.name = launch.kernel.name
        self._visited = launch.counters or tuple(range(-_FAR, _FAR) for _ in self._block.domain)
        self._accesses = [each for each in launch.kernel.stencil if each.field in self._buffers]
        self._require_known()

        self.instead: list[Copying] = []
        """If there are any, they do all of the call's work."""
        self.after: dict[str, tuple[Copy, ...]] = {}
        """For each field, the copies that pass on what the kernel has written."""
        self.sweep: Sweep | None = None
        self.collective = bool(launch.kernel.reductions)
        self._reductions: Mapping[str, str] = {}
        periodic, too_far = periodic_copies(kernel, serial, fixed), self._too_far()
        if periodic or too_far:
            copies = periodic or periodic_copies(kernel, serial, fixed, any_shift=True)
            if not copies:
                self._refuse(str(too_far))
            self.instead = [self._copying(*each, bool(periodic)) for each in copies.items()]
        else:
            self._require_independent_cells()
            local = self._local(wrapper)
            self._reductions = local.reductions
            self._plan_exchanges(signature(local.kernel).arrays)

    def executable(self, wrapper: KernelWrapper) -> tuple[Kernel, Invocation]:
        local = self._local(wrapper)
        return local.kernel, Invocation(self, local.invoke, for_serial_script=True)

    def run_together(self, invoke: Callable[..., None], keywords: Mapping[str, object]) -> None:
        reduce_together(invoke, keywords, self._reductions)

    def _local(self, wrapper: KernelWrapper) -> _Local:
        """The kernel for this block. It serves all scalars, and so both parities of a lattice."""
        block, known = self._block, _KERNELS.setdefault(wrapper, {})
        layouts = {
            name: localize.Layout(block.shape, (), block.domain, True, buffer.ghost_layers)
            for name, buffer in self._buffers.items()
        }
        if (key := (block, *layouts.items())) not in known:
            jit = compiler_of(wrapper).jit
            if not (jit and localize.can_regenerate(wrapper.kernel)):
                self._refuse(
                    "was generated outside the trace. Create it there, or call its clear() there"
                )

            def window(axis: int, *_: int | None) -> range | None:
                return _owned(block)[axis] if axis in block.split else None

            try:
                placement = localize.Placement(layouts, block, window)
                kernel, _, reductions = localize.regenerate(wrapper.kernel, placement)
            except Unanalysable as error:
                self._refuse(str(error))
            local = jit.compile(kernel)
            known[key] = _Local(kernel, compiled(local).invoke(local), reductions)
        return known[key]

    # Exchanges

    def _copying(self, field: str, serial: tuple[Copy, ...], periodic: bool) -> Copying:
        buffer = self._buffers[field]
        moved = [
            Copy(_with_added(buffer, c.source), _with_added(buffer, c.destination)) for c in serial
        ]
        axes = {axis for copy in serial for axis, step in enumerate(copy.offset[1:]) if step}
        wraps = tuple(sorted(axes)) if periodic else ()
        return Copying(field, routes.exchange_copies(buffer, moved), wraps)

    def _plan_exchanges(self, taken: Iterable[str]) -> None:
        reads, stale = {}, []
        for field in sorted(self._buffers.keys() & taken):
            buffer, own = self._buffers[field], [a for a in self._accesses if a.field == field]
            writes = [access for access in own if access.write]
            beyond = self._beyond_cuts(writes)
            if beyond > 0:
                self.after[field] = routes.copies_to_holders(buffer, partial(self._written, field))
            elif beyond > -buffer.ghost_layers:
                stale.append(field)
            # A cell that it may leave as it is gets passed on too, and so must be up to date.
            needed = (a for a in own if not (a.write and a.certain and a.component is not None))
            reads[field] = max(self._beyond_cuts(list(needed)), 0)
        self.sweep = Sweep(reads, tuple(stale), layers=0)

    def _written(self, field: str, block: Block) -> Region:
        """What that block's visits may write. No other block's do, or the cells would clash."""
        buffer, visited = self._buffers[field], overlap(self._visited, _owned(block))
        cells = Region.box(*visited).shifted([buffer.ghost_layers] * len(visited))
        every = range(buffer.components)
        written = Region.union(
            cells.shifted(a.offset or ()).across(
                every if a.component is None else every[a.component : a.component + 1]
            )
            for a in self._accesses
            if cells and a.write and a.field == field
        )
        effect = next(each.effect for each in self._launch.arguments if each.field == field)
        return written & _with_added(buffer, effect.may_write)

    def _beyond_cuts(self, accesses: list[Access]) -> int:
        """How far these reach past a cut, on any rank. Negative if they stay clear of all."""
        found = [-_FAR]
        for axis in self._block.split:
            steps = [access.offset[axis] for access in accesses if access.offset]
            for block in self._block.along(axis) if steps else ():
                owned = _owned(block)[axis]
                if visited := clipped(self._visited[axis], owned):
                    found += [owned.start - visited[0] - min(steps)] * (owned.start > -_FAR)
                    found += [visited[-1] + max(steps) + 1 - owned.stop] * (owned.stop < _FAR)
        return max(found)

    # What cannot be distributed

    def _refuse(self, what: str) -> NoReturn:
        raise NotDistributable(f"under MPI, the kernel {self.name!r} cannot run: it {what}")

    def _require_fields(self, kernel: Kernel, serial: Mapping[str, Passed]) -> None:
        fields = {field.name: field for field in kernel.get_fields()}
        for name in sorted(fields.keys() | self._buffers.keys()):
            field, buffer = fields.get(name), self._buffers.get(name)
            if field is None or isinstance(field, Field):
                self._refuse(
                    f"takes {name!r}, which is no field of ps.grids, and arrays of a PatchData. "
                    "Make it an operator on such fields, or pass copies from data.asnumpy"
                )
            if not (buffer and buffer.patch) or serial[name].window:
                self._refuse(
                    f"is given a {name!r} that is no whole array of a PatchData from this trace. "
                    f"Add the field to one, and copy the values: data[{name}][...] = values"
                )
            whole = serial[name].buffer
            if buffer.block != self._block or stripped(whole, None, field) != whole.margins:
                self._refuse(
                    f"is given a {name!r} whose cells or ghost layers are not those of its fields"
                )

    def _require_known(self) -> None:
        if why := self._launch.kernel.opaque:
            self._refuse(f"could not be analysed, because {why}")
        for argument in self._launch.arguments:
            if argument.outside:
                self._refuse(
                    f"reaches outside the array of {argument.field!r}, as it does in a serial "
                    "run. Give the field more ghost layers, or the operator a smaller ispace"
                )

    def _too_far(self) -> str | None:
        """Why it may touch cells that the visiting rank does not hold."""
        for field, buffer in self._buffers.items():
            own = [access for access in self._accesses if access.field == field]
            if any(access.offset is None for access in own):
                return (
                    f"accesses cells of {field!r} whose distance is not constant, and may be "
                    "another rank's. Only an operator that does nothing but copy cells may do so"
                )
            if (reach := self._beyond_cuts(own)) > buffer.ghost_layers:
                return (
                    f"reaches {reach} cells into another rank's block of {field!r}, past the ghost "
                    f"layers. Give the field ghost_layers={reach}, or copy those cells with an "
                    "operator that does nothing else"
                )
        return None

    def _require_independent_cells(self) -> None:
        for clash in clashes(AccessPattern(self._launch)):
            if clash.step is None or any(clash.step[axis] for axis in self._block.split):
                self._refuse(
                    f"may update {clash.write.field!r} in place, cell after cell. Write into a "
                    "second field, or split it into operators whose cells are independent"
                )


def _owned(block: Block) -> Box:
    """The counters' values for which that block makes the visit."""
    return block.box(0, _FAR, 0)


def _with_added(buffer: Buffer, cells: Region) -> Region:
    """From the serial array's coordinates to those that count the added layers too."""
    return cells.shifted([below for below, _ in buffer.added_layers])


def _as_in_serial(passed: Passed) -> Passed:
    """With the buffer of a serial run for its operand. Its strides make no difference."""
    buffer = passed.buffer
    if buffer.block:
        added = buffer.added_layers or ((0, 0),) * len(buffer.shape)
        margins = tuple((buffer.ghost_layers - a, buffer.ghost_layers - b) for a, b in added)
        shape = tuple(n + sum(ends) for n, ends in zip(buffer.block.domain, margins, strict=True))
        axes = shape + buffer.value_shape
        buffer = replace(
            buffer,
            shape=shape,
            strides=tuple(buffer.itemsize * math.prod(axes[at + 1 :]) for at in range(len(axes))),
            ghost_layers=0,
            uneven_layers=margins,
            block=None,
            added_layers=(),
        )
    return replace(passed, operand=buffer, buffer=buffer)
