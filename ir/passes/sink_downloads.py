"""Make a transfer once, after its loop, if only what it brings the last time is read.

loop 50:                                loop 50:
  kernel step @u.d -> @u.d      ==>       kernel step @u.d -> @u.d
  download @u.d -> @u                   download @u.d -> @u
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.liveness import Live, Liveness, is_dead
from graphdh.ir.ops import Op, Transfer
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import repeats, specialize
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class SinkDownloads:
    name = "sink-downloads"
    advice = Advice(
        if_fewer="make {} once, after the loop",
        if_gone="drop {}: nothing reads its result",
        follows="dead-transfers",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        if not repeats(program, Transfer):
            return program
        return specialize(program, Liveness(at_end), _edit)


def _edit(op: Op, live: Live) -> Op | None:
    return None if isinstance(op, Transfer) and is_dead(op, live) else op
