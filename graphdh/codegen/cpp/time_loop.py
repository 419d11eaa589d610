"""Which loop of a trace is its time loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphdh.ir.errors import GraphdhError
from graphdh.ir.loops import iteration
from graphdh.ir.ops import Allocate, Bind, Launch, Loop, Node, Op, View
from graphdh.ir.printer import format_op, format_site
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import renaming, swap_period
from graphdh.ir.resolve import Names


class NoTimeLoop(GraphdhError, ValueError):
    pass


def time_loop(program: Program) -> Program:
    """The names as they are before the loop whose kernels visit most cells, and then that loop.

    A loop in which the script only reads arrays will do, without those reads, if no other does.
    """
    found = list(_loops(program.body, Names(), 1))
    if not found:
        raise NoTimeLoop("the trace has no loop that calls a kernel: record more steps")
    usable = [each for each in found if not any(map(_needs_script, _ops(each[2])))]
    if not usable:
        op = next(filter(_needs_script, _ops(max(found, key=lambda each: each[0])[2])))
        where = f" at {format_site(op.site)}" if op.site else ""
        remedy = "move it out"
        if isinstance(op, View) and op.held and op.changed is None:
            remedy += ", or if the loop writes no array, show that by recording with --check"
        raise NoTimeLoop(f"the time loop needs Python for '{format_op(op)}'{where}: {remedy}")
    _, binds, loop = max(
        usable, key=lambda each: (each[0], not any(op.external for op in _ops(each[2])))
    )
    return Program((*binds, *_without_host_reads([loop])))


def _loops(
    body: Iterable[Node], names: Names, times: int
) -> Iterator[tuple[int, tuple[Bind, ...], Loop]]:
    """Each loop with a kernel, the cells that it visits in all, and the names before it."""
    for node in body:
        if not isinstance(node, Loop):
            names.apply(node)
            continue
        launches = [(op, n) for op, n in walk([node], times) if isinstance(op, Launch)]
        before = dict(names.buffers)
        if launches:
            binds = tuple(Bind(name, buffer) for name, buffer in before.items())
            yield sum(n * (1 + op.visits) for op, n in launches), binds, node
        yield from _loops(iteration(node, 0), names, times * node.count)
        swapped = renaming(node.body)
        for _ in range((node.count - 1) % swap_period(node)):
            names.update({name: names.buffers.get(was) for name, was in swapped.items()})


def _ops(loop: Loop) -> Iterator[Op]:
    return (op for op, _ in walk(loop.body))


def _needs_script(op: Op) -> bool:
    if isinstance(op, View) and op.changed is not None:
        return bool(op.changed)
    writes = op.external and (op.unseen or any(effect.may_write for effect in op.effects))
    return bool(writes) or isinstance(op, Allocate | Bind)


def _without_host_reads(body: Iterable[Node]) -> Iterator[Node]:
    for node in body:
        if not isinstance(node, Loop):
            yield from () if node.external else (node,)
        elif inner := tuple(_without_host_reads(node.body)):
            yield replace(node, body=inner)
