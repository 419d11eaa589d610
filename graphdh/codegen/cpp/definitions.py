"""The kernels, stages and data of an exported loop, each under a name of its own."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from graphdh.codegen.cpp import kernels
from graphdh.codegen.cpp.flags import Flags
from graphdh.codegen.cpp.moves import Place, moves_of
from graphdh.codegen.cpp.scalars import WORD, scalar_rows, scalar_types
from graphdh.codegen.cpp.text import comment, identifier, literal
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.ops import Launch, Op
from graphdh.ir.printer import format_op, format_site
from graphdh.planning.fragment import CallSite
from graphdh.planning.stage import Stage
from graphdh.planning.stage_graph import StageGraph


class Definitions:
    """`buffers` gives the order of `memory`."""

    def __init__(self, graph: StageGraph, buffers: Iterable[Buffer]) -> None:
        self._graph = graph
        self.buffers = {
            buffer: _named(f"array{n}", buffer.array + "_device" * (buffer.side is Side.DEVICE))
            for n, buffer in enumerate(buffers)
        }
        self.stages = [_named(f"stage{n}", _title(stage)) for n, stage in enumerate(graph.stages)]
        self._namespaces: dict[Stage, str] = {}

    def address(self, buffer: Buffer, offset: int) -> str:
        shift = f" + {offset}" if offset else ""
        return f"Address{{call.memory[{self.buffers[buffer]}]{shift}}}"

    def number(self, value: int) -> str:
        return str(value)

    def kernels(self, flags: Flags) -> Iterator[str]:
        defined: dict[tuple[str, tuple[str, ...]], str] = {}
        for stage in self._graph.stages:
            if source := stage.source:
                options = flags.own_options(source.compiler)
                # Vector code calls templates, which would keep the options of the whole file.
                code = kernels.code(stage, source, {}, vectors=not options)
                if (key := (code, options)) not in defined:
                    defined[key] = _named(f"kernel{len(defined)}", _title(stage))
                    if options:
                        code = f"__attribute__((noinline)) {code}"
                    yield flags.under(options, kernels.definition(code, defined[key]))
                self._namespaces[stage] = defined[key]

    def all_stages(self) -> Iterator[str]:
        grids = {
            grid: f"grid{n}"
            for n, grid in enumerate(dict.fromkeys(s.grid for s in self._graph.stages if s.grid))
        }
        for grid, name in grids.items():
            rings = [(ring.extent, ring.origin, ring.period) for ring in grid.rings]
            yield f"const Grid {name}{braced([*rings, (0, 0, 0)][:2])};\n"
        lists: dict[object, str] = {}
        for number, (stage, name) in enumerate(zip(self._graph.stages, self.stages, strict=True)):
            members = [f"run_{name}", number, f"&{grids[stage.grid]}" if stage.grid else "nullptr"]
            lines = [
                comment(format_op(replace(stage.op, scalars=()))),
                *self._run(stage, f"run_{name}"),
            ]
            if waits := self._graph.waits[number]:
                lines.append(filled(f"const Wait before_{name}[]{braced(waits.items())};"))
            members += [f"before_{name}" if waits else "nullptr", len(waits)]
            if stage.index_list and stage.source and stage.source.partial:
                if (key := (stage.index_list, stage.grid)) not in lists:
                    lists[key] = f"list{len(lists)}"
                    yield _sorted_list(stage, lists[key])
                members.append(f"&{lists[key]}")
            yield "\n".join([*lines, filled(f"const Stage {name}{braced(members)};"), ""])

    def _run(self, stage: Stage, name: str) -> Iterator[str]:
        part = " &part" if stage.grid or not stage.source or stage.source.partial else " &"
        yield f"__attribute__((flatten)) void {name}(const Call &call, const Part{part}) {{"
        if stage.source:
            yield kernels.call(stage, stage.source, self._namespaces[stage], {}, self)
        elif listed := moves_of(stage, {}):
            yield "    static const Move moves[]{"
            for move in listed:
                box = [(axis.start, axis.stop) for axis in move.box]
                places = map(self._place, (move.target, move.source))
                yield f"        {braced([box, move.nbytes, *places])},"
            yield f"    }};\n    move_cells(moves, {len(listed)}, call, part);"
        yield "}"

    def _place(self, place: Place) -> tuple[object, ...]:
        return self.buffers[place.buffer] if place.buffer else -1, place.offset, place.strides


def describe(op: Op) -> str:
    """The op without its scalars, and the user's line."""
    text = format_op(replace(op, scalars=()))
    return f"{text}    {format_site(op.site)}  {op.site.text}" if op.site else text


def site_definition(number: int, site: CallSite, stage: Stage) -> tuple[str, list[str]]:
    """Its text, and its entries in the table of parameters."""
    types = scalar_types(stage)
    rows = np.frombuffer(scalar_rows(site, types), "i8").reshape(-1, len(types))
    kinds = list(types.values())
    values = [_scalar(word, kinds[n % len(kinds)]) for n, word in enumerate(rows.flat)]
    text = [
        comment(", ".join(types) + " of " + describe(site.op)),
        filled(f"Scalar values{number}[]{braced(values)};"),
        f"Site site{number}{braced([f'values{number}', *rows.shape, 0])};\n",
    ]
    parameters = [
        braced([literal(name), f"&site{number}", column, str(kind.kind == "i").lower()])
        for column, (name, kind) in enumerate(types.items())
        if isinstance(stage.op, Launch)
    ]
    return "\n".join(text), parameters


def contents(buffer: Buffer, name: str) -> str:
    """An index list's entries, as words."""
    words = np.frombuffer(buffer.contents + bytes(4 - len(buffer.contents) % 4), "i4").tolist()
    members = ", ".join(member for member, *_ in buffer.members)
    title = comment(f"{buffer.shape[0]} entries of {buffer.itemsize} bytes: {members}")
    return f"{title}\n" + filled(f"alignas({WORD}) std::int32_t {name}[]{braced(words)};") + "\n"


def braced(values: Iterable[object]) -> str:
    parts = (braced(each) if isinstance(each, tuple | list) else str(each) for each in values)
    return "{" + ", ".join(parts) + "}"


def filled(text: str) -> str:
    return textwrap.fill(
        text, 100, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def _scalar(word: np.int64, kind: np.dtype[np.generic]) -> str:
    if kind == np.float64 and math.isfinite(value := float(word.view(np.float64))):
        return f"real({value!r})"
    return f"integer({word})" if word > -(2**63) else "integer(INT64_MIN)"


def _sorted_list(stage: Stage, name: str) -> str:
    columns = dict(zip(("rows", "next", "order"), kernels.sorted_list(stage), strict=True))
    lines = [
        filled(f"const std::int32_t {name}_{part}[]{braced(column.tolist() or [0])};")
        for part, column in columns.items()
    ]
    members = [len(columns["rows"]) - 1, *(f"{name}_{part}" for part in columns)]
    return "\n".join([*lines, f"const List {name}{braced(members)};\n"])


def _title(stage: Stage) -> str:
    op = stage.op
    if isinstance(op, Launch):
        return op.kernel.name
    return f"{type(op).__name__.lower()} {op.effects[-1].buffer.array}"


def _named(prefix: str, text: str) -> str:
    return f"{prefix}_{identifier(text)}".rstrip("_")
