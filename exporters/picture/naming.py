"""From buffers back to names, so that a picture speaks as the script does."""

from __future__ import annotations

from dataclasses import replace

from graphdh.ir.buffer import Buffer, Operand
from graphdh.ir.ops import Loop, Node, Swap
from graphdh.ir.program import Program
from graphdh.ir.resolve import Names


def by_name(program: Program) -> Program:
    """The same program, with each bound buffer replaced by the name that it bears at that op.

    A loop that was unrolled by its swap period then repeats itself, and is rolled up again.
    If a loop leaves the names other than it found them, a buffer bears no single name there, and
    the program is returned as it is.
    """
    names, steady = Names(), True

    def name_of(operand: Operand) -> Operand:
        return (isinstance(operand, Buffer) and names.name_of(operand)) or operand

    def named(node: Node) -> Node:
        nonlocal steady
        if isinstance(node, Loop):
            before = dict(names.buffers)
            loop = replace(node, body=tuple(map(named, node.body)))
            steady &= node.count == 1 or names.buffers == before
            return _rolled_up(loop)
        bound = any(isinstance(effect.operand, Buffer) for effect in node.effects)
        op = node.rebound(name_of) if bound else node
        names.apply(op)
        return op

    body = tuple(map(named, program.body))
    return replace(program, body=body) if steady else program


def _rolled_up(loop: Loop) -> Loop:
    body = loop.body
    swaps = sum(isinstance(node, Swap) for node in body)
    for times in range(swaps, 1, -1):
        step = body[: len(body) // times]
        if not swaps % times and not (loop.steps or 0) % times and body == step * times:
            return Loop(loop.count * times, step, loop.steps and loop.steps // times)
    return loop
