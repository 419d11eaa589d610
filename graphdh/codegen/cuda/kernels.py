"""A device kernel as a function of one cell, so that a node can visit any box."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from graphdh.codegen.cpp import kernels
from graphdh.codegen.cpp.cells import CellPrinter, Code, c_type, counter_name, parameter_name
from graphdh.codegen.cpp.definitions import braced, describe
from graphdh.codegen.cpp.standalone import CannotExport
from graphdh.codegen.cuda.grids import Grid, grid_for_box, grid_for_rows
from graphdh.ir.body.expressions import Constant, Extent, Function, Local, Type
from graphdh.ir.body.statements import Declare, Part, Reduce, Reduction
from graphdh.ir.body.substitution import with_replacements
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.kernel import CellFunction, Role
from graphdh.ir.ops import Launch
from graphdh.planning.stage import Stage

_INTRINSICS = {
    Function.FAST_DIVIDE: "__fdividef",
    Function.FAST_SQRT: "__fsqrt_rn",
    Function.FAST_INVERSE_SQRT: "__frsqrt_rn",
}
_MOST_AXES = 3
_REDUCTIONS = {
    Reduction.ADD: ("0", "{} + ({})"),
    Reduction.MULTIPLY: ("1", "{} * ({})"),
    Reduction.MIN: ("INFINITY", "fmin({}, {})"),
    Reduction.MAX: ("-INFINITY", "fmax({}, {})"),
}
"""The neutral value of each, and the code that combines two values."""


@cache
def header(name: str) -> str:
    """One of this package's."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def is_supported(reduce: Reduce) -> bool:
    return reduce.operation in _REDUCTIONS


def cell_function(launch: Launch) -> CellFunction:
    """Raises `CannotExport` unless it is known which cells to call it for."""
    function = launch.kernel.cell_function
    listed = any(effect.buffer.origin is Origin.INDEX_LIST for effect in launch.effects)
    over_list = listed and (not function or function.over_list)
    if launch.unseen or not (over_list or _counters(launch)):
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
    counters = _counters(launch)
    if sorted(function.axes) != list(range(len(counters))):
        raise CannotExport(f"'{describe(launch)}' does not give each thread a cell of its own")
    return {counter_name(axis): counters[axis] for axis in function.axes}


def _counters(launch: Launch) -> tuple[range, ...]:
    """By axis; () if unknown. A launch on views has no `space`, so its bounds are worked out."""
    body, views = launch.kernel.body, {each.field: each for each in launch.arguments}
    if launch.space or not (body and body.visits_all and any(a.window for a in views.values())):
        return launch.counters

    def length(part: Part) -> Part | None:
        if not isinstance(part, Extent):
            return None
        argument = views[part.field]
        rim = sum(map(sum, argument.stripped[part.axis : part.axis + 1]))
        return Constant(
            part.type, (argument.window or argument.effect.buffer).shape[part.axis] - rim
        )

    counters = []
    for sweep in body.sweeps_by_axis:
        bounds = [Declare(Local(each.type, ""), each) for each in sweep.bounds]
        known = [each.children[1] for each in with_replacements(bounds, length)]
        numbers = [int(each.value) for each in known if isinstance(each, Constant)]
        if len(numbers) < len(bounds):
            return ()
        counters.append(range(*numbers))
    return tuple(counters)


def grid_of(launch: Launch) -> Grid:
    reduces = bool(launch.kernel.reductions)
    if cell_function(launch).over_list:
        return grid_for_rows(launch.visits, 1, reduces)
    return grid_for_box([len(axis) for axis in counter_ranges(launch).values()], reduces)


def visits(
    launch: Launch, namespace: str, spell: kernels.Spelling, entries: str | None = None
) -> list[str]:
    """What each thread of `grid_of(launch)` does. It calls `cell_code(launch)` in that namespace.

    `entries` is code for the length of the index list, if that is not to be a constant.
    """
    function, ranges = cell_function(launch), counter_ranges(launch)
    totals = _Totals(launch, spell)
    call = kernels.call(Stage(launch, whole=True), function.source, namespace, {}, totals, ranges)
    if function.over_list:
        loop = f"for_along({{0, {entries or launch.visits}, 1}}, [&](Index _entry) {{"
    else:
        missing = _MOST_AXES - len(ranges)
        axes = [(a.start, a.stop, a.step) for a in [*ranges.values(), *[range(1)] * missing]]
        declared = ", ".join([*(f"Index {name}" for name in ranges), *["Index"] * missing])
        is_covered = grid_of(launch).covers([len(axis) for axis in ranges.values()])
        name = "for_own_cell" if is_covered else "for_cells"
        loop = f"{name}({', '.join(map(braced, axes))}, [&]({declared}) {{"
    return [*totals.before, loop, *call.splitlines(), "});", *totals.after]


class _Totals:
    """Gives a kernel a variable of the thread's own in place of each reduction's result."""

    def __init__(self, launch: Launch, spell: kernels.Spelling) -> None:
        self.before: list[str] = []
        self.after: list[str] = []
        self._spell, self._names = spell, dict[tuple[Buffer, int], str]()
        operations = {each.result: each.operation for each in launch.kernel.reductions}
        for argument in (each for each in launch.arguments if each.field in operations):
            assert launch.kernel.body
            kind = c_type(launch.kernel.body.array(argument.field).type)
            name = f"total{len(self._names)}"
            place = argument.effect.buffer, argument.window.offset if argument.window else 0
            neutral, combined = _REDUCTIONS[operations[argument.field]]
            result = f"static_cast<{kind} *>({spell.address(*place)})"
            self._names[place] = f"&{name}"
            self.before.append(f"{kind} {name} = {neutral};")
            if operations[argument.field] is Reduction.ADD:
                self.after.append(f"if ({name} != 0) atomicAdd({result}, {name});")
            else:
                update = f"[&]({kind} old) -> {kind} {{ return {combined.format('old', name)}; }}"
                self.after.append(f"hand_in({result}, {update});")

    def address(self, buffer: Buffer, offset: int) -> str:
        return self._names.get((buffer, offset)) or self._spell.address(buffer, offset)

    def number(self, value: int) -> str:
        return self._spell.number(value)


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
        if kind.is_integer:
            return super().call(kind, function, arguments)
        # NVRTC has C's functions built in, and no namespace std.
        name = "f" * (function in (Function.ABS, Function.MIN, Function.MAX)) + function
        name = _INTRINSICS.get(function, name + "f" * (kind is Type.FLOAT32))
        return Code(f"{name}({', '.join(each.text for each in arguments)})")

    def reduction(self, reduce: Reduce) -> str:
        if not is_supported(reduce):
            raise CannotExport(
                f"'{describe(self._launch)}' reduces with {reduce.operation}: "
                "use a sum, a product, a minimum or a maximum"
            )
        total = "*" + parameter_name(Role.DATA, reduce.result)
        combined = _REDUCTIONS[reduce.operation][1].format(total, self.code(reduce.value).text)
        return f"{total} = {combined};"
