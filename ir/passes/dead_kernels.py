"""Remove kernel calls and fills whose results nothing reads.

fill @speed [0:1, 0:34, 0:34]             loop 50:
loop 50:                          ==>       kernel step @u -> @u
  kernel step @u -> @u                    kernel measure @u -> @speed
  kernel measure @u -> @speed
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.liveness import Live, Liveness, is_dead
from graphdh.ir.ops import Fill, Launch, Op
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import specialize
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class DeadKernels:
    name = "dead-kernels"
    advice = Advice(
        if_fewer="run {} only where its result is read",
        if_gone="drop {}: nothing reads its result",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        return specialize(program, Liveness(at_end, _is_removable), _edit)


def _is_removable(op: Op) -> bool:
    # A kernel that writes no array is called for something that its effects do not show.
    return isinstance(op, Launch | Fill) and any(effect.may_write for effect in op.effects)


def _edit(op: Op, live: Live) -> Op | None:
    return None if _is_removable(op) and is_dead(op, live) else op
