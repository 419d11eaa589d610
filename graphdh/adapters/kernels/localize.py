"""A kernel, generated again for one block of the domain that it was written for.

Its counters then index the block's arrays. Wherever it uses one as a value, be it a coordinate, a
key of a random number or an index into another array, the block's offset is added. For a
block that starts at x = 100, and owns 50 cells:

    for x in 1..200:                      for x in 1..50:
        v[x] = u[x - 1] * x       ──►         v[x] = u[x - 1] * (x + 100)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, wraps
from typing import NamedTuple

from pystencils import DEFAULTS, Field, FieldType
from pystencils.backend.ast import PsAstNode
from pystencils.backend.ast import expressions as ex
from pystencils.backend.ast.iteration import dfs_preorder
from pystencils.backend.constants import PsConstant
from pystencils.backend.functions import MathFunctions, PsMathFunction
from pystencils.backend.kernelcreation import KernelCreationContext, Typifier
from pystencils.backend.memory import PsBuffer
from pystencils.backend.transformations import EliminateConstants
from pystencils.codegen import Kernel
from pystencils.jit import CpuJit, KernelWrapper

from graphdh.adapters.kernels.capture import capture_of
from graphdh.adapters.kernels.compiler import note_compiler
from graphdh.adapters.kernels.footprint.stencil import Stencil
from graphdh.adapters.patches import Patch
from graphdh.arrays import Array
from graphdh.ir.block import Block
from graphdh.ir.body.expressions import Counter, Extent, Place
from graphdh.ir.body.statements import Part
from graphdh.ir.errors import Unanalysable
from graphdh.ir.kernel import Access


class Layout(NamedTuple):
    """Of the array passed for a field. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    serial_shape: tuple[int, ...]
    distributed: bool
    layers: int = 0
    """For a field of `ps.grids`: the ghost layers to take off. Its shapes are without them."""


@dataclass(frozen=True)
class Placement:
    layouts: Mapping[str, Layout]
    block: Block
    window: Callable[[int, int | None, int | None], range | None]
    """From an axis and a loop's bounds, None where not constant, to the indices that this block
    may visit. None if that is all of them."""


class Localized(NamedTuple):
    kernel: Kernel
    loops: tuple[range | None, ...]
    """Those of the serial kernel; None where a bound is not constant."""
    reductions: dict[str, str]
    """For each result, the operator: one of +, -, *, /, min and max."""


class _ForOneBlock:
    """Marks the code generators whose kernels have been localized already."""


def can_regenerate(kernel: Kernel) -> bool:
    call = capture_of(kernel).generator_call
    return call is not None and not issubclass(call.driver, _ForOneBlock)


def accesses(kernel: Kernel) -> tuple[Access, ...]:
    """Raises `Unanalysable` if they are not known."""
    return Stencil(kernel, capture_of(kernel).known_body()).accesses


def margins(kernel: Kernel, dimensions: int) -> list[tuple[int, int]] | None:
    """How many cells it leaves out at the ends of each axis, if that is all that it knows of its
    place: no coordinate, no slice, no size. Such a kernel runs on a block as it is."""
    layers, body = kernel.metadata.get("ghost_layers"), capture_of(kernel).known_body()
    if layers is None or body.reductions or _knows_its_place(body.statements):
        return None
    each = [layers] * dimensions if isinstance(layers, int) else layers
    return [(ends, ends) if isinstance(ends, int) else ends for ends in each]


def _knows_its_place(statements: Sequence[Part]) -> bool:
    """Whether it uses a counter or a size for anything but an index."""
    left = list(statements)
    while left:
        if isinstance(part := left.pop(), Counter | Extent):
            return True
        left += () if isinstance(part, Place) else part.children
    return False


def regenerate(kernel: Kernel, placement: Placement) -> Localized:
    """Only if `can_regenerate`."""
    call = capture_of(kernel).generator_call
    assert call

    # A class, and no patched instance: the simulated device makes a second one for the CPU.
    class Driver(call.driver, _ForOneBlock):  # type: ignore[misc,name-defined]
        def parse_kernel_body(self, *arguments: object, **keywords: object) -> PsAstNode:
            rewriting = _Rewriting(self._ctx, placement)
            body = rewriting.shifted(super().parse_kernel_body(*arguments, **keywords))
            self.loops = rewriting.clip_loops()
            if rewriting.moved:  # its rows may no longer start at an aligned address
                vectorize = self._cfg.cpu.vectorize
                vectorize.assume_aligned = vectorize.use_nontemporal_stores = False
            return Typifier(self._ctx)(body)

    driver = Driver(replace(call.config, cpu=deepcopy(call.config.cpu)))
    local = call.repeat(driver)
    reductions = {name: info.op.value for name, info in driver._ctx.reduction_data.items()}
    return Localized(local, driver.loops, reductions)


class _OnBlock:
    """A field of `ps.grids`, on an array that has so many ghost layers at every side."""

    def __init__(self, field: Field, layers: int) -> None:
        self._key = field, layers
        self.name, self.dtype, self.layout = field.name, field.dtype, field.layout
        self.grid, self.timestep_symbol = field.grid, getattr(field, "timestep_symbol", None)
        self.get_buffer_spec = field.get_buffer_spec
        self.get_iteration_limits = field.get_iteration_limits
        self._inner = (slice(layers, -layers),) * field.get_iteration_limits().rank

    def view_ndarray(self, array: Array) -> Array:
        inner: Array = array[self._inner]
        return inner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _OnBlock) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        """pystencils sorts fields by this."""
        return str(self._key[0])


class _Rewriting:
    """Has a kernel parsed with the serial shapes and the block's strides, and then moves it."""

    def __init__(self, context: KernelCreationContext, placement: Placement) -> None:
        self._context, self._placement = context, placement
        self._sizes: dict[str, int] = {}
        self.moved = self._on_patch = False
        add, get, find = context.add_field, context.get_buffer, context.find_field
        context.add_field = lambda field, *rest, **more: add(self._serial(field), *rest, **more)
        context.get_buffer = lambda field: get(self._serial(field))
        context.find_field = lambda name: self._local(find(name))

    def _serial(self, field: Field) -> Field:
        if (layout := self._placement.layouts.get(field.name)) is None:
            return field
        is_legacy = isinstance(field, Field)
        shape = field.shape if is_legacy else field.get_iteration_limits().bounds
        pairs = zip(shape, layout.serial_shape, strict=False)
        self._sizes |= {size.name: value for size, value in pairs if hasattr(size, "name")}
        if not is_legacy:
            self.moved = self._on_patch = True
            return field if isinstance(field, _OnBlock) else _OnBlock(field, layout.layers)
        return _laid_out(field, field.field_type, layout.serial_shape, layout.strides)

    def _local(self, field: Field) -> Field:
        if (layout := self._placement.layouts.get(field.name)) is None or type(field) is _OnBlock:
            return field
        # pystencils wants all generic fields of a call to have one shape.
        kind = field.field_type if layout.distributed else FieldType.CUSTOM
        return _laid_out(field, kind, layout.shape, layout.strides)

    def shifted(self, node: PsAstNode) -> PsAstNode:
        layouts, offset = self._placement.layouts, self._placement.block.offset
        match node:
            case ex.PsBufferAcc() if (of := layouts.get(node.buffer.name)) and of.distributed:
                node.index[:] = [self._index(axis, each) for axis, each in enumerate(node.index)]
                return node
            case ex.PsLookup(ex.PsBufferAcc() as entry) if entry.buffer is self._index_list():
                by = dict(zip("xyz", offset, strict=False)).get(node.member_name)
                return node + self._number(by) if by else node
            case ex.PsSymbolExpr(symbol) if symbol.name in self._sizes:
                return self._number(self._sizes[symbol.name])
            case ex.PsSymbolExpr(symbol) if symbol.name in DEFAULTS.spatial_counter_names:
                by = offset[DEFAULTS.spatial_counter_names.index(symbol.name)]
                return node + self._number(by) if by else node
        node.children = [self.shifted(child) for child in node.children]
        return node

    def _index_list(self) -> PsBuffer | None:
        return getattr(self._context.get_iteration_space(), "index_list", None)

    def _index(self, axis: int, index: ex.PsExpression) -> ex.PsExpression:
        """Into a distributed array. Along a cut axis, the visited cell's counter stays as it is."""
        if axis not in self._placement.block.split:
            return self.shifted(index)
        if self._on_patch:
            # SymPy has ordered these sums. The caller knows that each is a counter plus a constant.
            if _symbols(index) <= {DEFAULTS.spatial_counter_names[axis]}:
                return index
            return self.shifted(index) - self._number(self._placement.block.offset[axis])
        match index:
            case ex.PsAdd(ex.PsSymbolExpr(symbol) as counter, distance):
                if symbol.name == DEFAULTS.spatial_counter_names[axis]:
                    return counter + self.shifted(distance)
        raise Unanalysable("accesses a cell by its absolute position, which may be another rank's")

    def clip_loops(self) -> tuple[range | None, ...]:
        loops = []
        for axis, loop in enumerate(getattr(self._context.get_iteration_space(), "dimensions", ())):
            start, stop, step = (
                self._folded(self.shifted(bound.clone()))
                for bound in (loop.start, loop.stop, loop.step)
            )
            first, last, stride = map(_constant, (start, stop, step))
            known = first is not None and last is not None and stride is not None
            loops.append(range(first, last, stride) if known else None)  # type: ignore[arg-type]
            if (window := self._placement.window(axis, first, last)) is not None:
                offset, one = self._number(self._placement.block.offset[axis]), self._number(1)
                skipped = self._most(self._number(window.start) - start, self._number(0))
                start = self._folded(
                    start + ex.PsIntDiv(skipped + step - one, step) * step - offset
                )
                stop = self._least(stop, self._number(window.stop)) - offset
                stop = self._most(stop, start) if known else self._folded(stop)
                self.moved |= _constant(start) != first
            loop.start, loop.stop, loop.step = start, stop, step
        return tuple(loops)

    def _most(self, *operands: ex.PsExpression) -> ex.PsExpression:
        return self._extreme(max, MathFunctions.Max, operands)

    def _least(self, *operands: ex.PsExpression) -> ex.PsExpression:
        return self._extreme(min, MathFunctions.Min, operands)

    def _extreme(
        self, pick: Callable[..., int], function: MathFunctions, operands: Sequence[ex.PsExpression]
    ) -> ex.PsExpression:
        values = [_constant(self._folded(operand)) for operand in operands]
        return PsMathFunction(function)(*operands) if None in values else self._number(pick(values))

    def _folded(self, expression: ex.PsExpression) -> ex.PsExpression:
        context = self._context
        typed, _ = Typifier(context).typify_expression(expression.clone(), context.index_dtype)
        return EliminateConstants(context)(typed)

    def _number(self, value: int) -> ex.PsExpression:
        return ex.PsExpression.make(PsConstant(value, self._context.index_dtype))


def _symbols(node: PsAstNode) -> set[str]:
    return {each.symbol.name for each in dfs_preorder(node) if isinstance(each, ex.PsSymbolExpr)}


def _constant(expression: ex.PsExpression) -> int | None:
    return int(expression.constant.value) if isinstance(expression, ex.PsConstantExpr) else None


def _laid_out(
    field: Field, kind: FieldType, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Field:
    """A fixed number of values per cell stays, so that the kernel still checks it."""
    dimensions, ones = field.spatial_dimensions, (1,) * len(field.shape)
    values = zip(field.shape[dimensions:], shape[dimensions:] + ones, strict=False)
    shape = (
        *shape[:dimensions],
        *(own if isinstance(own, int) else given for own, given in values),
    )
    return Field(field.name, kind, field.dtype, field.layout, shape, (strides + ones)[: len(shape)])


def localize_patches(prepare: Callable[[KernelWrapper], None]) -> Iterator[Patch]:
    """`prepare` gets each kernel that the script compiles."""
    yield Patch(CpuJit, "compile", lambda stock: _lazily(stock, prepare), "kernels compile twice")


class _Uncompiled(KernelWrapper):  # type: ignore[misc]
    """Compiles at its first call. On a distributed handling, only its blocks' versions run."""

    def __init__(self, kernel: Kernel, compile: Callable[[], KernelWrapper]) -> None:
        built = cache(lambda: compile()._invocable)
        super().__init__(kernel, lambda **keywords: built()(**keywords))


def _lazily(
    stock: Callable[[CpuJit, Kernel], KernelWrapper], prepare: Callable[[KernelWrapper], None]
) -> Callable[[CpuJit, Kernel], KernelWrapper]:
    @wraps(stock)
    def compile(jit: CpuJit, kernel: Kernel) -> KernelWrapper:
        if not can_regenerate(kernel):
            return stock(jit, kernel)
        wrapper = _Uncompiled(kernel, lambda: stock(jit, kernel))
        note_compiler(wrapper, jit)
        prepare(wrapper)
        return wrapper

    return compile
