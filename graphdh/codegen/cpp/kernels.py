"""A kernel's definition, and the statements that call it on a part of its grid."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Protocol, assert_never

import numpy as np
from numpy.typing import NDArray

from graphdh.codegen.cpp.cells import c_type, combiner, neutral
from graphdh.codegen.cpp.loops import loop_code
from graphdh.codegen.cpp.vectors import vector_code
from graphdh.ir.buffer import Buffer
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.kernel import Parameter, Role, Source
from graphdh.ir.ops import Launch
from graphdh.planning.padding import Strides
from graphdh.planning.stage import Stage

_PARTS = ("part.slow", "part.next")


class Spelling(Protocol):
    """How a call says what it does not take from its part or its scalars."""

    def address(self, buffer: Buffer, offset: int) -> str: ...

    def number(self, value: int) -> str: ...


def headers(source: Source) -> tuple[str, ...]:
    for header in source.headers:
        if not re.fullmatch(r'<[\w./+-]+>|"[\w./+-]+"', header):
            raise InvalidProgram(f"a kernel includes {header!r}, which is no header")
    return source.headers


def code(stage: Stage, source: Source, strides: Strides, vectors: bool = True) -> str:
    """The kernel's function, as this stage calls it."""
    if source.code is not None:
        return source.code
    if not (isinstance(stage.op, Launch) and (body := stage.op.kernel.body)):
        raise InvalidProgram("a kernel has neither code nor a body")
    on_vectors = vector_code(stage, source, strides) if vectors else None
    return on_vectors or loop_code(body, source, independent=stage.grid is not None)


def definition(code: str, namespace: str) -> str:
    return f"namespace {namespace} {{\n\nstatic {code}\n\n}}  // namespace {namespace}\n"


def call(
    stage: Stage,
    source: Source,
    namespace: str,
    strides: Strides,
    spell: Spelling,
    counters: Iterable[str] = (),
) -> str:
    """The body of a `Stage::run` whose parameters are named `call` and `part`.

    `counters` are the first arguments of a function for one cell.
    """
    op = stage.op
    assert isinstance(op, Launch)
    if not re.fullmatch(r"[^\W\d]\w*", source.function):
        raise InvalidProgram(f"a kernel's function is called {source.function!r}")
    lines, ranges = [], {}
    if source.partial and stage.index_list:
        ranges[0] = ("entries.start", "entries.stop", "1")
    elif source.partial:
        cut = [ring.axis for ring in stage.grid.rings] if stage.grid else []
        for axis, (span, cells) in enumerate(zip(op.counters, op.space or (), strict=True)):
            step = "1" if span.step == 1 else spell.number(span.step)
            ranges[axis] = (spell.number(span.start), spell.number(span.stop), step)
            if axis in cut:
                name, bounds = "xyz"[axis], ", ".join(ranges[axis])
                part = _PARTS[cut.index(axis)]
                if by := cells.start - span.start:  # The counters start at the first inner cell.
                    part = f"{{{part}.start - {by}, {part}.stop - {by}}}"
                lines.append(f"const Range {name} = clip({bounds}, {part});")
                ranges[axis] = (f"{name}.start", f"{name}.stop", step)
    values = [_value(op, each, ranges, strides, spell) for each in source.parameters]
    handed_in = []
    # Several threads may be at it, so each part gathers a total of its own.
    reductions = {each.result: each for each in op.kernel.reductions} if stage.grid else {}
    for number, (result, reduce) in enumerate(reductions.items()):
        assert op.kernel.body
        at, kind = (
            source.parameters.index(Parameter(Role.DATA, result)),
            op.kernel.body.array(result).type,
        )
        total, how = f"total{number}", combiner(reduce.operation)
        lines.append(f"{c_type(kind)} {total} = {neutral(reduce, kind)};")
        handed_in.append(f"part.totals->add<{how}, {c_type(kind)}>({values[at]}, {total});")
        values[at] = f"&{total}"
    invocation = _wrapped(f"{namespace}::{source.function}(", [*counters, *values])
    if source.partial and stage.index_list:
        lines.append("for_entries(*call.stage->list, part, [&](Range entries) {")
        lines += ["    " + line for line in invocation] + ["});"]
    else:
        lines += invocation
    return "\n".join("    " + line for line in (*lines, *handed_in))


def sorted_list(stage: Stage) -> tuple[NDArray[np.int32], ...]:
    """The `rows`, `next` and `order` of its `List`. Entries of one cell keep their order."""
    assert stage.index_list is not None
    count = stage.index_list.shape[0]
    slow, after, extent = np.zeros(count, int), np.zeros(count, int), 1
    if stage.grid and stage.entries is not None:
        rings = stage.grid.rings
        slow, extent = stage.entries[:, rings[0].axis], rings[0].extent
        after = stage.entries[:, rings[1].axis] if len(rings) > 1 else after
    order = np.lexsort((after, slow))
    rows = np.searchsorted(slow[order], np.arange(extent + 1))
    return tuple(column.astype(np.int32) for column in (rows, after[order], order))


def _value(
    op: Launch,
    parameter: Parameter,
    ranges: dict[int, tuple[str, str, str]],
    strides: Strides,
    spell: Spelling,
) -> str:
    role, axis = parameter.role, parameter.axis
    match role:
        case Role.START | Role.STOP | Role.STEP:
            return ranges[axis][(Role.START, Role.STOP, Role.STEP).index(role)]
        case Role.ORDER:
            return "call.stage->list->order"
        case Role.SCALAR:
            position = [name for name, _ in op.scalars].index(parameter.argument)
            return f"call.scalars[{position}].{'integer' if parameter.type.is_integer else 'real'}"
        case Role.DATA | Role.SHAPE | Role.STRIDE:
            argument = next(each for each in op.arguments if each.field == parameter.argument)
            buffer, window = argument.effect.buffer, argument.window
            shape = window.shape if window else buffer.shape + buffer.value_shape
            steps = window.strides if window else strides.get(buffer, buffer.strides)
            if role is Role.DATA:
                skipped = sum(n * step for n, step in zip(argument.first_cell, steps, strict=False))
                return spell.address(buffer, skipped + (window.offset if window else 0))
            if axis >= len(shape):  # pystencils gives a scalar field a value axis of length 1.
                return "1"
            rim = sum(map(sum, argument.stripped[axis : axis + 1]))
            value = shape[axis] - rim if role is Role.SHAPE else steps[axis] // buffer.itemsize
            return "1" if role is Role.STRIDE and value == 1 else spell.number(value)
        case _:
            assert_never(role)


def _wrapped(opening: str, values: list[str]) -> list[str]:
    lines = [opening]
    for index, value in enumerate(values):
        if index == 0 or len(lines[-1]) + len(value) > 88:
            lines.append("   ")
        lines[-1] += f" {value}" + "," * (index < len(values) - 1)
    return [*lines[:-1], lines[-1] + ");"]
