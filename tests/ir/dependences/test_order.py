import subprocess
import sys

from support.sketches import GRID, buffer_for, exchange, fill, gather, host, stencil

from graphdh.ir.dependences.order import can_go_first, conflicts

U, V = buffer_for(host("u")), buffer_for(host("v"))


def test_ops_on_one_buffer_conflict_only_where_their_cells_meet():
    step = stencil("step", U, V)
    assert conflicts(step, [exchange(U)])
    assert conflicts(fill(U, GRID.ghosts((0, 1))), [fill(V), step])
    assert not conflicts(fill(U, GRID.ghosts((1, 1))), [fill(V), step])


def test_calls_that_the_script_notices_keep_their_order_without_a_conflict():
    assert not can_go_first([(gather(V), False), (gather(U), True)])
    assert not conflicts(gather(U), [gather(V)])


def test_ops_go_first_together_if_they_wait_only_for_each_other():
    chosen = [(fill(U), True), (exchange(U), True)]
    assert can_go_first([(fill(V), False), *chosen, (stencil("step", U, V), False)])
    assert not can_go_first([(stencil("step", U, V), False), *chosen])


def test_asking_for_the_order_loads_no_graph_library():
    code = "import sys, graphdh.ir.dependences.order; sys.exit('networkx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
