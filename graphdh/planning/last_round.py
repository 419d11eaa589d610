"""Sets a loop's last iteration apart, if no other need store some output of a kernel.

    loop n:  step f -> f, velocity      ==>      loop n - 1:  step f -> f, (velocity)
                                                 step f -> f, velocity

The stage graph then finds the output unread in the loop, and its code leaves the stores out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphdh.ir.buffer import Side
from graphdh.ir.dependences.liveness import dead_outputs
from graphdh.ir.ops import Launch, Loop, Node
from graphdh.ir.program import walk

_SHORTEST = 5
"""A shorter loop would not repay the second version of its kernel."""


def with_last_rounds_apart(body: Sequence[Node]) -> Iterator[Node]:
    """The body must be resolved, and its scalars slots."""
    for at, node in enumerate(body):
        if isinstance(node, Loop) and node.count >= _SHORTEST and _gains(node, body[at + 1 :]):
            yield replace(node, count=node.count - 1)
            yield from node.body
        else:
            yield node


def _gains(loop: Loop, after: Sequence[Node]) -> bool:
    unread = dead_outputs(loop, loop.body)
    unread = unread and unread - dead_outputs(loop, after)
    launches = (op for op, _ in walk(loop.body) if isinstance(op, Launch))
    outputs = (
        {effect.buffer for effect in op.effects if effect.may_write}
        for op in launches
        if op.kernel.side is Side.HOST
    )
    return any(written & unread and written - unread for written in outputs)
