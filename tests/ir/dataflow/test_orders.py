"""Random programs, run on a machine whose every write is a digest of all that the op could see."""

import random
from zlib import crc32

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdh.ir import ops
from graphdh.ir.buffer import Buffer, Name, Side
from graphdh.ir.dataflow import dependency_dag, rolled_graph, unrolled_graph
from graphdh.ir.dependences.order import MAX_PIECES
from graphdh.ir.kernel import Kernel
from graphdh.ir.loops import unrolled
from graphdh.ir.program import Program
from graphdh.ir.region import Region
from graphdh.ir.resolve import Names, resolve

LIMIT = "graphdh.ir.dependences.order.MAX_PIECES"

SHAPE = (1, 6)
NAMES = [Name(0, array, Side.HOST) for array in "abc"]
BUFFERS = [Buffer(0, array, Side.HOST, shape=SHAPE[1:]) for array in "abcd"]


def random_program(seed):
    rng = random.Random(seed)

    def region(chance):
        start = rng.randrange(6)
        return Region.box(range(rng.random() < chance), range(start, rng.randint(start + 1, 6)))

    def effect():
        read, written = region(0.7), region(0.5)
        operand = rng.choice(NAMES * 2 + BUFFERS)
        return ops.Effect(operand, read, read | region(0.2), written, written | region(0.2))

    def node(depth):
        kind = rng.choices(["kernel", "call", "swap", "bind", "loop"], [8, 1, 3, 1, 2 * depth])[0]
        effects = tuple(effect() for _ in range(rng.randint(1, 2)))
        match kind:
            case "kernel":
                arguments = tuple(ops.Argument("f", each) for each in effects)
                return ops.Launch(Kernel(str(rng.random())), arguments)
            case "call":
                return ops.HostCall(str(rng.random()), effects)
            case "swap":
                return ops.Swap(*rng.sample(NAMES, 2))
            case "bind":
                return ops.Bind(rng.choice(NAMES), rng.choice(BUFFERS))
        return ops.Loop(rng.randint(1, 11), body(depth - 1))

    def body(depth):
        return tuple(node(depth) for _ in range(rng.randint(1, 5)))

    return Program((*map(ops.Allocate, NAMES, BUFFERS), *body(2), *body(1)))


def outcome(sequence):
    names, log = Names(), []
    memory = {buffer: np.arange(6).reshape(SHAPE) + 10 * i for i, buffer in enumerate(BUFFERS)}
    for op in sequence:
        if isinstance(op, ops.Allocate):
            memory[op.buffer][...] = -1
        seen = [memory[names[e.operand]][e.may_read.mask(SHAPE)].tolist() for e in op.effects]
        digest = crc32(repr((getattr(op, "kernel", None), seen)).encode())
        if op.external:
            log.append((op.what, digest))
        for effect in op.effects:
            written = effect.may_write if digest % 2 else effect.must_write
            memory[names[effect.operand]][written.mask(SHAPE)] = digest
        names.apply(op)
    return log, names.buffers, {buffer: cells.tolist() for buffer, cells in memory.items()}


def orders(graph, seed):
    """The order furthest from the recorded one, and two random ones."""
    rng = random.Random(seed)
    for rank in (lambda i: -i, lambda _: rng.random(), lambda _: rng.random()):
        ranks = {node: rank(index) for index, node in enumerate(graph)}
        order = nx.lexicographical_topological_sort(graph, ranks.get)
        yield [graph.nodes[node]["op"] for node in order if "op" in graph.nodes[node]]


@pytest.mark.parametrize("pieces", [MAX_PIECES, 1])
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_any_order_that_the_graph_allows_computes_the_same(pieces, seed):
    program = random_program(seed)
    resolved = resolve(program)
    expected = outcome(unrolled(program.body))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LIMIT, pieces)
        graphs = [unrolled_graph(program), dependency_dag(unrolled(resolved.body))]
    for graph in graphs:
        for order in orders(graph, seed):
            assert outcome(order) == expected


@pytest.mark.parametrize(
    "kind", ["read-after-write", "write-after-read", "write-after-write", "name", "script"]
)
def test_without_one_kind_of_edge_some_order_computes_something_else(kind):
    def goes_wrong(seed):
        program = random_program(seed)
        graph = unrolled_graph(program)
        graph.remove_edges_from(
            [e[:3] for e in graph.edges(keys=True, data="kind") if e[3] == kind]
        )
        try:
            return any(outcome(o) != outcome(unrolled(program.body)) for o in orders(graph, seed))
        except ValueError:  # a name was used before its allocation
            return True

    assert any(map(goes_wrong, range(100)))


@settings(max_examples=60)
@given(seed=st.integers(0, 2**32), resolved=st.booleans())
def test_the_rolled_graph_is_the_unrolled_one_with_executions_merged(seed, resolved):
    program = resolve(random_program(seed)) if resolved else random_program(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LIMIT, 10**6)  # or caution would set in for one only
        whole, rolled = unrolled_graph(program), rolled_graph(program)

    def merged(node):
        op, dot, slot = node.partition(".")
        return f"op{whole.nodes[op]['index']}{dot}{slot}" if op.startswith("op") else node

    def cells_by_edge(graph, rename):
        found = {}
        for source, target, e in graph.edges(data=True):
            key = rename(source), rename(target), e["kind"], e["array"], e["loop"]
            cells, nearest = found.get(key, (e["cells"], e["distance"]))
            found[key] = cells | e["cells"], min(nearest, e["distance"])
        return found

    assert cells_by_edge(rolled, str) == cells_by_edge(whole, merged)
    within = [e[:2] for e in rolled.edges(data="distance") if not e[2]]
    assert nx.is_directed_acyclic_graph(nx.DiGraph(within))
