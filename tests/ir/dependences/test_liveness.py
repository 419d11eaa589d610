import pytest
from support.sketches import GRID, buffer_for, fill, host, stencil

from graphdh.ir.dependences.liveness import dead_outputs
from graphdh.ir.ops import Loop

U, V, W = (buffer_for(host(name)) for name in "uvw")
STEP = stencil("step", U, V)


@pytest.mark.parametrize(
    ("after", "dead"),
    [
        ([STEP], {V}),
        ([fill(W), fill(V)], {V}),
        ([], set()),
        ([fill(V, GRID.ghosts((0, 1)))], set()),
        ([stencil("use", V, W), STEP], set()),
        ([Loop(2, (stencil("use", V, W),)), STEP], set()),
    ],
)
def test_a_loops_output_is_dead_if_all_of_it_is_overwritten_unread(after, dead):
    assert dead_outputs(Loop(5, (STEP,)), after) == dead


def test_what_the_loop_reads_itself_is_not_dead():
    assert dead_outputs(Loop(5, (STEP, stencil("use", V, W))), [fill(V), fill(W)]) == {W}
