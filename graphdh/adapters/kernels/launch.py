"""From one call of a compiled kernel to a `Launch`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pystencils.codegen import Kernel as StockKernel

from graphdh.adapters.kernels.capture import capture_of, capture_patches
from graphdh.adapters.kernels.compiler import compiler_patches, own_compiler
from graphdh.adapters.kernels.footprint.copies import copies_by_period, only_copies
from graphdh.adapters.kernels.footprint.effects import footprints
from graphdh.adapters.kernels.footprint.regions import Footprint, Footprints
from graphdh.adapters.kernels.footprint.stencil import Stencil
from graphdh.adapters.kernels.footprint.views import stripped
from graphdh.adapters.kernels.signature import parities, signature, stable_name
from graphdh.adapters.kernels.source import (
    built_by,
    cell_function,
    host_source,
    parallel_axes,
    stock_source,
)
from graphdh.adapters.patches import Patch
from graphdh.ir.body.formula import formula, operations
from graphdh.ir.body.substitution import with_scalars
from graphdh.ir.buffer import Buffer, Copy, Operand, Side
from graphdh.ir.errors import Unanalysable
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
    analysis = _analysis(kernel, scalars)
    found, opaque, rims = analysis.footprints(passed, scalars)
    arguments = []
    for field, cells in found.of.items():
        given = passed[field]
        reads, writes = (cells.must_read, cells.may_read), (cells.must_write, cells.may_write)
        effect = Effect(given.operand, *reads, *writes)
        seen = given.window, cells.outside, cells.points, rims[field] or ()
        arguments.append(Argument(field, effect, given.bound, *seen))
    command = own_compiler(kernel).command if compiler is None else compiler
    described = analysis.describe(kernel, name, opaque, command)
    if None in rims.values():  # Generated code could not take the view that stock's wrapper takes.
        described = replace(described, host_source=None, cell_function=None)
    launch = Launch(described, tuple(arguments), found.space, found.visits)
    if found.space and any(launch.origin):
        pairs = zip(found.space, launch.origin, strict=True)
        return replace(
            launch, space=tuple(range(a.start + n, a.stop + n, a.step) for a, n in pairs)
        )
    return launch


def periodic_copies(
    kernel: StockKernel,
    passed: Mapping[str, Passed],
    scalars: Mapping[str, int | float],
    any_shift: bool = False,
) -> Mapping[str, tuple[Copy, ...]] | None:
    """If all that the call does is copy cells by the domain's length: the copies, for each field.

    An `Exchange` of each field, in any order, then has the same effect as the call. The arguments
    are as for `lower_launch`, and it never raises. With `any_shift`, other distances count too.
    """
    return _analysis(kernel, scalars).copies(passed, scalars, any_shift)


def shaping_scalars(kernel: StockKernel) -> frozenset[str]:
    """The scalar parameters on whose values the kernel's footprint depends."""
    return _analysis(kernel, {}).shaping


def kernel_patches() -> list[Patch]:
    """The hooks that keep, on each new kernel, what `lower_launch` and a native loop need."""
    return [*capture_patches(), *compiler_patches()]


class _Found(NamedTuple):
    footprints: Footprints
    opaque: str | None
    """The reason, if they are no more than a bound."""
    rims: Mapping[str, tuple[tuple[int, int], ...] | None]
    """What `views.stripped` says of each array."""


class _Analysis:
    """All that is worked out once for a kernel. It must not keep the kernel alive.

    A lattice's parity decides which population lies in which component. With `parity` given, the
    kernel is described as one whose components are fixed, like each of the two that lbmpy makes for
    in-place streaming on a data handling. Only then can it be seen that its cells are independent.
    """

    def __init__(self, kernel: StockKernel, parity: Mapping[str, int]) -> None:
        self._takes = takes = signature(kernel)
        self._footprints: dict[Hashable, _Found] = {}
        self._copies: dict[Hashable, Mapping[str, tuple[Copy, ...]] | None] = {}
        self._described: dict[Hashable, Kernel] = {}
        self._built: dict[tuple[str, ...], Kernel] = {}
        capture = capture_of(kernel)
        if parity and capture.body:
            capture = replace(capture, body=with_scalars(capture.body, parity))
        self._fields = {field.name: field for field in kernel.get_fields()}
        self._kernel = Kernel(stable_name(kernel), takes.side, body=capture.body)
        self._stencil: Stencil | None = None
        self.shaping = frozenset(parities(kernel))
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
            self._stencil = stencil
            self.shaping |= stencil.shaping_scalars & set(takes.scalars)
        except Exception as error:
            self._kernel = replace(self._kernel, opaque=_reason(error))

    def describe(
        self, kernel: StockKernel, name: str | None, opaque: str | None, compiler: tuple[str, ...]
    ) -> Kernel:
        if (key := (name, opaque, compiler)) not in self._described:
            if compiler not in self._built:
                self._built[compiler] = _with_code(self._kernel, kernel, compiler)
            own = self._kernel.name
            title = name or (self._made_up_name() if own == "kernel" else own)
            self._described[key] = replace(self._built[compiler], name=title, opaque=opaque)
        return self._described[key]

    def _made_up_name(self) -> str:
        stencil, takes = self._kernel.stencil, self._takes
        written = sorted({each.field for each in stencil if each.write} or takes.writable)
        written = [field for field in written if field not in takes.index_lists] or written
        return "_".join(["update", *(written if len(written) < 4 else [*written[:2], "etc"])])

    def footprints(
        self, passed: Mapping[str, Passed], scalars: Mapping[str, int | float]
    ) -> _Found:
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
            rims = {f: _rim(*given, self._fields.get(f)) for f, given in arrays.items()}
            found = self._footprints[key] = _Found(*self._work_out(arrays, steering), rims)
        return found

    def copies(
        self, passed: Mapping[str, Passed], scalars: Mapping[str, int | float], any_shift: bool
    ) -> Mapping[str, tuple[Copy, ...]] | None:
        if not (self._stencil and only_copies(self._stencil)):
            return None
        given = {field: passed[field] for field in self._takes.arrays}
        buffers = {field: each.buffer for field, each in given.items()}
        if any(each.window for each in given.values()) or len(set(buffers.values())) < len(given):
            return None
        steering = {name: scalars[name] for name in sorted(self.shaping) if name in scalars}
        layouts = ((b.shape, b.value_shape, b.strides, b.margins) for b in buffers.values())
        if (key := (any_shift, *steering.items(), *layouts)) not in self._copies:
            if len(self._copies) >= _KEPT_FOOTPRINTS:
                self._copies.clear()
            self._copies[key] = None
            with suppress(Exception):  # It then stays a kernel call, whose footprint says why.
                self._copies[key] = copies_by_period(self._stencil, buffers, steering, any_shift)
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


_ANALYSES: WeakKeyDictionary[StockKernel, dict[Hashable, _Analysis]] = WeakKeyDictionary()


def _analysis(kernel: StockKernel, scalars: Mapping[str, int | float]) -> _Analysis:
    names = parities(kernel) if scalars else ()
    parity = {name: int(scalars[name]) for name in names if scalars.get(name) in (0, 1)}
    analyses = _ANALYSES.setdefault(kernel, {})
    if (key := tuple(parity.items())) not in analyses:
        analyses[key] = _Analysis(kernel, parity)
    return analyses[key]


def _rim(
    buffer: Buffer, window: Window | None, field: object
) -> tuple[tuple[int, int], ...] | None:
    try:
        return stripped(buffer, window, field)
    except Exception:  # The array does not suit the field, and stock will say so.
        return None


def _with_code(described: Kernel, kernel: StockKernel, compiler: tuple[str, ...]) -> Kernel:
    """A kernel whose code cannot be had still runs, on stock pystencils."""
    with suppress(Exception):
        stock, on_host = stock_source(kernel), described.side is Side.HOST
        described = replace(
            described,
            source=built_by(stock, compiler) if on_host else stock,
            cell_function=cell_function(kernel, described.body, stock),
            parallel_axes=parallel_axes(kernel, described.body, stock),
        )
        if (on_host or compiler) and (native := host_source(kernel, described.body, stock)):
            described = replace(described, host_source=built_by(native, compiler))
    return described


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Unanalysable) else f"the analysis failed ({error!r})"
