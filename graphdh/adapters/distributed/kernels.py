"""A kernel's work on one rank. Together, the ranks do what the serial call does, or one raises."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn, Protocol
from weakref import WeakKeyDictionary

import numpy as np
from pystencils import Field, FieldType
from pystencils.codegen import Kernel
from pystencils.jit import KernelWrapper

from graphdh.adapters.kernels import localize
from graphdh.adapters.kernels.compiler import compiler_of
from graphdh.adapters.kernels.launch import Passed, lower_launch
from graphdh.adapters.kernels.signature import signature
from graphdh.adapters.kernels.wrapper import compiled
from graphdh.arrays import Array, is_array, on_host, set_values
from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Copy, Origin
from graphdh.ir.dependences.cells import clashes
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.errors import Unanalysable
from graphdh.ir.kernel import Access
from graphdh.ir.ops import Launch
from graphdh.ir.region import Region
from graphdh.mpi import routes
from graphdh.mpi.decomposition import NotDistributable
from graphdh.mpi.held import BufferArray
from graphdh.mpi.meetings import together
from graphdh.mpi.messages import Messages
from graphdh.mpi.plan import RankKernel
from graphdh.mpi.selection import overlap
from graphdh.mpi.world import MPI, RANK
from graphdh.recording.memory import geometry

_OPERATORS = dict.fromkeys("+-", MPI.SUM) | dict.fromkeys("*/", MPI.PROD)
_OPERATORS |= {"min": MPI.MIN, "max": MPI.MAX}
_NEUTRAL = dict.fromkeys("+-", 0) | dict.fromkeys("*/", 1)

_LOCAL: WeakKeyDictionary[KernelWrapper, dict[Hashable, LocalKernel]] = WeakKeyDictionary()


def local_kernel(wrapper: KernelWrapper, passed: Mapping[str, Passed]) -> LocalKernel:
    """`passed` may leave out index lists and the results of reductions."""
    kernel = wrapper.kernel
    arrays = {
        field.name: passed[field.name]
        for field in sorted(kernel.get_fields(), key=lambda field: field.name)
        if field.name in passed and passed[field.name].buffer.origin is not Origin.INDEX_LIST
    }
    key = tuple((p.buffer.block, geometry(p.buffer), p.window) for p in arrays.values())
    known = _LOCAL.setdefault(wrapper, {})
    return known.get(key) or known.setdefault(key, LocalKernel(wrapper, arrays))


class Sweep(NamedTuple):
    """What a kernel over a box of cells does to borrowed cells. It is the same on all ranks."""

    reads: Mapping[str, int]
    """For each field, how far it reaches along the axes that are cut."""
    writes: tuple[str, ...]
    layers: int
    """Of borrowed cells, that it computes as their owners do."""


class RankPart(Protocol):
    """This rank's part of a kernel call."""

    @property
    def sweep(self) -> Sweep | None: ...
    @property
    def collective(self) -> bool: ...
    def run_together(self, invoke: Callable[..., None], keywords: Mapping[str, object]) -> None: ...


class LocalKernel:
    """Call it as the serial kernel would be called, with this rank's arrays."""

    def __init__(self, wrapper: KernelWrapper, arrays: Mapping[str, Passed]) -> None:
        serial, jit = wrapper.kernel, compiler_of(wrapper).jit
        self._buffers = {name: p.buffer for name, p in arrays.items() if p.buffer.block}
        first = next(iter(self._buffers.values()))
        assert first.block
        self._block, self._layers = first.block, first.ghost_layers
        self._takes = takes = signature(serial)
        self._reduces = bool(set(takes.arrays) - arrays.keys() - takes.index_lists)
        self._accesses = self._own_accesses(serial, arrays)
        self._scatters = not takes.index_lists and any(
            access.write and self._crosses(access.offset) for access in self._accesses
        )
        self._require_distributable(serial, arrays)
        self._loops: tuple[range | None, ...] = ()
        self._reductions: dict[str, str] = {}
        self._swept_layers = self._layers
        self.kernel = None
        """None if the serial kernel serves. This must not keep that one alive."""
        if jit and localize.can_regenerate(serial):
            layouts = {name: _layout(each) for name, each in arrays.items()}
            placement = localize.Placement(layouts, self._block, self._window)
            try:
                self.kernel, self._loops, self._reductions = localize.regenerate(serial, placement)
            except Unanalysable as error:
                self._refuse(str(error))
            local = jit.compile(self.kernel)
            self.invoke = compiled(local).invoke(local)
        else:
            self._require_same_everywhere(serial)
        self._to_owners = self._copies_to_owners()
        self.collective = bool(self._block.split and (self._reductions or self._scatters))
        """Whether a call communicates."""
        self.sweep = None if takes.index_lists else self._sweep()

    def _sweep(self) -> Sweep:
        reads: dict[str, int] = {}
        for access in (access for access in self._accesses if not access.write):
            steps = (abs(access.offset[axis]) for axis in self._block.split if access.offset)
            reads[access.field] = max((reads.get(access.field, 0), *steps))
        writes = sorted(self._buffers.keys() & self._takes.writable)
        return Sweep(dict(sorted(reads.items())), tuple(writes), self._swept_layers)

    def require_independent_cells(self, launch: Callable[[], Launch]) -> None:
        """`launch` describes the call, which may now be refused for the cells that it touches."""
        if self._block.split and not self._takes.index_lists:
            call = launch()
            # The serial kernel's accesses are known even if those of this rank's version are not.
            call = replace(call, kernel=replace(call.kernel, stencil=tuple(self._accesses)))
            for clash in clashes(AccessPattern(call)):
                if self._crosses(clash.step):
                    self._refuse(f"updates {clash.write.field!r} in place, cell after cell")

    def run_together(self, invoke: Callable[..., None], keywords: Mapping[str, object]) -> None:
        reduce_together(invoke, keywords, self._reductions)
        written = self._to_owners.items()
        Messages((self._held(name, keywords[name]), each) for name, each in written).deliver()

    def _held(self, field: str, array: object) -> BufferArray:
        """The array has the field's layout, but may be a copy that no container knows."""
        assert is_array(array)
        return BufferArray(replace(self._buffers[field], array=field), array)

    # Which cells it visits

    def _window(self, axis: int, start: int | None, stop: int | None) -> range | None:
        """A sweep that enters the serial array's ghost layers enters a block's as far. A slice is
        followed as far into them as it can be, so that it needs no exchange of its own."""
        block, layers = self._block, self._layers
        if axis not in block.split:
            return None
        owned, held = block.owned(layers)[axis], block.held(layers)[axis]
        if self._reduces or self._scatters:
            self._swept_layers = 0
            return owned
        low, high = self._reach(axis)
        if start is None or stop is None:
            low = high = layers
        elif max(ends := (start, block.domain[axis] + 2 * layers - stop)) <= layers:
            low, high = max(low, ends[0]), max(high, ends[1])
        self._swept_layers = min(self._swept_layers, layers - max(low, high))
        return range(min(held.start + low, owned.start), max(held.stop - high, owned.stop))

    def _reach(self, axis: int) -> tuple[int, int]:
        steps = [0, *(access.offset[axis] for access in self._accesses if access.offset)]
        return -min(steps), max(steps)

    def _crosses(self, offset: tuple[int, ...] | None) -> bool:
        return offset is None or any(offset[axis] for axis in self._block.split)

    # What it writes into cells of other ranks

    def _copies_to_owners(self) -> dict[str, tuple[Copy, ...]]:
        writes = [a for a in self._accesses if self._scatters and a.write]
        loops = tuple(loop for loop in self._loops if loop is not None)
        sure = all(access.certain and access.component is not None for access in writes)
        if writes and not (sure and len(loops) == len(self._block.domain)):
            self._refuse(
                "writes into neighbouring cells, and which ones is settled only as it runs"
            )

        def written(name: str, block: Block) -> Region:
            visited = Region.box(*overlap(loops, block.owned(self._layers)))
            return Region.union(
                visited.shifted(a.offset or ()).across(range(c, c + 1))
                for a in writes
                if visited and a.field == name and (c := a.component) is not None
            )

        return {
            name: routes.copies_to_owners(self._buffers[name], partial(written, name))
            for name in sorted({access.field for access in writes})
        }

    # What cannot be distributed

    def _refuse(self, what: str) -> NoReturn:
        written = ", ".join(map(repr, sorted(self._takes.writable - self._takes.index_lists)))
        raise NotDistributable(f"under MPI, the kernel that writes {written} cannot run: it {what}")

    def _own_accesses(self, serial: Kernel, arrays: Mapping[str, Passed]) -> list[Access]:
        try:
            found = localize.accesses(serial) if self._block.split else ()
        except Unanalysable as error:
            self._refuse(f"could not be analysed, because {error}")
        return [access for access in found if access.field in self._buffers]

    def _require_distributable(self, serial: Kernel, arrays: Mapping[str, Passed]) -> None:
        block = self._block
        for field in sorted(serial.get_fields(), key=lambda field: field.name):
            if not isinstance(field, Field) or field.field_type == FieldType.BUFFER:
                self._refuse(f"takes {field.name!r}, which is no field on the handling's cells")
            if field.name in arrays:
                self._require_array(field, arrays[field.name])
        if not self._takes.index_lists and any(a.offset is None for a in self._accesses):
            self._refuse("accesses cells whose distance is not constant, and may be another rank's")
        for axis in block.split:
            if (reach := max(self._reach(axis))) > self._layers:
                self._refuse(
                    f"reaches {reach} cells far, past the ghost layers. Give the data handling "
                    f"default_ghost_layers={reach}"
                )

    def _require_array(self, field: Field, passed: Passed) -> None:
        buffer, name, axes = passed.buffer, field.name, field.spatial_dimensions
        if buffer.block and buffer.patch:
            self._refuse(f"is given {name!r} from a PatchData. Pass a copy, from data.asnumpy")
        if buffer.block and passed.window:
            self._refuse(f"is given a view of {name!r}. Pass the whole array")
        if (
            buffer.block
            and replace(buffer.block, periodicity=self._block.periodicity) != self._block
        ):
            self._refuse(f"is given {name!r} from a data handling that is cut differently")
        if not buffer.block and name in self._takes.writable and self._block.split:
            self._refuse(f"writes {name!r}, of which each rank has a copy. Use dh.add_array for it")
        shape = _layout(passed).serial_shape[:axes]
        if len(shape) < axes or (field.has_fixed_shape and tuple(field.spatial_shape) != shape):
            self._refuse(f"was made for a {name!r} of shape {field.spatial_shape}, and not {shape}")

    def _require_same_everywhere(self, serial: Kernel) -> None:
        """A kernel that cannot be generated again serves only if it does the same on any block."""
        ends = localize.margins(serial, len(self._block.domain)) if self._block.split else []
        fields = serial.get_fields()
        if self._block.split and (
            ends is None
            or self._scatters
            or any(max(ends[axis]) > self._layers for axis in self._block.split)
            or any(field.has_fixed_shape or field.name not in self._buffers for field in fields)
        ):
            remedy = "Create it after the data handling"
            if localize.can_regenerate(serial):
                remedy = "Pass its JIT to create_kernel, so that it can be compiled for each block"
            self._refuse(f"depends on its place in the domain. {remedy}")
        margins = (max(ends[axis]) for axis in self._block.split if ends)
        self._swept_layers -= max(margins, default=0)


class Invocation(RankKernel):
    """A local kernel, and the function that calls it."""

    def __init__(
        self, local: RankPart, invoke: Callable[..., None], for_serial_script: bool
    ) -> None:
        self.local, self._invoke, self.collective = local, invoke, local.collective
        self.for_serial_script = for_serial_script
        """Then all ranks must pass the same scalars."""

    def __call__(self, **keywords: object) -> None:
        if self.collective:
            self.local.run_together(self._invoke, keywords)
        else:
            self._invoke(**keywords)


def executable(
    wrapper: KernelWrapper, passed: Mapping[str, Passed], for_serial_script: bool
) -> tuple[Kernel, Invocation]:
    """The kernel that does this rank's part of a call, and the function that calls it."""
    local = local_kernel(wrapper, passed)
    kernel = local.kernel or wrapper.kernel
    invoke = local.invoke if local.kernel else compiled(wrapper).invoke(wrapper)
    resolved = {name: replace(each, operand=each.buffer) for name, each in passed.items()}
    local.require_independent_cells(partial(lower_launch, kernel, None, resolved, {}))
    return kernel, Invocation(local, invoke, for_serial_script)


def reduce_together(
    invoke: Callable[..., None], keywords: Mapping[str, object], reductions: Mapping[str, str]
) -> None:
    """Call a local kernel, and combine the ranks' results by the operators in `reductions`."""
    results = [(_first_value(keywords[name]), how) for name, how in reductions.items()]
    for result, how in results:
        if RANK and how in _NEUTRAL:  # the value from before the call counts once
            set_values(result, np.full(1, _NEUTRAL[how], result.dtype))
    invoke(**keywords)
    for result, how in results:
        value = on_host(result).copy()
        together("a reduction").Allreduce(MPI.IN_PLACE, value, _OPERATORS[how])
        set_values(result, value)


def _first_value(array: object) -> Array:
    """A view of where a reduction puts its result."""
    assert is_array(array)
    first: Array = array[(0,) * len(array.shape) + (None,)]
    return first


def _layout(passed: Passed) -> localize.Layout:
    buffer: Buffer = passed.buffer
    seen = passed.window or buffer
    shape = passed.window.shape if passed.window else buffer.shape + buffer.value_shape
    strides = tuple(stride // buffer.itemsize for stride in seen.strides)
    serial = routes.whole(buffer).shape + buffer.value_shape if buffer.block else shape
    return localize.Layout(shape, strides, serial, bool(buffer.block))
