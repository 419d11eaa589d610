"""Runs a resolved program op by op, as it was recorded: the reference that `verify` trusts."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from graphdh.ir import ops
from graphdh.ir.column import Column
from graphdh.ir.loops import iteration
from graphdh.ir.program import walk
from graphdh.runtime.backends.stock import prepare
from graphdh.runtime.resources import Resources


def interpret(body: Iterable[ops.Node], resources: Resources) -> None:
    for node in body:
        if isinstance(node, ops.Loop):
            interpret_loop(node, range(node.count), resources)
        else:
            prepare(node, resources)()


def interpret_loop(loop: ops.Loop, indices: range, resources: Resources) -> None:
    """Run some of a loop's iterations."""
    if any(isinstance(v, Column) for op, _ in walk(loop.body) for _, v in op.scalars):
        for index in indices:
            interpret(iteration(loop, index), resources)
        return
    actions = [
        partial(interpret, (node,), resources)
        if isinstance(node, ops.Loop)
        else prepare(node, resources)
        for node in loop.body
    ]
    for _ in indices:
        for action in actions:
            action()
