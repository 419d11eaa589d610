"""From one call of a compiled kernel to a `Launch`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from pystencils.codegen import Kernel as StockKernel

from graphdh.adapters.kernels.capture import capture_of, capture_patches
from graphdh.adapters.kernels.compiler import compiler_patches, own_compiler
from graphdh.adapters.kernels.cupy_arguments import cupy_argument_patches
from graphdh.adapters.kernels.errors import Unanalysable
from graphdh.adapters.kernels.footprint.copies import copies_by_period, only_copies
from graphdh.adapters.kernels.footprint.effects import footprints
from graphdh.adapters.kernels.footprint.regions import Footprint, Footprints
from graphdh.adapters.kernels.footprint.stencil import Stencil
from graphdh.adapters.kernels.signature import signature
from graphdh.adapters.kernels.source import built_by, cell_function, host_source, stock_source
from graphdh.adapters.patches import Patch
from graphdh.ir.body.formula import formula, operations
from graphdh.ir.buffer import Buffer, Copy, Operand, Side
from graphdh.ir.kernel import Kernel
from graphdh.ir.ops import Argument, Effect, Launch, Window
from graphdh.ir.region import EMPTY

_KEPT_FOOTPRINTS = 256
"""For each kernel. A boundary that moves brings a new index list at every step."""


@dataclass(frozen=True)
class Passed:
    """What a call passed for one array keyword: `buffer`, or with a `window` that view of it."""

    operand: Operand
    buffer: Buffer
    bound: bool
    """Whether the script passed the array itself, so that a swap does not replace it."""
    window: Window | None


def lower_launch(
    kernel: StockKernel,
    name: str | None,
    passed: Mapping[str, Passed],
    scalars: Mapping[str, int | float],
    compiler: tuple[str, ...] | None = None,
) -> Launch:
    """The op for a call of a pystencils kernel, without its scalars, site and obstacles.

    `name` is what the script calls the kernel, if that is known, and `scalars` holds the values
    of its `shaping_scalars`. `compiler` is the command that built it, by default that of its own
    JIT. It never raises: what cannot be analysed becomes a barrier.
    """
    analysis = _analysis(kernel)
    found, opaque = analysis.footprints(passed, scalars)
    arguments = []
    for field, cells in found.of.items():
        given = passed[field]
        reads, writes = (cells.must_read, cells.may_read), (cells.must_write, cells.may_write)
        effect = Effect(given.operand, *reads, *writes)
        arguments.append(
            Argument(field, effect, given.bound, given.window, cells.outside, cells.points)
        )
    command = own_compiler(kernel).command if compiler is None else compiler
    described = analysis.describe(kernel, name, opaque, command)
    return Launch(described, tuple(arguments), found.space, found.visits)


def periodic_copies(
    kernel: StockKernel, passed: Mapping[str, Passed], scalars: Mapping[str, int | float]
) -> Mapping[str, tuple[Copy, ...]] | None:
    """If all that the call does is copy cells by the domain's length: the copies, for each field.

    An `Exchange` of each field, in any order, then has the same effect as the call. The arguments
    are as for `lower_launch`, and it never raises.
    """
    return _analysis(kernel).copies(passed, scalars)


def shaping_scalars(kernel: StockKernel) -> frozenset[str]:
    """The scalar parameters on whose values the kernel's footprint depends."""
    return _analysis(kernel).shaping


def kernel_patches() -> list[Patch]:
    """The hooks that keep, on each new kernel, what `lower_launch` and a native loop need."""
    return [*capture_patches(), *compiler_patches(), *cupy_argument_patches()]


class _Analysis:
    """All that is worked out once for a kernel. It must not keep the kernel alive."""

    def __init__(self, kernel: StockKernel) -> None:
        self._takes = takes = signature(kernel)
        self._footprints: dict[Hashable, tuple[Footprints, str | None]] = {}
        self._copies: dict[Hashable, Mapping[str, tuple[Copy, ...]] | None] = {}
        self._described: dict[Hashable, Kernel] = {}
        self._built: dict[tuple[str, ...], Kernel] = {}
        capture = capture_of(kernel)
        self._kernel = Kernel(kernel.name, takes.side, body=capture.body)
        self._stencil: Stencil | None = None
        self.shaping: frozenset[str] = frozenset()
        try:
            stencil = Stencil(kernel, capture.known_body())
            self._kernel = replace(
                self._kernel,
                stencil=tuple(each for each in stencil.accesses if each.field in takes.arrays),
                formula=formula(stencil.body),
                operations=operations(stencil.body),
                bytes_per_cell=stencil.bytes_per_cell,
                chosen_sweep=stencil.body.chosen_sweep,
            )
            self._stencil, self.shaping = stencil, stencil.shaping_scalars & set(takes.scalars)
        except Exception as error:
            self._kernel = replace(self._kernel, opaque=_reason(error))

    def describe(
        self, kernel: StockKernel, name: str | None, opaque: str | None, compiler: tuple[str, ...]
    ) -> Kernel:
        if (key := (name, opaque, compiler)) not in self._described:
            if compiler not in self._built:
                self._built[compiler] = _with_code(self._kernel, kernel, compiler)
            title = name or (self._made_up_name() if kernel.name == "kernel" else kernel.name)
            self._described[key] = replace(self._built[compiler], name=title, opaque=opaque)
        return self._described[key]

    def _made_up_name(self) -> str:
        stencil, takes = self._kernel.stencil, self._takes
        written = sorted({each.field for each in stencil if each.write} or takes.writable)
        written = [field for field in written if field not in takes.index_lists] or written
        return "_".join(["update", *(written if len(written) < 4 else [*written[:2], "etc"])])

    def footprints(
        self, passed: Mapping[str, Passed], scalars: Mapping[str, int | float]
    ) -> tuple[Footprints, str | None]:
        """The footprints of a call, and the reason if they are no more than a bound."""
        arrays = {
            field: (passed[field].buffer, passed[field].window) for field in self._takes.arrays
        }
        steering = {name: scalars[name] for name in sorted(self.shaping) if name in scalars}
        key = (
            *steering.items(),
            *(
                (b.shape, b.value_shape, b.strides, b.members, b.contents, w)
                for b, w in arrays.values()
            ),
        )
        if (found := self._footprints.get(key)) is None:
            if len(self._footprints) >= _KEPT_FOOTPRINTS:
                self._footprints.clear()
            found = self._footprints[key] = self._work_out(arrays, steering)
        return found

    def copies(
        self, passed: Mapping[str, Passed], scalars: Mapping[str, int | float]
    ) -> Mapping[str, tuple[Copy, ...]] | None:
        if not (self._stencil and only_copies(self._stencil)):
            return None
        given = {field: passed[field] for field in self._takes.arrays}
        buffers = {field: each.buffer for field, each in given.items()}
        if any(each.window for each in given.values()) or len(set(buffers.values())) < len(given):
            return None
        steering = {name: scalars[name] for name in sorted(self.shaping) if name in scalars}
        layouts = ((b.shape, b.value_shape, b.strides, b.ghost_layers) for b in buffers.values())
        if (key := (*steering.items(), *layouts)) not in self._copies:
            if len(self._copies) >= _KEPT_FOOTPRINTS:
                self._copies.clear()
            self._copies[key] = None
            with suppress(Exception):  # It then stays a kernel call, whose footprint says why.
                self._copies[key] = copies_by_period(self._stencil, buffers, steering)
        return self._copies[key]

    def _work_out(
        self, arrays: Mapping[str, tuple[Buffer, Window | None]], scalars: Mapping[str, int | float]
    ) -> tuple[Footprints, str | None]:
        opaque = self._kernel.opaque
        if self._stencil:
            try:
                return footprints(self._stencil, arrays, scalars), None
            except Exception as error:
                opaque = _reason(error)
        bounds = {
            field: Footprint(
                may_read=buffer.cells,
                may_write=buffer.cells if field in self._takes.writable else EMPTY,
            )
            for field, (buffer, _) in arrays.items()
        }
        return Footprints(bounds), opaque


_ANALYSES: WeakKeyDictionary[StockKernel, _Analysis] = WeakKeyDictionary()


def _analysis(kernel: StockKernel) -> _Analysis:
    if kernel not in _ANALYSES:
        _ANALYSES[kernel] = _Analysis(kernel)
    return _ANALYSES[kernel]


def _with_code(described: Kernel, kernel: StockKernel, compiler: tuple[str, ...]) -> Kernel:
    """A kernel whose code cannot be had still runs, on stock pystencils."""
    with suppress(Exception):
        stock, on_host = stock_source(kernel), described.side is Side.HOST
        described = replace(
            described,
            source=built_by(stock, compiler) if on_host else stock,
            cell_function=cell_function(kernel, stock),
        )
        # A device kernel has a compiler for the host only if the device is simulated.
        if (on_host or compiler) and (native := host_source(kernel, stock)):
            described = replace(described, host_source=built_by(native, compiler))
    return described


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Unanalysable) else f"the analysis failed ({error!r})"
