"""A kernel's loops over single cells, with their bounds and strides as parameters."""

from __future__ import annotations

from graphdh.codegen.cpp.cells import CellPrinter, c_type
from graphdh.codegen.cpp.text import block
from graphdh.ir.body.tree import Body
from graphdh.ir.kernel import Source


def loop_code(body: Body, source: Source, independent: bool) -> str:
    """`independent` tells the compiler that no cell needs what another one writes."""
    printer = CellPrinter(body, source.parameters)
    lines = list(printer.statements(body.essential))
    for sweep in reversed(body.sweeps):
        axis, kind = sweep.counter.axis, c_type(sweep.counter.type)
        name = printer.counter(axis)
        if body.index_list:
            loop = "for (int64_t _position = _start_0; _position < _stop_0; ++_position)"
            lines.insert(0, f"const {kind} {name} = _order[_position];")
        else:
            bounds = f"{name} = _start_{axis}; {name} < _stop_{axis}; {name} += _step_{axis}"
            loop = f"for ({kind} {bounds})"
        lines = list(block(loop, lines))
        if independent and not body.index_list and sweep is body.sweeps[-1]:
            lines.insert(0, "INDEPENDENT_CELLS")
    return printer.function(source.function, printer.with_totals(lines))
