"""Remove transfers between copies that are equal already, round trips among them.

upload @u -> @u.d                 upload @u -> @u.d
kernel k @u.d -> @v.d     ==>     kernel k @u.d -> @v.d
download @u.d -> @u
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.analysis.validity import Valid, Validity
from graphdh.ir.buffer import Buffer
from graphdh.ir.ops import Op, Transfer
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import contains, remove
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class RedundantTransfers:
    name = "redundant-transfers"
    advice = Advice(
        if_fewer="make {} only after the other side has changed",
        if_gone="drop {}: both sides are equal already",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        return remove(program, Validity(), _needless) if contains(program, Transfer) else program


def _needless(op: Op, valid: Valid) -> bool:
    return isinstance(op, Transfer) and valid.redundant
