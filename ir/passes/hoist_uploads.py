"""Make a transfer once, ahead of its loop, if it has nothing new to bring after the first time.

loop 50:                                upload @k -> @k.d
  upload @k -> @k.d             ==>     loop 50:
  kernel step @k.d -> @u.d                kernel step @k.d -> @u.d
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.analysis.validity import Valid, Validity
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Op, Transfer
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import repeats, specialize
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class HoistUploads:
    name = "hoist-uploads"
    advice = Advice(
        if_fewer="make {} once, before the loop",
        if_gone="drop {}: both sides are equal already",
        follows="redundant-transfers",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        return specialize(program, Validity(), _edit) if repeats(program, Transfer) else program


def _edit(op: Op, valid: Valid) -> Op | None:
    return None if isinstance(op, Transfer) and valid.redundant else op
