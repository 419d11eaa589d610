from collections import Counter

import pytest
from support.sketches import GRID, allocate, exchange, fill, host, stencil, transfer

from graphdh.ir.analysis.flow import annotate, visits
from graphdh.ir.analysis.validity import Validity
from graphdh.ir.dependences.liveness import Liveness
from graphdh.ir.loops import unrolled
from graphdh.ir.ops import Loop, Swap
from graphdh.ir.program import Program
from graphdh.ir.region import EMPTY
from graphdh.ir.resolve import resolve

u, v, w = map(host, "uvw")
SWAP = Swap(u.other_side, v.other_side)
TRADE = transfer(u), transfer(v), SWAP, transfer(u.other_side), transfer(v.other_side), SWAP
"""The values of u and v change places, so the facts have a period that the names have not."""


def facts(body, analysis):
    found = Counter()
    for visit, times in visits(annotate(body, analysis)):
        found[visit.op, visit.fact] += times
    return found


@pytest.mark.parametrize("count", [1, 2, 3, 8, 9])
@pytest.mark.parametrize("step", [TRADE, (exchange(u), stencil("k", u, w), Swap(u, w))])
def test_every_iteration_gets_the_facts_that_it_gets_unrolled(count, step):
    setup = *allocate(u, v, w, u.other_side, v.other_side), fill(u, GRID.inner)
    program = resolve(Program((*setup, Loop(5, (Loop(count, step), exchange(v))))))
    scratch = dict.fromkeys(program.buffers[1:], EMPTY)
    for analysis in (Validity, lambda: Liveness(scratch)):
        assert facts(program.body, analysis()) == facts(tuple(unrolled(program.body)), analysis())
