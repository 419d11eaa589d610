"""Cut each exchange down to the components, directions and depth that are read.

    loop 50:                              loop 49:
      exchange @f (9.5 kB)                  exchange @f (3.07 kB)
      kernel stream @f -> @g      ==>       kernel stream @f -> @g
      kernel collide @g -> @f               kernel collide @g -> @f
                                          exchange @f (9.5 kB)
                                          ...

The last exchange before the host can look stays whole, since every ghost cell is live then.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from graphdh.ir.analysis.halo import trimmed
from graphdh.ir.analysis.liveness import Live, Liveness, has_peers
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Exchange, Op
from graphdh.ir.passes.rewrite import contains, specialize
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class TrimExchanges:
    name = "trim-exchanges"

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        if not contains(program, Exchange):
            return program
        return specialize(program, Liveness(at_end), _edit)


def _edit(op: Op, live: Live) -> Op | None:
    if not isinstance(op, Exchange) or has_peers(op) or op.effects[0].may_write <= live[0]:
        return op
    copies, _ = trimmed(op.copies, live[0])
    return replace(op, copies=copies) if copies else None
