"""The .cpp file's loop and C interface, with a CUDA graph for each stretch between two loops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from graphdh.codegen.cpp.definitions import braced, filled
from graphdh.codegen.cpp.standalone import CannotExport, LoopFile, section
from graphdh.codegen.cpp.text import comment, fixed
from graphdh.codegen.cuda.kernels import header
from graphdh.codegen.cuda.nodes import Nodes
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Launch, Loop, Node, Op
from graphdh.ir.printer import format_seconds
from graphdh.ir.program import Program, walk
from graphdh.ir.schedule import Lane, Timetable, timetable
from graphdh.ir.schedule.summary import basis
from graphdh.planning.padding import extent
from graphdh.planning.stage_graph import StageCall, StageLoop, StageNode

_HEADERS = ("<cmath>", "<cstring>", "<cuda_runtime.h>", "<string>")


class CudaFile(LoopFile):
    """`schedules` has the timetable of graph 0, 1, ..., whose n-th node is its n-th placement."""

    def __init__(self, program: Program) -> None:
        _require_device(program.body, "the trace")
        super().__init__(replace(program, body=tuple(map(_with_whole_kernels, program.body))))
        _require_device([self._loop], "the time loop")
        self._simulated = program.simulated
        self._numbers: dict[tuple[Op, ...], int] = {}
        self.schedules: list[Timetable] = []
        self._launches = list(self._counted())

    def parts(self) -> Iterator[str]:
        nodes = Nodes(self._definitions)
        graphs = ["\n".join(self._graph(n, nodes)) for n in range(len(self.schedules))]
        scalars = max((len(site.op.scalars) for site in self._sites), default=1)
        yield self._heading("nvcc -std=c++17 -O3 -arch=native -c this_file.cu")
        yield fixed("interface.hpp")
        yield header("error.cuh")
        yield "#ifndef GRAPHDH_INTERFACE_ONLY\n"
        yield "".join(f"#include {each}\n" for each in sorted({*self._headers(), *_HEADERS}))
        buffers = len(self._definitions.buffers)
        yield f"constexpr int graphdh_buffer_count = {buffers}, graphdh_scalar_count = {scalars};\n"
        yield from (fixed("values.hpp"), header("cells.cuh"), fixed("random.hpp"))
        yield from (fixed("sites.hpp"), header("graph.cuh"))
        yield from (section("Kernels"), *nodes.kernels)
        yield "using namespace graphdh;\n\nnamespace {\n"
        yield from (section("Arrays and scalars"), *self._data())
        yield from (section("Stages"), *nodes.stages)
        yield from (section("Graphs"), *graphs)
        yield section("The time loop")
        yield "void time_loop(Device &device, Index left) {"
        yield from (f"    Graph graph{n}{{device, build_graph{n}}};" for n in range(len(graphs)))
        yield from self._launches
        yield "std::string last_error;\n\n}  // namespace\n"
        yield from self._interface()
        yield "#endif\n"

    def _steps(self, steps: Iterable[StageNode], depth: int) -> Iterator[str]:
        for is_loop, run in groupby(steps, lambda step: isinstance(step, StageLoop)):
            if is_loop:
                yield from super()._steps(run, depth)
                continue
            stretch = tuple(step.op for step in run if isinstance(step, StageCall))
            if stretch not in self._numbers:
                self._numbers[stretch] = len(self.schedules)
                self.schedules.append(timetable(Program(stretch, simulated=self._simulated)))
            yield f"{'    ' * depth}graph{self._numbers[stretch]}.launch();"

    def _graph(self, number: int, nodes: Nodes) -> Iterator[str]:
        table = self.schedules[number]
        yield comment(f"Scheduled to take {format_seconds(table.makespan)}.")
        yield comment(f"Costs: {basis(table)}.")
        yield f"void build_graph{number}(Graph &graph) {{"
        scalars, after = _scalars(table), _edges(table)
        awaited = {position for earlier in after for position in earlier}
        for position, each in enumerate(table.placements):
            method, arguments = nodes.node(each)
            listed = [braced(f"n{n}" for n in after[position]), *arguments, *scalars[each.recorded]]
            kept = f"const Node n{position} = " * (position in awaited)
            yield "    " + comment(f"{each.lane}, from {format_seconds(each.start)}: {each.name}")
            statement = filled(f"    {kept}graph.{method}({', '.join(listed)});")
            yield statement.replace("\n", "\n    ")
        yield "}\n"

    def _interface(self) -> Iterator[str]:
        yield "const char *graphdh_error(void) {"
        yield "    return last_error.empty() ? nullptr : last_error.c_str();\n}\n"
        yield from self._entry()
        yield "    (void)threads;"
        yield "    last_error.clear();\n    try {\n        Device device{memory};"
        for buffer, name in self._definitions.buffers.items():
            if buffer.side is Side.DEVICE and buffer.nbytes:
                yield f"        device.needs({name}, {extent(buffer, buffer.strides)});"
        yield "        time_loop(device, iterations);\n        device.finish();"
        yield "    } catch (const std::exception &error) {"
        yield "        last_error = error.what();\n        return;\n    }"
        yield from self._exit()


def _require_device(body: Iterable[Node], what: str) -> None:
    if not any(isinstance(op, Launch) and op.kernel.side is Side.DEVICE for op, _ in walk(body)):
        raise CannotExport(
            f"{what} calls no GPU kernel, so there is no CUDA to write: export it as .cpp, "
            "or record it with a CUDA target (--simulate-gpu needs no GPU)"
        )


def _with_whole_kernels(node: Node) -> Node:
    """The plan then cuts no kernel, and sees the functions that this file calls."""
    if isinstance(node, Loop):
        return replace(node, body=tuple(map(_with_whole_kernels, node.body)))
    if not isinstance(node, Launch):
        return node
    kernel = node.kernel
    called = kernel.cell_function.source if kernel.cell_function else kernel.source
    return replace(node, kernel=replace(kernel, host_source=called))


def _edges(table: Timetable) -> list[list[int]]:
    """For each node, the one before it on its lane and those that it waits for."""
    latest: dict[Lane, int] = {}
    edges = []
    for position, each in enumerate(table.placements):
        edges.append(sorted({*each.waits, latest.get(each.lane, position)} - {position}))
        latest[each.lane] = position
    return edges


def _scalars(table: Timetable) -> list[list[str]]:
    """In the recorded order, each node's `Scalars` if it has any."""
    calls, found = Counter[int | None](), []
    for each in sorted(table.placements, key=lambda each: each.recorded):
        site, is_rim = each.op.slot, each.part == "rim"
        calls[site] += not is_rim
        scalars = braced([f"&site{site}", calls[site] - 1, *["true"] * is_rim])
        found.append([scalars] * (site is not None))
    return found
