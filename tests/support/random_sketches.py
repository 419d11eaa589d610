"""Random programs with every shape that a picture must cope with."""

from hypothesis import strategies as st
from support.sketches import GRID, allocate, buffer_for, exchange, fill, gather, host, stencil

from graphdh.ir import ops
from graphdh.ir.program import Program

ARRAYS = [host(array) for array in "uvw"]
NAMES = st.sampled_from(ARRAYS)
OPERANDS = NAMES | NAMES.map(buffer_for) | st.just(buffer_for(host("given")))
OPS = st.one_of(
    st.builds(fill, OPERANDS),
    st.builds(exchange, OPERANDS),
    st.builds(gather, OPERANDS),
    st.builds(stencil, st.just("k"), OPERANDS, OPERANDS),
    st.builds(ops.View, OPERANDS, st.just(GRID.cells), st.booleans(), st.booleans()),
    st.builds(ops.Bind, NAMES, NAMES.map(buffer_for)),
    st.permutations(ARRAYS).map(lambda names: ops.Swap(*names[:2])),
)
NODES = st.recursive(
    OPS,
    lambda inner: st.builds(ops.Loop, st.integers(1, 7), st.lists(inner, min_size=1).map(tuple)),
    max_leaves=12,
)
PROGRAMS = st.lists(NODES, max_size=10).map(lambda body: Program((*allocate(*ARRAYS), *body)))
