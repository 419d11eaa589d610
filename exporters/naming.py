"""The same ops in the same order, told as the script's author would tell them."""

from __future__ import annotations

from dataclasses import replace

from graphdh.ir.buffer import Buffer, Operand
from graphdh.ir.ops import Launch, Loop, Node, Site, View
from graphdh.ir.program import Program, walk
from graphdh.ir.renaming import renaming
from graphdh.ir.resolve import Names


def by_name(program: Program) -> Program:
    """The same program, with each bound buffer replaced by the name that it bears at that op.

    If a loop leaves the names other than it found them, a buffer bears no single name there, and
    that loop stays as it is.
    """
    names = Names()

    def name_of(operand: Operand) -> Operand:
        return (isinstance(operand, Buffer) and names.name_of(operand)) or operand

    def named(node: Node) -> Node:
        if not isinstance(node, Loop):
            bound = any(isinstance(effect.operand, Buffer) for effect in node.effects)
            op = node.rebound(name_of) if bound else node
            names.apply(op)
            return op
        before = dict(names.buffers)
        loop = replace(node, body=tuple(map(named, node.body)))
        if node.count == 1 or names.buffers == before:
            return loop
        later = renaming([replace(node, count=node.count - 1)])
        names.update({name: names.buffers.get(source) for name, source in later.items()})
        return node

    return replace(program, body=tuple(map(named, program.body)))


def with_arguments_kept(program: Program) -> Program:
    """The same program, in which a view that is taken only to be passed to a kernel counts as kept.

    In `kernel(src=dh.cpu_arrays["u"])`, the script does nothing with `u` that is worth a card.
    """
    passed = {
        (_statement(op.site), each.effect.operand.handling)
        for op, _ in walk(program.body)
        if isinstance(op, Launch) and op.site and not op.site.via
        for each in op.arguments
        if each.pinned
    }

    def kept(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=tuple(map(kept, node.body)))
        if not (isinstance(node, View) and node.site) or node.changed or node.held:
            return node
        return replace(node, held=(_statement(node.site), node.target.handling) in passed)

    return replace(program, body=tuple(map(kept, program.body))) if passed else program


def _statement(site: Site) -> tuple[str, int]:
    return site.file, site.statement.line
