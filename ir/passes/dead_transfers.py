"""Remove transfers whose values nothing reads.

download @u.d -> @u
kernel k @u.d -> @u.d     ==>     kernel k @u.d -> @u.d
download @u.d -> @u               download @u.d -> @u
"""

from __future__ import annotations

from collections.abc import Mapping

from graphdh.ir.buffer import Buffer
from graphdh.ir.dependences.liveness import Live, Liveness, is_dead
from graphdh.ir.ops import Op, Transfer
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.passes.rewrite import contains, remove
from graphdh.ir.program import Program
from graphdh.ir.region import Region


class DeadTransfers:
    name = "dead-transfers"
    advice = Advice(
        if_fewer="make {} only where its result is read",
        if_gone="drop {}: nothing reads its result",
    )

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        if not contains(program, Transfer):
            return program
        return remove(program, Liveness(at_end), _needless)


def _needless(op: Op, live: Live) -> bool:
    return isinstance(op, Transfer) and is_dead(op, live)
