"""Each op as a node of a CUDA graph, with the function that the node runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphdh.codegen.cpp import kernels
from graphdh.codegen.cpp.definitions import Definitions, braced, describe
from graphdh.codegen.cpp.moves import Move, Place, moves
from graphdh.codegen.cpp.standalone import CannotExport
from graphdh.codegen.cpp.text import comment, identifier
from graphdh.codegen.cuda.kernels import cell_code, cell_function, counter_ranges
from graphdh.ir.buffer import Side
from graphdh.ir.dependences.cells import are_independent
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.ops import Exchange, Fill, Launch, Op, Transfer
from graphdh.ir.schedule import Placement
from graphdh.planning.padding import extent
from graphdh.planning.stage import Stage

_THREADS = 128
"""In a block. So many fit even if each takes all the registers that it may."""
_MOST_BLOCKS = (2**31 - 1, 65_535, 65_535)
_DEEPEST_BLOCK = 64


class Nodes:
    """Is asked for nodes, and collects the `kernels` and `stages` that they need."""

    def __init__(self, names: Definitions) -> None:
        self.kernels: list[str] = []
        self.stages: list[str] = []
        self._names = names
        self._namespaces: dict[str, str] = {}
        self._known: dict[Op, tuple[str, list[str]]] = {}

    def node(self, placement: Placement) -> tuple[str, list[str]]:
        """The method of `Graph` that adds it, and the arguments between its waits and scalars."""
        op = placement.op
        if isinstance(op, Transfer):
            return "copy", self._copy(op)
        assert isinstance(op, Launch | Exchange | Fill)
        key = replace(op, scalars=tuple((name, 0) for name, _ in op.scalars))
        if key not in self._known:
            name = f"stage{len(self.stages)}_{identifier(placement.name)}".rstrip("_")
            lines, threads = self._launch(op) if isinstance(op, Launch) else self._move(op)
            opening = f"{'__global__ ' * bool(threads)}void {name}(const Call call) {{"
            self.stages.append("\n".join([comment(describe(op)), opening, *lines, "}\n"]))
            self._known[key] = ("kernel", [name, *_grid(threads)]) if threads else ("host", [name])
        return self._known[key]

    def _copy(self, op: Transfer) -> list[str]:
        source, target = (effect.buffer for effect in op.effects)
        packed = extent(source, source.strides) == source.nbytes == op.nbytes
        if source.strides != target.strides or not packed:
            raise CannotExport(
                f"'{describe(op)}' is no plain copy, as the two sides differ in layout or are "
                "padded: add the array without alignment"
            )
        kind = "cudaMemcpyHostToDevice" if op.upload else "cudaMemcpyDeviceToHost"
        return [self._names.buffers[target], self._names.buffers[source], str(op.nbytes), kind]

    def _launch(self, op: Launch) -> tuple[list[str], list[int]]:
        """The lines of its stage, and the threads along each axis if it runs on the device."""
        on_device = op.kernel.side is Side.DEVICE
        source = cell_function(op).source if on_device else op.kernel.source
        assert source
        code = cell_code(op) if on_device else kernels.code(Stage(op), source, {})
        if code not in self._namespaces:
            name = f"kernel{len(self.kernels)}_{identifier(op.kernel.name)}".rstrip("_")
            self._namespaces[code] = name
            self.kernels.append(kernels.definition(code, name))
        ranges = counter_ranges(op) if on_device else {}
        call = kernels.call(Stage(op), source, self._namespaces[code], {}, self._names, ranges)
        if not on_device:
            return [call], []
        missing = 3 - len(ranges)
        axes = [
            (axis.start, axis.stop, axis.step) for axis in [*ranges.values(), *[range(1)] * missing]
        ]
        declared = ", ".join([*(f"Index {name}" for name in ranges), *["Index"] * missing])
        return [
            f"    for_cells({', '.join(map(braced, axes))}, [&]({declared}) {{",
            *("    " + line for line in call.splitlines()),
            "    });",
        ], list(map(len, ranges.values()))

    def _move(self, op: Exchange | Fill) -> tuple[list[str], list[int]]:
        (effect,), listed = op.effects, moves(op, {})
        on_device = effect.buffer.side is Side.DEVICE
        if on_device and not are_independent(AccessPattern(op)):
            raise CannotExport(
                f"the copies of '{describe(op)}' overlap, so they cannot run at once: "
                "make the domain at least as thick as its ghost layers"
            )
        target = f"call.memory[{self._names.buffers[effect.buffer]}]"
        source = (
            target if isinstance(op, Exchange) else "reinterpret_cast<const char *>(call.scalars)"
        )
        word = f"std::uint{8 * math.gcd(8, *_numbers(listed))}_t"
        function = f"move_on_device<{word}>" if on_device else "move_on_host"
        lines = [
            "    static const Move moves[]{",
            *(f"        {braced(_row(move))}," for move in listed),
            "    };",
            f"    {function}(moves, {len(listed)}, {target},\n        {source});",
        ]
        longest = max(math.prod(map(len, move.box)) for move in listed)
        return lines, [longest, len(listed)] * on_device


def _row(move: Move) -> list[object]:
    def corner(place: Place) -> tuple[int, tuple[int, ...]]:
        steps = zip(move.box, place.strides, strict=True)
        return place.offset + sum(axis.start * stride for axis, stride in steps), place.strides

    return [list(map(len, move.box)), move.nbytes, corner(move.target), corner(move.source)]


def _numbers(listed: list[Move]) -> Iterator[int]:
    for move in listed:
        yield move.nbytes
        for place in (move.target, move.source):
            yield from (place.offset, *place.strides)


def _grid(threads: Sequence[int]) -> tuple[str, str]:
    """Blocks as long along x as is of use. There is at least one."""
    counts = [max(count, 1) for count in (*threads, 1, 1)[:3]]
    block: list[int] = []
    for count, most in zip(counts, (_THREADS, _THREADS, _DEEPEST_BLOCK), strict=True):
        block.append(min(1 << (count - 1).bit_length(), _THREADS // math.prod(block), most))
    axes = zip(counts, block, _MOST_BLOCKS, strict=True)
    return braced(min(-(-count // size), most) for count, size, most in axes), braced(block)
