from dataclasses import replace

import pytest
from support.sketches import GRID, allocate, buffer_for, device, fill, host, transfer

from graphdh.ir import ops
from graphdh.ir.buffer import Copy
from graphdh.ir.column import Column
from graphdh.ir.errors import InvalidProgram
from graphdh.ir.kernel import Kernel
from graphdh.ir.program import Program
from graphdh.ir.verifier import verify

U = host("u")
SET_UP = tuple(allocate(U, device("u")))


def nested(depth, count=1):
    return ops.Loop(count, (nested(depth - 1, count),)) if depth else fill(U)


def through(window=None, stripped=(), space=None):
    argument = ops.Argument("u", ops.Effect(U), window=window, stripped=stripped)
    return ops.Launch(Kernel("k"), (argument,), space)


def listing(dtype, offset):
    members = (("x", dtype, offset),)
    return ops.Bind(U, replace(buffer_for(host("x")), members=members, contents=bytes(8)))


def test_a_sound_program_passes():
    assert verify(Program((*SET_UP, nested(12, 30)))) is None
    assert verify(Program((*SET_UP, ops.Loop(3, (fill(U), transfer(U))), nested(32)))) is None


@pytest.mark.parametrize(
    ("node", "fault"),
    [
        (fill(host("v")), "'v' has no buffer on the host"),
        (ops.Loop(-1, (fill(U),)), "the count -1"),
        (ops.Loop(2, ()), "no body"),
        (nested(33), "nest deeper"),
        (nested(13, 3), "three iterations of each"),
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
        (ops.Launch(Kernel("k"), (), (range(0, 2**40, 2),)), "sweeps past the limit"),
        (ops.Launch(Kernel("k"), (), (range(1),) * 9), "sweeps past the limit"),
        (through(ops.Window(0, (2, 2), (8,))), "does not match its strides"),
        (through(ops.Window(0, (-2,), (8,))), "shape is negative"),
        (through(stripped=((1, -1),)), "strips a negative number"),
        (through(stripped=((1, 1),), space=(range(2),) * 2), "along other axes"),
        (listing("object", 0), "no plain value"),
        (listing("int32", 5), "no plain value"),
    ],
)
def test_each_broken_rule_is_named(node, fault):
    with pytest.raises(InvalidProgram, match=fault):
        verify(Program((*SET_UP, node)))
