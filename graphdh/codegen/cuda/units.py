"""One launch of the `cuda` back end: a kernel for NVRTC, and what to call it with.

A CUDA graph keeps the arguments of its kernels for good. So a kernel takes only the addresses of
its fields as arguments. All that may change from launch to launch, it reads from *words* in device
memory: its scalars, the place and length of an index list, or a table of copies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphdh.codegen.cpp import kernels
from graphdh.codegen.cpp.moves import moves
from graphdh.codegen.cpp.text import fixed, identifier
from graphdh.codegen.cuda import moves as rows
from graphdh.codegen.cuda.grids import THREADS, Grid, grid_for_rows, power_of_two
from graphdh.codegen.cuda.kernels import cell_code, cell_function, grid_of, header, visits
from graphdh.ir.body.expressions import Random
from graphdh.ir.buffer import Buffer, Origin
from graphdh.ir.ops import Exchange, Fill, Launch

_ROW_WORDS = 15
_FEWEST_ROWS = 16


class ScalarWord(NamedTuple):
    """One of the scalars of one of the launch's ops, each by its position."""

    op: int
    scalar: int


Word: TypeAlias = int | Buffer | ScalarWord
"""A buffer stands for its address."""


@dataclass(frozen=True, eq=False)
class Unit:
    """The kernel takes the address of each of `arrays`, and then that of its `words`."""

    text: str
    name: str
    grid: Grid
    arrays: tuple[Buffer, ...]
    words: tuple[Word, ...]


def unit_for(ops: Sequence[Launch | Exchange | Fill]) -> Unit:
    """For copies, for kernels over index lists, or for one other kernel. All run at once."""
    launches = [op for op in ops if isinstance(op, Launch)]
    if launches:
        return _kernel_unit(launches)
    return _copy_unit([op for op in ops if not isinstance(op, Launch)])


class _Spelling:
    """Collects the arguments and the words that a kernel's text refers to."""

    def __init__(self) -> None:
        self.arrays: dict[Buffer, str] = {}
        self.words: list[Word] = []

    def address(self, buffer: Buffer, offset: int) -> str:
        if buffer.origin is Origin.INDEX_LIST:
            start = f"reinterpret_cast<char *>({self.word(buffer)})"
        else:
            start = self.arrays.setdefault(buffer, f"array{len(self.arrays)}")
        return f"Address{{{start} + {offset}}}" if offset else f"Address{{{start}}}"

    def number(self, value: int) -> str:
        return str(value)

    def word(self, value: Word) -> str:
        self.words.append(value)
        return f"words[{len(self.words) - 1}].integer"


def _kernel_unit(ops: Sequence[Launch]) -> Unit:
    spell, namespaces, lines = _Spelling(), dict[str, str](), list[str]()
    for number, op in enumerate(ops):
        namespace = namespaces.setdefault(cell_code(op), f"kernel{len(namespaces)}")
        own = [f"const Call call{{words + {len(spell.words)}}};"] * bool(op.scalars)
        spell.words += (ScalarWord(number, n) for n in range(len(op.scalars)))
        entries = spell.word(op.visits) if cell_function(op).over_list else None
        own += visits(op, namespace, spell, entries)
        if len(ops) > 1:
            own = [f"if (blockIdx.y == {number}) {{", *("    " + line for line in own), "}"]
        lines += own
    grid = grid_of(ops[0])
    if cell_function(ops[0]).over_list:
        reduces = any(op.kernel.reductions for op in ops)
        grid = grid_for_rows(max(op.visits for op in ops), len(ops), reduces)
    parts = (part for op in ops if op.kernel.body for part in op.kernel.body.parts())
    definitions = [
        *[fixed("random.hpp")] * any(isinstance(part, Random) for part in parts),
        "namespace graphdh {\n\nstruct Call {\n    const Scalar *scalars;\n};\n",
        *(kernels.definition(code, namespace) for code, namespace in namespaces.items()),
        "}  // namespace graphdh\n",
    ]
    name = "_".join(filter(None, ["graphdh", *(identifier(op.kernel.name) for op in ops[:3])]))
    text = _text(name, definitions, list(spell.arrays.values()), lines)
    return Unit(text, name, grid, tuple(spell.arrays), tuple(spell.words))


def _copy_unit(ops: Sequence[Exchange | Fill]) -> Unit:
    listed = [(number, move) for number, op in enumerate(ops) for move in moves(op, {})]
    words: list[Word] = [len(listed)]
    for number, move in listed:
        is_fill = move.source.buffer is None
        words += (*_flat(rows.row(move)), ops[number].effects[0].buffer, int(is_fill))
        words.append(ScalarWord(number, 0) if is_fill else 0)
    # With room to spare, the table of a boundary that moves mostly fits the graph that there is.
    room = max(power_of_two(len(listed)), _FEWEST_ROWS)
    words += [0] * _ROW_WORDS * (room - len(listed))
    all_moves = [move for _, move in listed]
    lines = [f"move_by_table<graphdh::{rows.word_type(all_moves)}>(words);"]
    text = _text("graphdh_copy", [header("table.cuh")], [], lines)
    grid = grid_for_rows(rows.longest(all_moves), room)
    return Unit(text, "graphdh_copy", grid, (), tuple(words))


def _flat(value: object) -> Iterator[int]:
    if isinstance(value, tuple):
        yield from (number for each in value for number in _flat(each))
    else:
        assert isinstance(value, int)
        yield value


def _text(name: str, definitions: Sequence[str], arrays: list[str], lines: list[str]) -> str:
    parameters = [*(f"char *{array}" for array in arrays), "const graphdh::Scalar *RESTRICT words"]
    return "\n".join(
        [
            *(header("prelude.cuh"), fixed("values.hpp"), header("cells.cuh"), *definitions),
            f'extern "C" __global__ void __launch_bounds__({THREADS}) {name}(',
            f"    {', '.join(parameters)}) {{",
            *("    " + line for line in ("using namespace graphdh;", *lines)),
            "}\n",
        ]
    )
