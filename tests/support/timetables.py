"""Programs for the scheduler's tests, and what must be true of every timetable."""

from itertools import pairwise

from support.sketches import GRID, allocate, device, exchange, gather, host, stencil, transfer

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.kernel import Kernel
from graphdh.ir.program import Program
from graphdh.ir.schedule import Machine

SLOW = Machine(device_bandwidth=4e6, link_bandwidth=4e6)
"""A machine on which the sketches' 16 cells are a lot of work."""


def device_heat(steps=10, *, naive=False, u="u", kernel="diffuse", site=None):
    """Exchange, kernel and swap on the device. If `naive`, both arrays travel on every step."""
    names = [u, "u_next"]
    up, down = ([transfer(side(name)) for name in names] for side in (host, device))
    first, second = map(device, names)
    step = (exchange(first), stencil(kernel, first, second, site=site), ops.Swap(first, second))
    loop = [ops.Loop(steps, (*up, *step, *down))] if naive else [*up, ops.Loop(steps, step), *down]
    arrays = allocate(*map(host, names), first, second)
    return Program((*arrays, *loop, gather(host(u))), title="heat")


def work(name, seconds, reads="", writes="", side=Side.DEVICE):
    """A kernel that was measured. Each letter of `reads` and `writes` is an array."""
    on = device if side is Side.DEVICE else host
    effects = [ops.Effect.exact(on(array), read=GRID.cells) for array in reads]
    effects += [ops.Effect.exact(on(array), write=GRID.cells) for array in writes]
    arguments = tuple(ops.Argument(f"f{n}", effect) for n, effect in enumerate(effects))
    return ops.Launch(Kernel(name, side), arguments, seconds=seconds)


def program_of(*body):
    """With arrays a to h on both sides."""
    return Program((*allocate(*map(host, "abcdefgh"), *map(device, "abcdefgh")), *body))


def predecessors(table):
    """For each placement, those just before it: on its lane, and by its waits."""
    before = [set(each.waits) for each in table.placements]
    for lane in table.lanes:
        own = [n for n, each in enumerate(table.placements) if each.lane == lane]
        for earlier, later in pairwise(own):
            before[later].add(earlier)
    return before


def conflict(first, second):
    """Whether two resolved ops must keep their order, found without the dataflow graph."""
    return (first.external and second.external) or any(
        a.may_write & (b.may_read | b.may_write) or a.may_read & b.may_write
        for a in first.effects
        for b in second.effects
        if a.operand == b.operand
    )
