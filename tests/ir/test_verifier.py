from dataclasses import replace

import pytest
from support.sketches import GRID, allocate, buffer_for, device, fill, host, transfer

from graphdh.ir import ops
from graphdh.ir.buffer import Copy
from graphdh.ir.column import Column
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.program import Program
from graphdh.ir.verifier import verify

U = host("u")
SET_UP = tuple(allocate(U, device("u")))


def nested(depth):
    return ops.Loop(1, (nested(depth - 1),)) if depth else fill(U)


def test_a_sound_program_passes():
    assert verify(Program((*SET_UP, ops.Loop(3, (fill(U), transfer(U))), nested(32)))) is None


@pytest.mark.parametrize(
    ("node", "fault"),
    [
        (fill(host("v")), "'v' has no buffer on the host"),
        (ops.Loop(-1, (fill(U),)), "the count -1"),
        (ops.Loop(2, ()), "no body"),
        (nested(33), "nest deeper"),
        (ops.Loop(2**40, (ops.Loop(2**40, (fill(U),)),)), "more often than the limit"),
        (SET_UP[0], "in use already"),
        (fill(U, GRID.cells.shifted((1, 0))), "reaches outside @u"),
        (fill(U, GRID.cells.at(0)), "reaches outside @u"),
        (fill(U, value=Column(bytes(8))), "does not fit its 0 loops"),
        (ops.Swap(U, device("u")), "across sides"),
        (ops.Transfer(U, U, GRID.cells), "stays on one side"),
        (ops.Bind(U, buffer_for(device("u"))), "of the other side"),
        (ops.Bind(U, replace(buffer_for(host("x")), shape=(-1, 2))), "negative size"),
        (ops.Exchange(U, (Copy(GRID.inner, GRID.cells),)), "different shapes"),
        (ops.HostCall("min", (ops.Effect(U, must_read=GRID.inner),)), "must touch cells"),
    ],
)
def test_each_broken_rule_is_named(node, fault):
    with pytest.raises(InvalidProgram, match=fault):
        verify(Program((*SET_UP, node)))
