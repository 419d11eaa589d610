"""Let scratch arrays whose values are never needed at the same time use one buffer.

    allocate a                    allocate a
    allocate b                    bind b = @a
    kernel f @u -> @a     ==>     kernel f @u -> @a
    kernel g @a -> @u             kernel g @a -> @u
    kernel f @u -> @b             kernel f @u -> @a
    kernel g @b -> @u             kernel g @a -> @u

An array is scratch if it is no output and the script never sees it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from graphdh.ir.analysis.flow import annotate
from graphdh.ir.budget import spend
from graphdh.ir.buffer import Buffer, Operand
from graphdh.ir.dependences.liveness import Live, Liveness
from graphdh.ir.ops import Allocate, Bind, Loop, Node, Op
from graphdh.ir.passes.protocol import Advice
from graphdh.ir.program import Program, walk
from graphdh.ir.region import Region


class ShareBuffers:
    name = "share-buffers"
    advice = Advice(if_gone="drop {}, and use a scratch array that is free at the time")

    def apply(self, program: Program, at_end: Mapping[Buffer, Region]) -> Program:
        scratch = _scratch(program, at_end)
        if len(scratch) < 2:
            return program
        conflicts = _Conflicts(at_end, scratch)
        annotate(program.body, conflicts)
        hosts: dict[Operand, Buffer] = {}
        # Greedy colouring: each buffer moves into the first one with whose tenants it has no
        # conflict.
        for alike in conflicts.alike.values():
            tenants: dict[Buffer, list[Buffer]] = {}
            for buffer in alike:
                free = (host for host, others in tenants.items() if conflicts.allow(buffer, others))
                tenants.setdefault(next(free, buffer), []).append(buffer)
            hosts |= {buffer: host for host, each in tenants.items() for buffer in each[1:]}
        return replace(program, body=tuple(_moved(program.body, hosts)))


class _Conflicts(Liveness):
    """Notes the buffers that one op uses together, or of which one is written where the other is
    live."""

    def __init__(self, at_end: Mapping[Buffer, Region], scratch: list[Buffer]) -> None:
        super().__init__(at_end)
        self._clashes: dict[Buffer, set[Buffer]] = {buffer: set() for buffer in scratch}
        self.alike: dict[object, list[Buffer]] = {}
        for buffer in scratch:
            self.alike.setdefault(_layout(buffer), []).append(buffer)

    def step(self, op: Op) -> Live:
        for effect in op.effects:
            if (clashes := self._clashes.get(effect.buffer)) is not None:
                alike = self.alike[_layout(effect.buffer)]
                spend(op, len(alike))
                clashes.update(other.buffer for other in op.effects)
                clashes.update(other for other in alike if self[other] & effect.may_write)
        return super().step(op)

    def allow(self, buffer: Buffer, others: list[Buffer]) -> bool:
        return not any(
            other in self._clashes[buffer] or buffer in self._clashes[other] for other in others
        )


def _scratch(program: Program, at_end: Mapping[Buffer, Region]) -> list[Buffer]:
    """In the order of their allocation."""
    seen = {
        e.buffer for op, _ in walk(program.body) if op.external or op.unseen for e in op.effects
    }
    allocated = (op.buffer for op, _ in walk(program.body) if isinstance(op, Allocate))
    return [b for b in allocated if not at_end.get(b, b.cells) and b not in seen]


def _layout(buffer: Buffer) -> tuple[object, ...]:
    geometry = buffer.shape, buffer.value_shape, buffer.ghost_layers, buffer.periodic
    return buffer.handling, buffer.side, buffer.dtype, buffer.strides, geometry


def _moved(body: Iterable[Node], hosts: Mapping[Operand, Buffer]) -> Iterator[Node]:
    for node in body:
        if isinstance(node, Loop):
            yield replace(node, body=tuple(_moved(node.body, hosts)))
        elif isinstance(node, Allocate | Bind) and node.buffer and node.buffer in hosts:
            yield Bind(node.name, hosts[node.buffer], site=node.site)
        else:
            yield node.rebound(lambda operand: hosts.get(operand, operand))
