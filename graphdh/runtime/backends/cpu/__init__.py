"""Runs plans natively on the host's cores.

Each kernel is a small library of its own (tables.py). A fixed runtime (walker.hpp) calls them in
the order that a table gives (job.py), under the strategy that the tuner asks for (engine.py).
On MPI ranks it sends the messages too (messages.hpp, rank_engine.py).
"""

from __future__ import annotations

import os

from graphdh.ir.budget import budget
from graphdh.ir.buffer import Side
from graphdh.ir.ops import Launch, Node
from graphdh.ir.program import walk
from graphdh.planning.messages import Message
from graphdh.planning.stage_graph import StageGraph, native_stage
from graphdh.runtime.backends.cpu.engine import Engine, TunedEngine, Tuning, compiler_of
from graphdh.runtime.backends.interface import Code, Stretch


class CpuBackend:
    def __init__(self) -> None:
        self._tuning = Tuning()
        self._latest: tuple[Stretch, StageGraph] | None = None

    def supports(self, stretch: Stretch) -> bool:
        nodes = _nodes(stretch)
        if len(nodes) < len(stretch.stages):
            return False
        for op, _ in walk(nodes):
            if any(each.buffer.side is Side.DEVICE for each in op.effects):
                return False
            # A part of a plan gets one thread here, and stock's own call would get several.
            if not stretch.whole and isinstance(op, Launch) and _has_threads(op):
                return False
        if stretch.whole:
            self._graph(stretch)
        else:
            for op, _ in walk(nodes):
                native_stage(op)
        return bool(compiler_of(stretch.plan))

    def compile(self, stretch: Stretch) -> Code:
        graph, plan = self._graph(stretch), stretch.plan
        if stretch.whole:
            return TunedEngine(graph, compiler_of(plan), plan.least_rounds, self._tuning)
        return Engine(graph, compiler_of(plan))

    def _graph(self, stretch: Stretch) -> StageGraph:
        """Making it is how `supports` finds out, so `compile` gets the one that was made then."""
        if not (self._latest and self._latest[0] is stretch):
            nodes = _nodes(stretch)
            with budget(nodes):
                self._latest = stretch, StageGraph(nodes)
        return self._latest[1]


def _nodes(stretch: Stretch) -> list[Node]:
    return [stage for stage in stretch.stages if not isinstance(stage, Message)]


def _has_threads(op: Launch) -> bool:
    threaded = op.space and op.kernel.source and op.kernel.source.threaded
    return bool(threaded) and os.environ.get("OMP_NUM_THREADS") != "1"
