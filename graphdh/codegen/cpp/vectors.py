"""A kernel's function written out on vectors, where that is possible and pays.

    lane_use.py       which values differ from lane to lane
    shared_values.py  costly functions that several cells take of one value
    nest.py           the loops, with the loads that neighbouring cells share made once
    lanes.py          the body for one vector of cells

With shared values, the kernel goes block by block, and first fills their tables for the block.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from graphdh.codegen.cpp.cells import (
    CellPrinter,
    c_type,
    parameter_name,
)
from graphdh.codegen.cpp.elements import Element, accessor
from graphdh.codegen.cpp.lane_use import LaneUse
from graphdh.codegen.cpp.nest import Nest, Sweep
from graphdh.codegen.cpp.shared_values import SharedValue, share_values, with_calls_named
from graphdh.codegen.cpp.text import block
from graphdh.ir.body import expressions as ex
from graphdh.ir.body import statements as st
from graphdh.ir.body.tree import Body
from graphdh.ir.buffer import Buffer
from graphdh.ir.kernel import Role, Source
from graphdh.ir.ops import Launch
from graphdh.planning.padding import Strides
from graphdh.planning.stage import MAX_AXES, Stage

_WORTH_GATHERING = 2
"""The operations for each value that is loaded or stored lane by lane."""
_BLOCKS = {1: (1024,), 2: (8, 128), 3: (4, 8, 64)}
"""The cells for which tables of shared values are filled at a time, the slowest axis first."""


def vector_code(stage: Stage, source: Source, strides: Strides) -> str | None:
    """A function that can stand in for the kernel's loops in this stage, if there is one."""
    op = stage.op
    if source.code is not None or not (stage.grid and isinstance(op, Launch) and op.space):
        return None
    body, axes, operations = op.kernel.body, stage.grid.axes, op.kernel.operations or 0
    if not body or len(axes) > MAX_AXES or op.space[axes[-1]].step != 1:
        return None
    buffers = {argument.field: argument.effect.buffer for argument in op.arguments}
    unread = frozenset(field for field, buffer in buffers.items() if buffer in stage.unread)
    use = _lane_use(body, unread, axes[-1])
    elements = [*use.loaded, *use.stored]
    used = {element.field: buffers[element.field] for element in elements}
    if not use.is_possible or any(len(buffer.shape) != len(axes) for buffer in used.values()):
        return None
    if use.has_conditions and not _stay_within(op, elements):
        return None
    scattered = frozenset(
        f for f, buffer in used.items() if _stride(buffer, strides, axes[-1]) != 1
    )
    if _WORTH_GATHERING * sum(each.field in scattered for each in elements) > operations:
        return None
    written = {buffers[element.field] for element in use.stored}
    constant = frozenset(field for field, buffer in buffers.items() if buffer not in written)
    sweep = Sweep(body, source, axes, op.counters, operations, constant, scattered, bool(strides))
    return _function(sweep, use)


@lru_cache(maxsize=256)
def _lane_use(body: Body, unread: frozenset[str], fast: int) -> LaneUse:
    if unread:  # A visit may read what it has just stored.
        stores = (each for each in st.nested(body.essential) if isinstance(each, st.Store))
        targets = {id(store.target) for store in stores}
        places = (part for part in st.parts(body.essential) if isinstance(part, ex.Place))
        unread -= {place.field for place in places if id(place) not in targets}
    return LaneUse(body, (unread and st.needed(body.essential, unread)) or body.essential, fast)


@lru_cache(maxsize=256)
def _function(sweep: Sweep, use: LaneUse) -> str:
    printer = CellPrinter(sweep.body, sweep.source.parameters)
    accessors = _accessors(sweep.source, [*use.loaded, *use.stored])
    lines = [*accessors, *printer.with_totals(_loops(sweep, use))]
    return printer.function(sweep.source.function, lines)


def _stride(buffer: Buffer, strides: Strides, axis: int) -> float:
    return strides.get(buffer, buffer.strides)[axis] / buffer.itemsize


def _stay_within(op: Launch, elements: Iterable[Element]) -> bool:
    """Whether they lie in their arrays for every visited cell, whatever conditions guard them."""
    arguments = {argument.field: argument for argument in op.arguments}
    for field, at in elements:
        buffer, first = arguments[field].effect.buffer, arguments[field].first_cell
        lengths = (*buffer.shape, *buffer.value_shape, 1)
        for axis, (by, length) in enumerate(zip(at, lengths, strict=False)):
            cells = op.counters[axis] if axis < len(op.counters) else range(1)
            start = by + sum(first[axis : axis + 1])
            if cells and not 0 <= start + cells[0] <= start + cells[-1] < length:
                return False
    return True


def _accessors(source: Source, elements: Iterable[Element]) -> Iterator[str]:
    for field, dimensions in {each.field: len(each.at) for each in elements}.items():
        own = (p for p in source.parameters if p.role is Role.STRIDE and p.argument == field)
        terms = (f"_{p.axis} * {parameter_name(p.role, field, p.axis)}" for p in own)
        yield from _accessor(field, dimensions, [parameter_name(Role.DATA, field), *terms])


def _accessor(field: str, dimensions: int, terms: Iterable[str]) -> Iterator[str]:
    indices = ", ".join(f"[[maybe_unused]] int64_t _{axis}" for axis in range(dimensions))
    opening = f"const auto {accessor(field)} = [=]({indices})"
    return block(opening, [f"return {' + '.join(terms)};"], ";")


def _loops(sweep: Sweep, use: LaneUse) -> Iterable[str]:
    if not use.calls_functions:
        return Nest(sweep, use).loops()
    tables, statements = list[SharedValue](), use.statements
    if all(span.step == 1 for span in sweep.counters):
        tables, statements = share_values(sweep.body, statements, sweep.constant)
    if not tables:
        return _loops_of(sweep, statements)
    sizes = dict(zip(sweep.axes, _BLOCKS[len(sweep.axes)], strict=True))
    names = frozenset(table.store.target.field for table in tables)
    sweep = sweep._replace(constant=sweep.constant | names, padded=True)
    lines = [line for table in tables for line in _filling(sweep, table, sizes)]
    lines += _within_block([range(1)] * len(sizes), _loops_of(sweep, statements))
    for axis, size in reversed(sizes.items()):
        first = f"_first_{axis}"
        loop = f"for (int64_t {first} = _start_{axis}; {first} < _stop_{axis}; {first} += {size})"
        end = f"const int64_t _end_{axis} = graphdh::least({first} + {size}, _stop_{axis});"
        lines = list(block(loop, [end, *lines]))
    return lines


def _loops_of(sweep: Sweep, statements: Sequence[st.Statement]) -> Iterable[str]:
    named = with_calls_named(statements, sweep.constant)
    return Nest(sweep, LaneUse(sweep.body, named, sweep.axes[-1])).loops()


def _filling(sweep: Sweep, table: SharedValue, sizes: Mapping[int, int]) -> Iterator[str]:
    """Declares a table for the block, and fills it."""
    target, lengths = table.store.target, [n + len(table.reach[a]) - 1 for a, n in sizes.items()]
    data, element = parameter_name(Role.DATA, target.field), c_type(target.type)
    yield f"{element} _room{data}[{math.prod(lengths)}], *const {data} = _room{data};"
    terms = (
        f"(_{axis} - _first_{axis} + {-table.reach[axis].start}) * {math.prod(lengths[at + 1 :])}"
        for at, axis in enumerate(sizes)
    )
    yield from _accessor(target.field, len(sizes), [data, *terms])
    yield from _within_block(table.reach, _loops_of(sweep, [table.store]))


def _within_block(reach: Sequence[range], loops: Iterable[str]) -> Iterator[str]:
    bounds = (
        f"const int64_t _start_{axis} = _first_{axis}{_plus(by[0])}, "
        f"_stop_{axis} = _end_{axis}{_plus(by[-1])};"
        for axis, by in enumerate(reach)
    )
    return block("", [*bounds, *loops])


def _plus(number: int) -> str:
    return f" {'-' if number < 0 else '+'} {abs(number)}" if number else ""
