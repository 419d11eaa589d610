"""The body of a kernel that was made before tracing began, read back from its lowered code.

This undoes pystencils' lowering for a plain CPU loop nest with relative accesses. Declarations that
were hoisted go back into the cell's body, and each address is taken apart by the field's strides:

    _data_f[(ctr_0 + 1) * s0 + ctr_1 * s1 + 2 * s2]     ──►    f[ctr_0 + 1, ctr_1, 2]

Vectorised, blocked, reducing, index-list and GPU kernels are refused.
"""

from __future__ import annotations

from pystencils import DEFAULTS
from pystencils.backend.ast import PsAstNode
from pystencils.backend.ast import expressions as ex
from pystencils.backend.ast import structural as st
from pystencils.backend.ast.iteration import dfs_preorder
from pystencils.backend.constants import PsConstant
from pystencils.backend.memory import BufferBasePtr, PsBuffer, PsSymbol
from pystencils.codegen import Kernel

from graphdh.adapters.kernels.parsing import Loop, parse_loop_nest
from graphdh.ir.body.tree import Body
from graphdh.ir.errors import Unanalysable


def _require(condition: object) -> None:
    if not condition:
        raise Unanalysable("it was created before tracing began, and is no plain loop nest")


def recovered_body(kernel: Kernel) -> Body:
    """Raises `Unanalysable` unless every loop and access has the shape that lowering gives it."""
    statements: list[PsAstNode] = []
    loops = {}
    rest = list(kernel.body.clone().statements)
    while rest:
        match statement := rest.pop(0):
            case st.PsBlock(inner):
                rest[:0] = inner
            case st.PsLoop(counter, start, stop, step, body):
                # Only declarations are hoisted, and nothing follows a loop.
                _require(not rest and all(isinstance(s, st.PsDeclaration) for s in statements))
                loops[counter.symbol.name] = counter.symbol, start, stop, step
                rest = list(body.statements)
            case st.PsComment() | st.PsPragma():
                pass
            case _:
                statements.append(statement)
    counters, fields = DEFAULTS.spatial_counter_names[: len(loops)], kernel.get_fields()
    _require(loops and sorted(loops) == list(counters))
    _require(all(getattr(f, "spatial_dimensions", len(loops)) == len(loops) for f in fields))
    raising = _Raising(counters)
    body = raising(st.PsBlock(statements))
    nest = [
        Loop(counters.index(name), counter, *map(raising, bounds))
        for name, (counter, *bounds) in loops.items()
    ]
    return parse_loop_nest(fields, nest, body)


class _Raising:
    """Puts extracted constants back, and gives each access one index an axis again."""

    def __init__(self, counters: tuple[str, ...]) -> None:
        self._counters = counters
        self._constants: dict[str, ex.PsExpression] = {}

    def __call__(self, node: PsAstNode) -> PsAstNode:
        match node:
            case st.PsDeclaration(ex.PsSymbolExpr(symbol), rhs) if symbol.name.startswith("__c_"):
                self._constants[symbol.name] = self(rhs)
                return st.PsBlock([])
            case ex.PsSymbolExpr(symbol):
                return self._constants.get(symbol.name, node)
            case ex.PsMemAcc(ex.PsSymbolExpr(pointer), offset):
                owners = pointer.get_properties(BufferBasePtr)
                _require(owners)
                return ex.PsBufferAcc(pointer, self._indices(self(offset), owners.pop().buffer))
        _require(not isinstance(node, ex.PsMemAcc | ex.PsAddressOf | st.PsLoop))
        node.children = [self(child) for child in node.children]
        return node

    def _indices(self, offset: ex.PsExpression, buffer: PsBuffer) -> list[ex.PsExpression]:
        """From `((i*s0 + j*s1) + c*s2)`, in which products with 0 and 1 have been folded."""
        dimensions = len(self._counters)
        _require(buffer.dim >= dimensions)
        values = []
        # With a stride of 1, the offset along an only axis looks like a component's.
        ambiguous = dimensions == 1 and _value(buffer.strides[0]) == 1
        _require(not ambiguous or all(_value(length) == 1 for length in buffer.shape[1:]))
        while not ambiguous and isinstance(offset, ex.PsAdd) and not self._used(offset.operand2):
            values.append(offset.operand2)
            offset = offset.operand1
        spatial = []
        for axis in reversed(range(dimensions)):
            _require(not axis or isinstance(offset, ex.PsAdd))
            offset, product = offset.children if axis else (None, offset)
            index = _factor(product, buffer.strides[axis])
            _require(index is not None and self._used(index) == {self._counters[axis]})
            spatial.append(index)
        return spatial[::-1] + _value_indices(values, buffer, dimensions)

    def _used(self, node: PsAstNode) -> set[str]:
        symbols = (each for each in dfs_preorder(node) if isinstance(each, ex.PsSymbolExpr))
        return {each.symbol.name for each in symbols} & set(self._counters)


def _value_indices(
    products: list[ex.PsExpression], buffer: PsBuffer, dimensions: int
) -> list[ex.PsExpression]:
    indices = dict.fromkeys(range(dimensions, buffer.dim), 0)
    folded = sum(each.constant.value for each in products if isinstance(each, ex.PsConstantExpr))
    products = [each for each in products if not isinstance(each, ex.PsConstantExpr)]
    for axis in sorted(indices, key=lambda axis: -(_value(buffer.strides[axis]) or 0)):
        stride = buffer.strides[axis]
        if (fixed := _value(stride)) and _value(buffer.shape[axis]) != 1:
            indices[axis], folded = divmod(folded, fixed)
        for product in list(products):
            match product:
                case ex.PsSymbolExpr(symbol) if symbol is stride:
                    indices[axis] = 1
                case ex.PsMul(ex.PsConstantExpr(index), ex.PsSymbolExpr(symbol)) if (
                    symbol is stride
                ):
                    indices[axis] = index.value
                case _:
                    continue
            products.remove(product)
    _require(not folded and not products)
    return [ex.PsExpression.make(PsConstant(n, buffer.index_type)) for n in indices.values()]


def _factor(product: ex.PsExpression, stride: PsSymbol | PsConstant) -> ex.PsExpression | None:
    """`product` divided by `stride`, or None."""
    if _value(stride) == 1:
        return product
    by = ex.PsExpression.make(stride)
    is_product = isinstance(product, ex.PsMul) and product.operand2.structurally_equal(by)
    return product.operand1 if is_product else None


def _value(size: PsSymbol | PsConstant) -> int | None:
    """A length or a stride, unless it is a parameter."""
    return int(size.value) if isinstance(size, PsConstant) else None
