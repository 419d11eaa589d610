"""Remove exchanges of ghost cells that are up to date.

exchange @u                   exchange @u
kernel a @u -> @v     ==>     kernel a @u -> @v
exchange @u                   kernel b @u -> @w
kernel b @u -> @w
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.analysis.validity import Valid, Validity
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Exchange, Op
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import contains, remove
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class RedundantExchanges:
    name = "redundant-exchanges"
    advice = Advice(
        if_fewer="make {} only after the array has changed",
        if_gone="drop {}: the ghost cells are up to date",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        return remove(program, Validity(), _needless) if contains(program, Exchange) else program


def _needless(op: Op, valid: Valid) -> bool:
    return isinstance(op, Exchange) and valid.redundant
