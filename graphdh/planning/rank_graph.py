"""The stage graph of one MPI rank, which tiles in time although each step needs messages.

A message concerns only the cells next to a border. A cell that is n cells further in can go n steps
ahead without it. So a sweep first takes the *interior* of the block through several steps, tile by
tile, and each step stops a little further from the borders. The *rim* that is left then follows
step by step, with the messages in between:

    step 3   c c c c c 1 1 1 1 1 1 c c c c c       send; then 1, while the messages travel
    step 2   b b b b 1 1 1 1 1 1 1 1 b b b b       receive, a;  send, receive, b;  send, receive, c
    step 1   a a a 1 1 1 1 1 1 1 1 1 1 a a a
             | one rank's block, along a cut |

No cell is computed twice, and no rank needs another's boundaries or more ghost layers. The lags
that keep a stage behind those before it (stage_graph.py) are also how far it stays from a border.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.distance import FAR
from graphdh.ir.dependences.liveness import dead_outputs
from graphdh.ir.ops import Exchange, Node, Op
from graphdh.ir.region import EMPTY, Region
from graphdh.planning.grid import Grid, grid_of
from graphdh.planning.messages import Message, Receive, Send
from graphdh.planning.plan import Plan
from graphdh.planning.stage import Stage
from graphdh.planning.stage_graph import Mark, StageGraph, StageLoop, StageNode, Step, walk_calls


class RankGraph(StageGraph):
    """Of a plan on ranks in which no kernel communicates."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.sends: list[Send] = []
        super().__init__(plan.body)
        exchanged = (op.effects[0].buffer for op in self._exchanges())
        self.buffers = tuple(dict.fromkeys((*self.buffers, *exchanged)))

    def _laid_out(self, body: Sequence[Node]) -> tuple[StageNode, ...]:
        plan, rounds = self._plan, list[StageNode]()
        in_round, last = plan.iterations(may_cut=lambda _: False)
        if loop := plan.open_loop:
            unread = dead_outputs(loop, body[1:])
            rounds.append(StageLoop(loop.count, tuple(self._steps(in_round, unread))))
        return *rounds, *self._steps(last, frozenset())

    def _steps(
        self, iterations: Iterable[Sequence[Op | Message]], unread: frozenset[Buffer]
    ) -> Iterator[StageNode]:
        """A step counts from its first send, so that this one can travel beside the interior."""
        for stages in iterations:
            first = next((at for at, each in enumerate(stages) if isinstance(each, Send)), 0)
            for at, stage in enumerate(stages or [None]):
                yield from [Mark(Step.BEGIN)] * (at == first)
                if isinstance(stage, Send):
                    self.sends.append(stage)
                    yield Mark(Step.SEND, len(self.sends) - 1)
                elif isinstance(stage, Receive):
                    yield Mark(Step.RECEIVE, len(self.sends) - 1)
                elif isinstance(stage, Op):
                    yield from self._calls([stage], unread)

    def _exchanges(self) -> Iterator[Exchange]:
        return (op for send in self.sends for op in send.exchanges if op.has_peers)

    @property
    def has_interior(self) -> bool:
        """Whether work can be cut along each axis with neighbours, and no copy leaps along one."""
        for op in (stage.op for stage in self.stages if isinstance(stage.op, Exchange)):
            axes, copies = _split(op.effects[0].buffer), (each for each in op.copies if each.source)
            if any(copy.offset[1 + axis] for copy in copies for axis in axes):
                return False
        buffers = {op.effects[0].buffer for op in self._exchanges()}
        return all(set(_split(each)) <= set(grid_of(each).cut_axes) for each in buffers)

    def interior(self, grid: Grid) -> dict[int, range]:
        found: dict[int, range] = {}
        for stage in (stage for stage in self.stages if stage.grid == grid):
            for buffer in self._borders.keys() & stage.buffers:
                for axis in _split(buffer):
                    margin, cells = self._margin(stage, buffer, axis), found.get(axis, range(FAR))
                    stop = min(cells.stop, buffer.shape[axis] - margin)
                    found[axis] = range(max(cells.start, margin), stop)
        return found

    def _margin(self, stage: Stage, buffer: Buffer, axis: int) -> int:
        """How far from a border a visit must be, to be independent of all messages."""
        sent, received = self._borders[buffer]
        margins = (
            (max(sent, received) if each.write else received) + abs(each.offset[axis])
            if each.offset and len(each.offset) > axis
            else FAR
            for each in stage.accesses(buffer)
        )
        return max(margins, default=FAR)

    @cached_property
    def _borders(self) -> dict[Buffer, tuple[int, int]]:
        """How many layers of each buffer hold all that is sent, and all that is received."""
        cells: dict[Buffer, tuple[Region, Region]] = {}
        for op in self._exchanges():
            sent, received = cells.get(buffer := op.effects[0].buffer, (EMPTY, EMPTY))
            for copy in (copy for copy in op.copies if copy.peer is not None):
                sent, received = sent | copy.source, received | copy.destination
            cells[buffer] = sent, received
        return {b: (_layers(b, sent), _layers(b, got)) for b, (sent, got) in cells.items()}

    @cached_property
    def lag_of_a_step(self) -> int:
        """By about how many cells a step trails the one before."""
        lags: dict[int, int] = {}

        def after_all_steps() -> int:
            for call, _ in walk_calls(self.body):
                waits = self.waits[call.stage].items()
                near = (lags[each] + apart for each, apart in waits if each in lags and apart < FAR)
                lags[call.stage] = max(near, default=0)
            return max(lags.values(), default=0)

        once, twice = after_all_steps(), after_all_steps()
        return max(round((twice - once) / self.steps), 1)

    @cached_property
    def deepest(self) -> int:
        """The lag at which a stage of the busiest loop has hardly any interior left."""
        grid = self.heaviest.grid
        return min(map(len, self.interior(grid).values() if grid else ()), default=FAR) // 2

    @cached_property
    def steps(self) -> int:
        """Those of one round, and those after the last."""
        return sum(map(len, self._plan.iterations(may_cut=lambda _: False)))


def _split(buffer: Buffer) -> tuple[int, ...]:
    return buffer.block.split if buffer.block else ()


def _layers(buffer: Buffer, cells: Region) -> int:
    def within(layers: int) -> Region:
        ends = (layers * (axis in _split(buffer)) for axis in range(len(buffer.shape)))
        axes = (range(end, length - end) for end, length in zip(ends, buffer.shape, strict=True))
        return Region.box(range(buffer.components), *axes)

    return next(layers for layers in count() if not cells & within(layers))
