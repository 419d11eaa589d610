"""Remove exchanges of ghost cells that nothing reads.

loop 50:                          loop 50:
  kernel decay @u -> @u   ==>       kernel decay @u -> @u
  exchange @u                     exchange @u
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.liveness import Live, Liveness, is_dead
from graphdh.ir.ops import Exchange, Op
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import contains, specialize
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class DeadExchanges:
    name = "dead-exchanges"
    advice = Advice(
        if_fewer="make {} only where its result is read",
        if_gone="drop {}: nothing reads its result",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        if not contains(program, Exchange):
            return program
        return specialize(program, Liveness(at_end), _edit)


def _edit(op: Op, live: Live) -> Op | None:
    return None if isinstance(op, Exchange) and is_dead(op, live) else op
