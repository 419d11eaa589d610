"""Each op as a node of a CUDA graph, with the function that the node runs."""

from __future__ import annotations

from dataclasses import replace

from graphdh.codegen.cpp import kernels
from graphdh.codegen.cpp.definitions import Definitions, braced, describe
from graphdh.codegen.cpp.moves import moves
from graphdh.codegen.cpp.standalone import CannotExport
from graphdh.codegen.cpp.text import comment, identifier
from graphdh.codegen.cuda.grids import Grid, grid_for_rows
from graphdh.codegen.cuda.kernels import cell_code, cell_function, grid_of, visits
from graphdh.codegen.cuda.moves import longest, row, word_type
from graphdh.ir.buffer import Side
from graphdh.ir.dependences.cells import are_independent
from graphdh.ir.dependences.pattern import AccessPattern
from graphdh.ir.ops import Exchange, Fill, Launch, Op, Transfer
from graphdh.ir.schedule import Placement
from graphdh.planning.padding import extent
from graphdh.planning.stage import Stage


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
            lines, grid = self._launch(op) if isinstance(op, Launch) else self._move(op)
            opening = f"{'__global__ ' * bool(grid)}void {name}(const Call call) {{"
            self.stages.append("\n".join([comment(describe(op)), opening, *lines, "}\n"]))
            self._known[key] = ("kernel", [name, *map(braced, grid)]) if grid else ("host", [name])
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

    def _launch(self, op: Launch) -> tuple[list[str], Grid | None]:
        """The lines of its stage, and its grid if it runs on the device."""
        on_device = op.kernel.side is Side.DEVICE
        source = cell_function(op).source if on_device else op.kernel.source
        assert source
        code = cell_code(op) if on_device else kernels.code(Stage(op), source, {})
        if code not in self._namespaces:
            name = f"kernel{len(self.kernels)}_{identifier(op.kernel.name)}".rstrip("_")
            self._namespaces[code] = name
            self.kernels.append(kernels.definition(code, name))
        namespace = self._namespaces[code]
        if on_device:
            return ["    " + line for line in visits(op, namespace, self._names)], grid_of(op)
        return [kernels.call(Stage(op), source, namespace, {}, self._names)], None

    def _move(self, op: Exchange | Fill) -> tuple[list[str], Grid | None]:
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
        function = f"move_on_device<{word_type(listed)}>" if on_device else "move_on_host"
        lines = [
            "    static const Move moves[]{",
            *(f"        {braced(row(move))}," for move in listed),
            "    };",
            f"    {function}(moves, {len(listed)}, {target},\n        {source});",
        ]
        return lines, grid_for_rows(longest(listed), len(listed)) if on_device else None
