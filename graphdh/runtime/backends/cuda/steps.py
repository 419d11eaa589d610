"""A plan as what the host does in turn: launch a batch, call stock pystencils, or loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, TypeAlias, TypeGuard

from graphdh.codegen.cpp.standalone import CannotExport
from graphdh.codegen.cuda.kernels import cell_function, counter_ranges, is_supported
from graphdh.codegen.cuda.units import Unit, unit_for
from graphdh.ir.buffer import Side
from graphdh.ir.dependences.cells import clashes
from graphdh.ir.ops import Exchange, Fill, Launch, Loop, Node, Op
from graphdh.ir.printer import format_op
from graphdh.ir.program import walk
from graphdh.planning.launches import DeviceOp, Group, launch_groups
from graphdh.planning.plan import is_open
from graphdh.planning.stage import NotNative, Stage, require_native_moves
from graphdh.runtime.backends.cuda.batch import Batch

_MOST_UNROLLED = 256
"""The ops in a loop's body, inner loops counted in full, up to which it is one graph."""
_ROUNDS_IN_A_GRAPH = (16, 4, 1)
_LAUNCHES_IN_A_GRAPH = 128
"""More would only take longer to capture."""


class Repeated(NamedTuple):
    """Launches alone, so many times."""

    times: int | None
    """None for the open loop."""
    batches: Sequence[Batch]
    """Of ever fewer rounds, down to one."""
    is_loop: bool


class HostLoop(NamedTuple):
    times: int | None
    body: Sequence[Step]


Step: TypeAlias = Repeated | HostLoop | Op
"""An op is left to stock pystencils."""


def is_compiled(op: Node) -> TypeGuard[DeviceOp]:
    if isinstance(op, Launch):
        return op.kernel.side is Side.DEVICE
    return isinstance(op, Exchange | Fill) and op.target.side is Side.DEVICE


def require_supported(op: Op) -> None:
    """Raises `NotNative` for an op that keeps a plan from this back end."""
    if op.external:
        raise NotNative(f"'{format_op(op)}' needs Python; move it out of the loop", op)
    if not is_compiled(op):
        return
    if not isinstance(op, Launch):
        require_native_moves(op)
        return
    name = op.kernel.name
    if op.unseen:
        raise NotNative(op.unseen, op)
    try:
        counter_ranges(op)
    except CannotExport:
        raise NotNative(
            f"kernel {name!r} does not simply give a thread to each cell of a box or an index "
            "list; leave its launch grid to pystencils, and give it at most three axes",
            op,
        ) from None
    if not all(is_supported(each) for each in op.kernel.reductions):
        raise NotNative(f"kernel {name!r} reduces by - or /; use a sum or a product", op)
    headers = cell_function(op).source.headers
    if any(each.startswith('"') for each in headers):
        raise NotNative(f"kernel {name!r} needs pystencils' headers; use no half precision", op)
    if any(each.outside for each in op.arguments):
        raise NotNative(f"kernel {name!r} reaches beyond its arrays; add ghost layers", op)
    stage = Stage(op)
    if stage.is_known and any(clash.step and any(clash.step) for clash in clashes(stage)):
        raise NotNative(
            f"the threads of kernel {name!r} may read what others write, so its result may depend "
            "on the launch grid; write to another array",
            op,
        )


class Steps:
    """Makes the steps of one plan, and collects their kernels."""

    def __init__(self) -> None:
        self.units: dict[tuple[DeviceOp, ...], Unit] = {}

    def of(self, body: Iterable[Node]) -> list[Step]:
        steps: list[Step] = []
        for is_plain, nodes in groupby(filter(_acts, body), is_compiled):
            if is_plain:
                steps.append(Repeated(1, [self._batch(nodes, is_loop=False)], is_loop=False))
            else:
                steps += (self._loop(n) if isinstance(n, Loop) else n for n in nodes)
        return steps

    def _loop(self, loop: Loop) -> Step:
        count = None if is_open(loop) else loop.count
        ops = [(op, times) for op, times in walk(loop.body) if _acts(op)]
        is_flat = not any(isinstance(node, Loop) for node in loop.body)
        is_small = is_flat or sum(times for _, times in ops) <= _MOST_UNROLLED
        if not (is_small and all(is_compiled(op) for op, _ in ops)):
            return HostLoop(count, self.of(loop.body))
        once = self._batch(_unrolled(loop.body), is_loop=True)
        sizes = (n for n in _ROUNDS_IN_A_GRAPH if n * len(once.groups) <= _LAUNCHES_IN_A_GRAPH)
        return Repeated(count, [*(once.times(n) for n in sizes if n > 1), once], is_loop=True)

    def _batch(self, nodes: Iterable[Node], is_loop: bool) -> Batch:
        groups = launch_groups(filter(is_compiled, nodes), with_streams=is_loop)
        return Batch(groups, [self._unit(group) for group in groups])

    def _unit(self, group: Group) -> Unit:
        key = tuple(replace(op, scalars=tuple((n, 0) for n, _ in op.scalars)) for op in group.ops)
        return self.units.get(key) or self.units.setdefault(key, unit_for(key))


def _acts(node: Node) -> bool:
    """A resolved swap, for one, only renames."""
    return any(
        isinstance(op, Launch) or any(e.may_write for e in op.effects) for op, _ in walk([node])
    )


def _unrolled(body: Iterable[Node]) -> Iterator[Op]:
    for node in body:
        if isinstance(node, Loop):
            yield from [*_unrolled(node.body)] * node.count
        else:
            yield node
