"""A kernel's loops, printed again with their bounds and strides as parameters.

pystencils folds both into constants, so its own text can neither visit a part of the domain nor
work on a padded copy. This text is printed from the loop body as it is before that.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from pystencils.backend.ast import dfs_preorder
from pystencils.backend.ast.analysis import collect_undefined_symbols
from pystencils.backend.ast.expressions import (
    PsArrayInitList,
    PsBufferAcc,
    PsCall,
    PsConstantExpr,
    PsLookup,
    PsSubscript,
    PsSymbolExpr,
)
from pystencils.backend.ast.structural import PsAssignment, PsBlock, PsDeclaration
from pystencils.backend.emission.base_printer import LR, Ops, PrinterCtx
from pystencils.backend.functions import PsIrFunction
from pystencils.backend.kernelcreation import KernelCreationContext, SparseIterationSpace
from pystencils.backend.platforms import GenericCpu
from pystencils.backend.transformations import CanonicalizeSymbols
from pystencils.types import PsStructType

from graphdh.frontend.arithmetic import PlainArithmetic, print_arithmetic
from graphdh.frontend.printer import Printer
from graphdh.ir.kernel import INDEPENDENT, Parameter, Role

_INDENT = 3


LoopNest: TypeAlias = tuple[
    str, list[tuple[str, str, str, str, int]], list[str], PlainArithmetic | None
]
"""The statements of a C function, the fields of each `Parameter` that they add, the names of the
kernel's own that they use, and their body. Built-in types only: a pickled kernel must load without
graphdh."""


def print_loop_nest(context: Any, body: Any) -> LoopNest | None:
    """Print `body`, as the driver has it before it makes the loops. Changes neither argument.

    None if the loops visit no box, as a triangle's do.
    """
    space = context.get_iteration_space()
    statements = list(body.statements)
    if sparse := isinstance(space, SparseIterationSpace):
        counters = {space.sparse_counter}
        statements = space.get_spatial_counter_declarations(context) + statements
    else:
        counters = {each.counter for each in space.dimensions}
        bounds = (bound for d in space.dimensions for bound in (d.start, d.stop, d.step))
        if any(counters & collect_undefined_symbols(bound) for bound in bounds):
            return None
    axes = [0] if sparse else list(space.loop_order)
    printer, place = _Printer(context, statements), PrinterCtx()
    place.indent_level = _INDENT * (len(axes) + 1)
    lines = _list_loop(space) if sparse else _dense_loops(space)
    lines += [printer.visit(statement, place) for statement in printer.statements]
    lines += [" " * _INDENT * depth + "}" for depth in range(len(axes), 0, -1)]

    roles = (Role.START, Role.STOP) if sparse else (Role.START, Role.STOP, Role.STEP)
    added = [Parameter(f"_{r}_{a}", "const int64_t", r, "", a) for a in sorted(axes) for r in roles]
    if sparse:
        added.append(Parameter("_order", "const int32_t *", Role.ORDER, space.index_list.name))
    strides = sorted(printer.strides.values(), key=lambda stride: stride.name)
    free = printer.used - printer.declared - {counter.name for counter in counters}
    plain = [(p.name, p.ctype, p.role.value, p.argument, p.axis) for p in (*strides, *added)]
    by_axis = [] if sparse else [each.counter for each in space.dimensions]
    arithmetic = print_arithmetic(printer.statements, by_axis) if by_axis else None
    return "\n".join(lines), plain, sorted(free), arithmetic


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


class _Printer(Printer):
    """Lowers as it prints: a pass over a copy of the body would take longer than all of this."""

    def __init__(self, context: Any, statements: list[Any]) -> None:
        super().__init__(indent_width=_INDENT)
        self.strides: dict[str, Parameter] = {}
        self.used: set[str] = set()
        self.declared: set[str] = set()
        self._scratch = KernelCreationContext(context.default_dtype, context.index_dtype)
        self.statements = statements
        declared = [each.declared_symbol for each in statements if type(each) is PsDeclaration]
        if len(set(declared)) < len(declared):
            for symbol in context.symbols:
                self._scratch.add_symbol(symbol)
            rename = CanonicalizeSymbols(self._scratch, constify=False)
            self.statements = rename(PsBlock(statements).clone()).statements

    def visit(self, node: Any, pc: Any) -> str:
        kind = type(node)
        if kind is PsSymbolExpr:
            self.used.add(node.symbol.name)
        elif kind is PsLookup and type(node.aggregate) is PsBufferAcc:
            return self._member(node.aggregate, node.member_name, pc)
        elif kind is PsBufferAcc:
            return f"{self.visit(node.base_pointer, pc)}[{self._index(node, pc)}]"
        elif kind is PsCall and isinstance(node.function, PsIrFunction):
            return self.visit(GenericCpu(self._scratch).select_function(node.clone()), pc)
        elif kind is PsDeclaration:
            self.declared.add(node.declared_symbol.name)
            if self._is_constant_table(node):  # It would otherwise be filled anew for each cell.
                text = super().visit(node, pc).lstrip().removeprefix("const ")
                return str(pc.indent(f"static const {text}"))
        return super().visit(node, pc)

    def _is_constant_table(self, node: Any) -> bool:
        if type(node.rhs) is not PsArrayInitList:
            return False
        nodes = (each for statement in self.statements for each in dfs_preorder(statement))
        written = any(type(n) is PsAssignment and type(n.lhs) is PsSubscript for n in nodes)
        return not written and not any(type(n) is PsSymbolExpr for n in dfs_preorder(node.rhs))

    def _member(self, access: Any, name: str, pc: Any) -> str:
        struct: PsStructType = access.buffer.element_type
        ctype = struct.find_member(name).dtype.c_string()
        offset = f"({self._index(access, pc)}) * {struct.itemsize}"
        address = f"{self.visit(access.base_pointer, pc)} + {offset}"
        return f"(*({ctype} *) ({address} + {struct.numpy_dtype.fields[name][1]}))"

    def _index(self, access: Any, pc: Any) -> str:
        field, terms = access.buffer.name, []
        for axis, index in enumerate(access.index):
            if type(index) is PsConstantExpr and index.constant.value == 0:
                continue
            stride = f"_stride_{field}_{axis}"
            self.strides[stride] = Parameter(stride, "const int64_t", Role.STRIDE, field, axis)
            pc.push_op(Ops.Mul, LR.Left)
            terms.append(f"{self.visit(index, pc)} * {stride}")
            pc.pop_op()
        return " + ".join(terms) or "0"
