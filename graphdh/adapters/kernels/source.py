"""The C functions through which generated code can call a kernel.

pystencils folds bounds and strides into its text, which can therefore neither visit a part of the
domain nor work on a padded copy. So wherever it is possible, the function is printed later from the
kernel's body, and all that is settled here is what it takes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from pystencils.codegen import Kernel
from pystencils.include import get_pystencils_include_path

from graphdh.adapters.kernels.capture import capture_of
from graphdh.adapters.kernels.host_version import host_version
from graphdh.adapters.kernels.signature import parameters, stable_name
from graphdh.ir.body import expressions as ex
from graphdh.ir.body.statements import Declare, Reduce, Reduction, parts
from graphdh.ir.body.tree import Body
from graphdh.ir.kernel import CellFunction, Parameter, Role, Source

_RUNTIME = '"pystencils_runtime/generic_cpu.hpp"'
"""It takes longer to compile than most kernels do."""
_HALF_PRECISION = '"pystencils_runtime/half.h"'


def stock_source(kernel: Kernel) -> Source:
    """The code that pystencils compiles."""
    # The printer rests on private parts, whose change must cost no more than this text.
    from graphdh.adapters.kernels.printer import Printer

    printer = Printer()
    name = stable_name(kernel)
    code = printer(kernel).replace(kernel.name, name, 1)
    headers = kernel.required_headers - (set() if printer.uses_runtime else {_RUNTIME})
    taken = parameters(kernel)
    return Source(name, code, taken, tuple(sorted(headers)), threaded=printer.threaded)


def host_source(kernel: Kernel, body: Body | None, stock: Source) -> Source | None:
    """What a native loop runs on the host, for a GPU kernel too. None if there is nothing.

    It is `partial` for a kernel that visits a box or an index list.
    """
    if body and all(map(_may_be_split, body.reductions)) and (each := _from_body(body, stock)):
        return replace(each, parameters=(*each.parameters, *_loop_parameters(body)))
    if kernel.target.is_cpu():
        return stock
    on_host = host_version(kernel)
    return on_host and stock_source(on_host)


def cell_function(kernel: Kernel, body: Body | None, stock: Source) -> CellFunction | None:
    if not (kernel.target.is_gpu() and body and (source := _from_body(body, stock))):
        return None
    axes = tuple(sweep.counter.axis for sweep in reversed(body.sweeps))
    return CellFunction(source, axes, over_list=bool(body.index_list))


def parallel_axes(kernel: Kernel, body: Body | None, stock: Source) -> tuple[int, ...]:
    """OpenMP shares out the outermost loop, and as many more as the kernel's options collapse."""
    axes = tuple(sweep.counter.axis for sweep in body.sweeps) if body else ()
    if kernel.target.is_gpu():
        return axes
    if not stock.threaded:
        return ()
    if (call := capture_of(kernel).generator_call) is None:
        return axes[:1]
    options = call.config.cpu
    if options.openmp.get_option("num_threads") == 1:
        return ()
    blocks = getattr(options, "loop_blocking", None)  # Loops over blocks come first.
    blocked = tuple(axis for axis in axes if blocks and blocks[axis] is not None)
    return (blocked or axes)[: options.openmp.get_option("collapse") or 1]


def built_by(source: Source, compiler: tuple[str, ...]) -> Source:
    """With the command that compiles it, which must find pystencils' headers if it needs one."""
    if compiler and any(header.startswith('"') for header in source.headers):
        compiler = (*compiler, f"-I{get_pystencils_include_path()}")
    return replace(source, compiler=compiler)


def _may_be_split(reduce: Reduce) -> bool:
    """pystencils applies `-` and `/` once more to the total of all cells, which parts would not."""
    inverts = reduce.operation in (Reduction.SUBTRACT, Reduction.DIVIDE)
    return not inverts and reduce.value.type not in (ex.Type.FLOAT16, ex.Type.BOOL)


def _from_body(body: Body, stock: Source) -> Source | None:
    if body.opaque or not body.visits_a_box:
        return None
    taken = set(_cell_parameters(body))
    # pystencils may have optimised an argument away, and a call then need not pass it.
    if not {each.argument for each in taken} <= {each.argument for each in stock.parameters}:
        return None
    ordered = sorted(
        taken, key=lambda each: (list(Role).index(each.role), each.argument, each.axis)
    )
    return Source(stock.function, None, tuple(ordered), tuple(sorted(set(_headers(body)))))


def _cell_parameters(body: Body) -> Iterator[Parameter]:
    strides: set[tuple[str, int]] = set()
    arrays: set[str] = set()
    for part in parts(body.essential):
        match part:
            case ex.Place(_, field, index):
                arrays.add(field)
                strides.update((field, axis) for axis, at in enumerate(index) if not ex.is_zero(at))
            case ex.Scalar(kind, name):
                yield Parameter(Role.SCALAR, name, type=kind)
            case ex.Stride(_, field, axis):
                strides.add((field, axis))
            case ex.Extent(_, field, axis):
                yield Parameter(Role.SHAPE, field, axis)
            case Reduce(result):
                arrays.add(result)
    yield from (Parameter(Role.DATA, array) for array in arrays)
    yield from (Parameter(Role.STRIDE, *stride) for stride in strides)


def _loop_parameters(body: Body) -> list[Parameter]:
    if body.index_list:
        return [Parameter(Role.START), Parameter(Role.STOP), Parameter(Role.ORDER, body.index_list)]
    roles = (Role.START, Role.STOP, Role.STEP)
    return [Parameter(role, axis=axis) for axis in range(len(body.sweeps)) for role in roles]


def _headers(body: Body) -> Iterator[str]:
    """Plain arithmetic needs none, and <cmath> takes twice as long to compile as the rest."""
    for part in parts(body.essential):
        match part:
            case ex.Value(ex.Type.FLOAT16):
                yield from ("<cmath>", _HALF_PRECISION)
            case ex.Math():
                yield "<cmath>"
            case ex.Constant(_, value) if not math.isfinite(value):
                yield "<cmath>"
            case ex.OpaqueValue():
                yield from ("<cmath>", "<limits>")
                if part.type is ex.Type.OTHER:  # Such as a generator's several numbers.
                    yield _RUNTIME
            case Declare(ex.Local(ex.Type.OTHER), _, c_type) if c_type:
                yield _RUNTIME
