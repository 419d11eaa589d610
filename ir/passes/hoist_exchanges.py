"""Make an exchange once, ahead of its loop, if it has nothing new to bring after the first time.

loop 50:                          exchange @k
  exchange @k             ==>     loop 50:
  kernel step @k -> @u              kernel step @k -> @u
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.analysis.validity import Valid, Validity
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Exchange, Op
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import repeats, specialize
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class HoistExchanges:
    name = "hoist-exchanges"
    advice = Advice(
        if_fewer="make {} once, before the loop",
        if_gone="drop {}: the ghost cells are up to date",
        follows="redundant-exchanges",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        return specialize(program, Validity(), _edit) if repeats(program, Exchange) else program


def _edit(op: Op, valid: Valid) -> Op | None:
    return None if isinstance(op, Exchange) and valid.redundant else op
