"""Programs for the scheduler's tests, and what must be true of every timetable."""

import random
from itertools import pairwise, product

import networkx as nx
from support.sketches import GRID, allocate, device, exchange, gather, host, stencil, transfer

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.kernel import Kernel
from graphdh.ir.program import Program
from graphdh.ir.schedule import Engine, Machine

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


def in_recorded_order(table):
    return sorted(table.placements, key=lambda each: each.recorded)


def random_ops(seed, count):
    """Kernels on both sides and transfers, among five arrays, taking 1 to 100 µs each."""
    rng = random.Random(seed)

    def op(number):
        seconds, kind = 1e-6 * 100 ** rng.random(), rng.random()
        if kind < 0.35:
            return transfer(rng.choice((host, device))(rng.choice("abcde")), seconds=seconds)
        target, *sources = rng.sample("abcde", rng.randint(1, 3))
        side = Side.HOST if kind < 0.45 else Side.DEVICE
        return work(f"k{number}", seconds, sources, target, side)

    return program_of(*map(op, range(count)))


def time_taken(costs, before):
    """When the last op ends, if op i starts as soon as those in `before[i]` have ended."""
    left = {node: [cost.latency, cost.work] for node, cost in enumerate(costs)}
    now = 0.0
    while left:
        phases = {n: int(not left[n][0]) for n in left if not before[n] & left.keys()}
        sharers = [n for n, phase in phases.items() if phase and costs[n].engine is Engine.STREAM]
        slowdown = {n: len(sharers) if n in sharers else 1 for n in phases}
        step = min(left[n][phase] * slowdown[n] for n, phase in phases.items())
        now += step
        for n, phase in phases.items():
            rest = left[n][phase] - step / slowdown[n]
            left[n][phase] = rest if rest > 1e-16 else 0
            if not any(left[n]):
                del left[n]
    return now


def optimum(table):
    """The shortest time over every choice of streams and every order on each lane."""
    placed = in_recorded_order(table)
    dag = nx.DiGraph()
    dag.add_nodes_from(range(len(placed)))
    dag.add_edges_from(
        (i, j) for j in dag for i in range(j) if conflict(placed[i].op, placed[j].op)
    )
    costs = [each.cost for each in placed]
    lanes = [
        [(cost.engine, n) for n in range(table.streams if cost.engine is Engine.STREAM else 1)]
        for cost in costs
    ]
    choices = set()
    for order, lane_of in product(nx.all_topological_sorts(dag), product(*lanes)):
        queues = ([node for node in order if lane_of[node] == lane] for lane in set(lane_of))
        choices.add(frozenset(pair for queue in queues for pair in pairwise(queue)))
    return min(
        time_taken(costs, [{*dag.pred[n], *(a for a, b in pairs if b == n)} for n in dag])
        for pairs in choices
    )
