"""Cut each exchange down to the components, directions and depth that are read.

    loop 50:                              loop 49:
      exchange @f (9.5 kB)                  exchange @f (3.07 kB)
      kernel stream @f -> @g      ==>       kernel stream @f -> @g
      kernel collide @g -> @f               kernel collide @g -> @f
                                          exchange @f (9.5 kB)
                                          ...

The last exchange before a host access stays whole, since every ghost cell is live then.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphdh.ir.analysis.halo import trimmed
from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.liveness import Live, Liveness
from graphdh.ir.ops import Exchange, Op
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import contains, specialize
from graphdh.ir.program import Program
from graphdh.ir.region import Region


@dataclass(frozen=True)
class TrimExchanges:
    receives: bool = False
    """Whether to trim exchanges between ranks too. The senders must then be told what is left."""

    name = "trim-exchanges"
    advice = Advice(if_gone="drop {}: nothing reads its result", automatic=True)

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        if not contains(program, Exchange):
            return program
        return specialize(program, Liveness(at_end), self.edit)

    def edit(self, op: Op, live: Live) -> Op | None:
        """What must run of the op. Copies with peers keep their places and what they send."""
        if not isinstance(op, Exchange) or op.effects[0].may_write <= live[0]:
            return op
        if op.has_peers and not self.receives:
            return op
        copies = tuple(
            copy if copy.peer is None else replace(copy, destination=copy.destination & live[0])
            for copy in trimmed(op.copies, live[0])[0]
        )
        return replace(op, copies=copies) if copies else None
