"""A device kernel as a function of one cell, so that a node can visit any box."""

from __future__ import annotations

from graphdh.codegen.cpp.cells import CellPrinter, Code, c_type, counter_name, parameter_name
from graphdh.codegen.cpp.definitions import describe
from graphdh.codegen.cpp.standalone import CannotExport
from graphdh.ir.body.expressions import Function, Type
from graphdh.ir.body.statements import Reduce, Reduction
from graphdh.ir.buffer import Origin
from graphdh.ir.kernel import CellFunction, Role
from graphdh.ir.ops import Launch

_INTRINSICS = {
    Function.FAST_DIVIDE: "__fdividef",
    Function.FAST_SQRT: "__fsqrt_rn",
    Function.FAST_INVERSE_SQRT: "__frsqrt_rn",
}
_MOST_AXES = 3


def cell_function(launch: Launch) -> CellFunction:
    """Raises `CannotExport` unless it is known which cells to call it for."""
    function = launch.kernel.cell_function
    listed = any(effect.buffer.origin is Origin.INDEX_LIST for effect in launch.effects)
    if launch.unseen or not (launch.space or (listed and (not function or function.over_list))):
        raise CannotExport(
            f"the trace does not say which cells '{describe(launch)}' visits: "
            "they must be a box, or an index list, and the launch grid must not be set by hand"
        )
    if not function or len(function.axes) > _MOST_AXES:
        raise CannotExport(
            f"'{describe(launch)}' does not give each thread a cell of its own: create it with at "
            "most three axes, without assume_warp_aligned_block_size and without a block reduction"
        )
    return function


def counter_ranges(launch: Launch) -> dict[str, range]:
    """The values that each counter takes, beginning with the fastest."""
    function = cell_function(launch)
    if function.over_list:
        return {"_entry": range(launch.visits)}
    if sorted(function.axes) != list(range(len(launch.space or ()))):
        raise CannotExport(f"'{describe(launch)}' does not give each thread a cell of its own")
    return {counter_name(axis): launch.counters[axis] for axis in function.axes}


def cell_code(launch: Launch) -> str:
    function = cell_function(launch)
    if function.source.code is not None:
        return function.source.code
    printer = _DevicePrinter(launch, function)
    types = {sweep.counter.axis: c_type(sweep.counter.type) for sweep in printer.body.sweeps}
    counters = (f"[[maybe_unused]] const {types[a]} {printer.counter(a)}" for a in function.axes)
    lines = printer.statements(printer.body.essential)
    return printer.function(
        function.source.function, lines, counters, "__device__ __forceinline__ "
    )


class _DevicePrinter(CellPrinter):
    table_storage = ""
    """A device function's static variables may not be computed, as `sqrt(2.0)` is."""

    def __init__(self, launch: Launch, function: CellFunction) -> None:
        if launch.kernel.body is None:
            raise CannotExport(f"the trace has neither code nor a body for '{describe(launch)}'")
        super().__init__(launch.kernel.body, function.source.parameters)
        self._launch = launch

    def call(self, kind: Type, function: Function, arguments: list[Code]) -> Code:
        if function not in _INTRINSICS:
            return super().call(kind, function, arguments)
        return Code(f"{_INTRINSICS[function]}({', '.join(each.text for each in arguments)})")

    def reduction(self, reduce: Reduce) -> str:
        if reduce.operation not in (Reduction.ADD, Reduction.SUBTRACT):
            raise CannotExport(
                f"'{describe(self._launch)}' reduces with {reduce.operation}, and CUDA has an "
                "atomic operation only for sums: call it outside the time loop"
            )
        value = self.code(reduce.value).text
        term = value if reduce.operation is Reduction.ADD else f"-({value})"
        return f"atomicAdd({parameter_name(Role.DATA, reduce.result)}, {term});"
