"""A kernel's loops, printed again with their bounds and strides as parameters.

pystencils folds both into constants, so its own text can neither visit a part of the domain nor
work on a padded copy. This text is printed from the loop body as it is before that.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pystencils.backend.ast import dfs_preorder
from pystencils.backend.ast.analysis import collect_required_headers, collect_undefined_symbols
from pystencils.backend.ast.expressions import (
    PsArrayInitList,
    PsBufferAcc,
    PsConstantExpr,
    PsLookup,
    PsSubscript,
    PsSymbolExpr,
)
from pystencils.backend.ast.structural import PsAssignment, PsBlock, PsDeclaration
from pystencils.backend.emission import CAstPrinter
from pystencils.backend.emission.base_printer import LR, Ops, PrinterCtx
from pystencils.backend.kernelcreation import KernelCreationContext, SparseIterationSpace
from pystencils.backend.platforms import GenericCpu
from pystencils.backend.transformations import CanonicalizeSymbols, SelectFunctions
from pystencils.types import PsStructType

from graphdh.ir.kernel import INDEPENDENT, Parameter, Role

_INDENT = 3


@dataclass(frozen=True)
class LoopNest:
    code: str
    """The statements of a C function."""
    parameters: tuple[Parameter, ...]
    """The strides and bounds that it adds."""
    free: frozenset[str]
    """The names of the kernel's own parameters that it uses."""
    headers: frozenset[str]


def print_loop_nest(context: Any, body: Any) -> LoopNest | None:
    """Print `body`, as the driver has it before it makes the loops. Changes neither argument.

    None if the loops visit no box, as a triangle's do.
    """
    space = context.get_iteration_space()
    statements = body.clone().statements
    if sparse := isinstance(space, SparseIterationSpace):
        counters = {space.sparse_counter}
        statements = space.get_spatial_counter_declarations(context) + statements
    else:
        counters = {each.counter for each in space.dimensions}
        bounds = (bound for d in space.dimensions for bound in (d.start, d.stop, d.step))
        if any(counters & collect_undefined_symbols(bound) for bound in bounds):
            return None
    scratch = KernelCreationContext(context.default_dtype, context.index_dtype)
    for symbol in context.symbols:
        scratch.add_symbol(symbol)
    block = CanonicalizeSymbols(scratch, constify=False)(PsBlock(statements))
    block = SelectFunctions(GenericCpu(scratch))(block)

    axes = [0] if sparse else list(space.loop_order)
    printer, place = _Printer(block), PrinterCtx()
    place.indent_level = _INDENT * (len(axes) + 1)
    lines = _list_loop(space) if sparse else _dense_loops(space)
    lines += [printer.visit(statement, place) for statement in block.statements]
    lines += [" " * _INDENT * depth + "}" for depth in range(len(axes), 0, -1)]

    roles = (Role.START, Role.STOP) if sparse else (Role.START, Role.STOP, Role.STEP)
    added = [Parameter(f"_{r}_{a}", "const int64_t", r, "", a) for a in sorted(axes) for r in roles]
    if sparse:
        added.append(Parameter("_order", "const int32_t *", Role.ORDER, space.index_list.name))
    free = frozenset(symbol.name for symbol in collect_undefined_symbols(block) - counters)
    return LoopNest(
        "\n".join(lines),
        (*sorted(printer.strides.values(), key=lambda stride: stride.name), *added),
        free - printer.strides.keys(),
        frozenset(collect_required_headers(block) | context.required_headers),
    )


def _dense_loops(space: Any) -> list[str]:
    lines = []
    for depth, axis in enumerate(space.loop_order, 1):
        counter, indent = space.dimensions[axis].counter, " " * _INDENT * depth
        name, ctype = counter.name, counter.dtype.c_string().removeprefix("const ")
        if depth == space.rank:
            lines.append(indent + INDEPENDENT)
        bounds = f"{name} = _start_{axis}; {name} < _stop_{axis}; {name} += _step_{axis}"
        lines.append(f"{indent}for({ctype} {bounds}) {{")
    return lines


def _list_loop(space: Any) -> list[str]:
    counter, indent = space.sparse_counter, " " * _INDENT
    return [
        f"{indent}for(int64_t _position = _start_0; _position < _stop_0; ++_position) {{",
        f"{indent * 2}{counter.dtype.c_string()} {counter.name} = _order[_position];",
    ]


class _Printer(CAstPrinter):  # type: ignore[misc]
    def __init__(self, block: Any) -> None:
        super().__init__(indent_width=_INDENT)
        self.strides: dict[str, Parameter] = {}
        self._writes_tables = any(
            isinstance(node, PsAssignment) and isinstance(node.lhs, PsSubscript)
            for node in dfs_preorder(block)
        )

    def visit(self, node: Any, pc: Any) -> str:
        if isinstance(node, PsLookup) and isinstance(node.aggregate, PsBufferAcc):
            return self._member(node.aggregate, node.member_name, pc)
        if isinstance(node, PsBufferAcc):
            return f"{node.base_pointer.symbol.name}[{self._index(node, pc)}]"
        text: str = super().visit(node, pc)
        if self._is_constant_table(node):  # It would otherwise be filled anew for each cell.
            return str(pc.indent("static const " + text.lstrip().removeprefix("const ")))
        return text

    def _is_constant_table(self, node: Any) -> bool:
        return (
            isinstance(node, PsDeclaration)
            and isinstance(node.rhs, PsArrayInitList)
            and not self._writes_tables
            and not any(isinstance(part, PsSymbolExpr) for part in dfs_preorder(node.rhs))
        )

    def _member(self, access: Any, name: str, pc: Any) -> str:
        struct: PsStructType = access.buffer.element_type
        ctype = struct.find_member(name).dtype.c_string()
        offset = f"({self._index(access, pc)}) * {struct.itemsize}"
        address = f"{access.base_pointer.symbol.name} + {offset}"
        return f"(*({ctype} *) ({address} + {struct.numpy_dtype.fields[name][1]}))"

    def _index(self, access: Any, pc: Any) -> str:
        field, terms = access.buffer.name, []
        for axis, index in enumerate(access.index):
            if isinstance(index, PsConstantExpr) and index.constant.value == 0:
                continue
            stride = f"_stride_{field}_{axis}"
            self.strides[stride] = Parameter(stride, "const int64_t", Role.STRIDE, field, axis)
            pc.push_op(Ops.Mul, LR.Left)
            terms.append(f"{self.visit(index, pc)} * {stride}")
            pc.pop_op()
        return " + ".join(terms) or "0"
