"""A trace's time loop as one file of C++, with a C interface."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import cast

from graphdh.codegen.cpp import kernels
from graphdh.codegen.cpp.definitions import (
    Definitions,
    braced,
    contents,
    describe,
    filled,
    site_definition,
)
from graphdh.codegen.cpp.flags import Flags
from graphdh.codegen.cpp.text import FOR_KERNELS, comment, fixed, literal
from graphdh.codegen.cpp.time_loop import time_loop
from graphdh.ir.buffer import Buffer, Name, Origin
from graphdh.ir.errors import GraphdhError
from graphdh.ir.ops import Bind, Launch, Loop
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import renaming, swap_period
from graphdh.ir.resolve import resolve
from graphdh.planning.choices import Caches, choices_for
from graphdh.planning.fragment import Reader
from graphdh.planning.padding import extent
from graphdh.planning.plan import optimised_plan
from graphdh.planning.stage_graph import StageCall, StageGraph, StageLoop, StageNode, walk_calls

_MOST_SCALARS = 10**6
_LONGEST_PERIOD = 64
_USUAL_THREADS = 1024


class CannotExport(GraphdhError, ValueError):
    pass


def file_text(kind: type[LoopFile], program: Program) -> str:
    """Raises a `GraphdhError` that says why, if the loop cannot stand alone."""
    try:
        return "\n".join(kind(program).parts())
    except GraphdhError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        # The verifier does not know what a kernel's code needs, and a trace may have been edited.
        raise CannotExport(f"the trace's kernels do not fit their arrays ({error!r})") from error


class LoopFile:
    """The .cpp file. The .cu file derives from it, for the same loop and interface."""

    def __init__(self, program: Program) -> None:
        self._title = program.title
        recorded = time_loop(program)
        *binds, loop = recorded.body
        assert isinstance(loop, Loop)
        self._loop, self._period = loop, swap_period(loop)
        if self._period > _LONGEST_PERIOD:
            raise CannotExport(f"the loop's swaps repeat only after {self._period} iterations")
        self._sites = Reader().read(recorded).sites
        for site in self._sites:
            if site.varies and math.prod(site.counts) > _MOST_SCALARS:
                raise CannotExport(f"a scalar takes over {_MOST_SCALARS:,} values: record fewer")

        fragment = Reader().read(Program((*binds, replace(loop, count=1024 * self._period))))
        self._plan = optimised_plan(fragment)
        # Each iteration of a period as recorded, for the counts that the plan cannot serve.
        template = fragment.template().body[-1]
        assert isinstance(template, Loop)
        once = len(resolve(Program((*binds, *template.body))).body) - len(binds)
        plain = resolve(Program((*binds, *template.body * self._period))).body[len(binds) :]
        phases = [Loop(1, plain[at : at + once]) for at in range(0, len(plain), once)]
        self._staged = StageGraph([Loop(1, self._plan.body), *phases])

        self._names = {b.buffer: b.name for b in binds if isinstance(b, Bind) and b.buffer}
        self._swapped = renaming(loop.body)
        used = [
            *self._staged.buffers,
            *(b for b, n in self._names.items() if n in self._swapped),
        ]
        self._lists = [buffer for buffer in dict.fromkeys(used) if _is_listed(buffer)]
        self._arrays = [buffer for buffer in dict.fromkeys(used) if not _is_listed(buffer)]
        self._definitions = Definitions(self._staged, self._arrays + self._lists)
        self._check()

    def _check(self) -> None:
        for op, _ in walk(self._loop.body):
            bound = (e.operand for e in op.effects if isinstance(e.operand, Buffer))
            if stale := next((b for b in bound if self._names.get(b) in self._swapped), None):
                raise CannotExport(
                    f"the loop swaps {stale.array!r}, but a kernel is bound to its first buffer"
                )
        if odd := next((b for b in self._arrays if min(b.strides, default=0) < 0), None):
            raise CannotExport(f"array {odd.array!r} is stored backwards: copy it first")

    def parts(self) -> Iterator[str]:
        launches = (stage for stage in self._staged.stages if isinstance(stage.op, Launch))
        sources = (stage.source or cast(Launch, stage.op).kernel.host_source for stage in launches)
        flags = Flags(source.compiler for source in sources if source)
        yield self._heading(f"{flags.command} -c this_file.cpp")
        yield fixed("interface.hpp")
        yield "#ifndef GRAPHDH_INTERFACE_ONLY\n"
        yield flags.preamble()
        yield "".join(f"#include {header}\n" for header in self._headers())
        yield from map(fixed, (*FOR_KERNELS, "moves.hpp", "shares.hpp", "team.hpp", "sites.hpp"))
        yield section("Kernels")
        yield from self._definitions.kernels(flags)
        yield "using namespace graphdh;\n\nnamespace {\n"
        yield section("Arrays and scalars")
        yield from self._data()
        yield section("Stages")
        yield from self._definitions.all_stages()
        yield section("The time loop")
        yield "\n".join(self._time_loop())
        yield "}  // namespace\n"
        yield "\n".join(self._interface())
        yield flags.ending() + "#endif\n"

    def _heading(self, command: str) -> str:
        steps = f"; one makes {self._loop.steps} time steps" if (self._loop.steps or 1) > 1 else ""
        lines = [
            f"The time loop of {self._title or 'a simulation'}, written by graphdh.",
            f"The script ran {self._loop.count} iterations{steps}.",
            "",
            f"    {command}",
            "",
            "To use it as a header, in C or C++, define GRAPHDH_INTERFACE_ONLY.",
        ]
        return "\n".join(map(comment, lines)) + "\n"

    def _headers(self) -> list[str]:
        found = set()
        for stage in self._staged.stages:
            for header in kernels.headers(stage.source) if stage.source else ():
                if header.startswith('"'):
                    raise CannotExport(
                        f"a kernel needs pystencils' header {header}, as those "
                        "with half precision do, so the loop cannot stand alone"
                    )
                found.add(header)
        return sorted(found)

    def _data(self) -> Iterator[str]:
        names = self._definitions.buffers
        yield filled(f"enum {braced(names.values())};") + "\n"
        rows = []
        for buffer in self._arrays:
            shape, name = buffer.shape + buffer.value_shape, self._names.get(buffer, buffer)
            texts = map(literal, (name.array, buffer.side, buffer.dtype))
            size = extent(buffer, buffer.strides) if buffer.nbytes else 0
            rows.append(f"    {braced([*texts, size, len(shape), shape, buffer.strides])},\n")
        yield f"const graphdh_array described[]{{\n{''.join(rows)}}};\n"
        yield from (contents(buffer, f"entries_{names[buffer]}") for buffer in self._lists)
        stages = {call.op.slot: call.stage for call, _ in walk_calls(self._staged.body)}
        parameters = []
        for number, site in enumerate(self._sites):
            text, entries = site_definition(number, site, self._staged.stages[stages[number]])
            parameters += entries
            yield text
        yield filled(f"const Parameter parameters[]{braced([*parameters, ()])};") + "\n"

    def _time_loop(self) -> Iterator[str]:
        yield "void time_loop(Worker &worker, char *const *memory, Index left, Index *executions) {"
        yield "    const auto submit = [&](const Stage &stage, const Scalar *scalars = nullptr) {"
        yield "        worker.submit({&stage, memory, scalars});\n    };"
        if not self._sites:
            yield "    (void)executions;"
        yield from self._counted()

    def _counted(self) -> Iterator[str]:
        """The end of a function that runs `left` iterations."""
        optimised, *phases = (
            node.body for node in self._staged.body if isinstance(node, StageLoop)
        )
        peeled, unrolled = self._plan.peeled, self._plan.unrolled
        yield "    // Optimised: until the last iterations, only what is read is copied."
        yield f"    if (left >= {peeled + self._plan.least_rounds * unrolled}) {{"
        yield f"        const Index rounds = (left - {peeled}) / {unrolled};"
        yield from self._steps(optimised, 2)
        yield f"        left -= {peeled} + rounds * {unrolled};\n    }}"
        yield "    // As recorded, for any that are left."
        yield "    while (true) {"
        for phase in phases:
            yield "        if (left-- <= 0) break;"
            yield from self._steps(phase, 2)
        yield "    }\n}\n"

    def _steps(self, steps: Iterable[StageNode], depth: int) -> Iterator[str]:
        indent = "    " * depth
        for step in steps:
            if isinstance(step, StageLoop):
                counter, count = f"i{depth - 1}", "rounds" if step.is_open else step.count
                yield f"{indent}for (Index {counter} = 0; {counter} < {count}; ++{counter}) {{"
                yield from self._steps(step.body, depth + 1)
                yield indent + "}"
            elif isinstance(step, StageCall):
                site = step.op.slot
                scalars = f", site{site}.row(executions[{site}]++)" if site is not None else ""
                yield indent + comment(describe(step.op))
                yield f"{indent}submit({self._definitions.stages[step.stage]}{scalars});"

    def _interface(self) -> Iterator[str]:
        sites = len(self._sites)
        choices = choices_for(self._staged, _USUAL_THREADS, Caches(), steps=0)
        useful = choices.guess().threads
        guess = choices.guess(min(useful, 2))
        yield from self._entry()
        yield f"    threads = least(threads > 0 ? threads : available_threads(), {useful});"
        yield "    // A first guess. Other values change the speed, and never the result."
        yield f"    const Strategy strategy{{threads, {guess.depth}, {guess.rows}, {guess.tile}}};"
        yield f"    Index executions[{sites + 1}]{{}};"
        yield f"    on_team(strategy, {len(self._staged.stages)}, [&](Worker &worker) {{"
        yield f"        Index own[{sites + 1}]{{}};"
        yield "        time_loop(worker, memory, iterations, worker.thread ? own : executions);"
        yield "    });"
        yield from (f"    site{n}.done += executions[{n}];" for n in range(sites))
        yield from self._exit()

    def _entry(self) -> Iterator[str]:
        """The interface, up to where `graphdh_run` has its `memory`."""
        names, count = self._definitions.buffers, len(self._arrays)
        memory = [f"static_cast<char *>(arrays[{names[buffer]}])" for buffer in self._arrays]
        memory += [f"reinterpret_cast<char *>(entries_{names[buffer]})" for buffer in self._lists]
        yield "const graphdh_array *graphdh_describe(int64_t index) {"
        yield f"    return 0 <= index && index < {count} ? &described[index] : nullptr;\n}}\n"
        yield "int64_t graphdh_set_scalar(const char *name, double value) {"
        yield "    return set_scalar(parameters, name, value);\n}\n"
        yield "void graphdh_run(void **arrays, int64_t iterations, int64_t threads) {"
        yield "    char *const memory[]{\n" + "".join(f"        {m},\n" for m in memory) + "    };"

    def _exit(self) -> Iterator[str]:
        """The end of `graphdh_run`."""
        names = self._definitions.buffers
        if self._swapped:
            slots: dict[Name, str] = {n: names[b] for b, n in self._names.items() if b in names}
            yield f"    for (Index swaps = iterations % {self._period}; swaps > 0; --swaps) {{"
            before = [f"arrays[{slots[was]}]" for was in self._swapped.values()]
            yield f"        void *const before[]{braced(before)};"
            for index, name in enumerate(self._swapped):
                yield f"        arrays[{slots[name]}] = before[{index}];"
            yield "    }"
        yield "}\n"


def _is_listed(buffer: Buffer) -> bool:
    """Whether the file holds the buffer's contents itself."""
    is_list = buffer.origin is Origin.INDEX_LIST and len(buffer.shape) == 1
    packed = not buffer.nbytes or buffer.strides == (buffer.itemsize,)
    return is_list and packed and len(buffer.contents) == buffer.nbytes


def section(title: str) -> str:
    return f"// ---- {title} ".ljust(100, "-") + "\n"
