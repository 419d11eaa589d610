from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.sketches import allocate, buffer_for, fill, host, stencil

from graphdh.ir import ops
from graphdh.ir.column import Column
from graphdh.ir.loops import unrolled
from graphdh.ir.printer import format_program
from graphdh.ir.program import Program
from graphdh.ir.resolve import Names, resolve

U, V, W = NAMES = [host(name) for name in "uvw"]
names = st.sampled_from(NAMES)
leaves = (
    st.builds(ops.Swap, names, names)
    | st.builds(fill, names)
    | st.builds(ops.Bind, names, names.map(buffer_for))
)
nodes = st.recursive(
    leaves,
    lambda inner: st.builds(
        ops.Loop, st.integers(1, 7), st.lists(inner, min_size=1, max_size=3).map(tuple)
    ),
    max_leaves=8,
)


def numbered(body, counts=()):
    """Each execution of a fill gets a value of its own."""
    for node in body:
        if isinstance(node, ops.Loop):
            yield replace(node, body=tuple(numbered(node.body, (*counts, node.count))))
        elif isinstance(node, ops.Fill) and counts:
            strides = tuple(int(np.prod(counts[axis + 1 :])) for axis in range(len(counts)))
            data = np.arange(np.prod(counts), dtype="<f8").tobytes()
            yield replace(node, scalars=(("value", Column(data, strides=strides)),))
        else:
            yield node


def test_a_loop_is_unrolled_by_its_swap_period():
    loop = ops.Loop(5, (stencil("step", U, V), ops.Swap(U, V)))
    assert format_program(resolve(Program((*allocate(U, V), loop)))).splitlines()[2:] == [
        "loop 2:",
        "  kernel step @u -> @v",
        "  swap u, v",
        "  kernel step @v -> @u",
        "  swap u, v",
        "kernel step @u -> @v",
        "swap u, v",
    ]


def test_the_cost_does_not_depend_on_the_count():
    inner = ops.Loop(10**9 + 1, (fill(U), ops.Swap(U, V), ops.Swap(V, W)))
    program = resolve(Program((*allocate(*NAMES), ops.Loop(10**8, (inner,)))))
    assert len(format_program(program).splitlines()) < 80


@given(st.lists(nodes, max_size=3))
def test_resolving_keeps_every_execution_its_buffer_and_its_scalars(body):
    program, names, expected = Program((*allocate(*NAMES), *numbered(body))), Names(), []
    for op in unrolled(program.body):
        expected.append(op.rebound(names.__getitem__))
        names.apply(op)
    assert list(unrolled(resolve(program).body)) == expected
