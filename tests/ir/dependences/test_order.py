import subprocess
import sys

from support.sketches import GRID, buffer_for, exchange, fill, gather, host, stencil

from graphdh.ir.dependences.order import Kind, conflicts, reasons_to_wait

U, V = buffer_for(host("u")), buffer_for(host("v"))


def test_ops_on_one_buffer_conflict_only_where_their_cells_meet():
    step = stencil("step", U, V)
    assert reasons_to_wait(step, [exchange(U)]) == {Kind.READ_AFTER_WRITE}
    assert conflicts(fill(U, GRID.ghosts((0, 1))), [fill(V), step])
    assert not conflicts(fill(U, GRID.ghosts((1, 1))), [fill(V), step])


def test_calls_that_the_script_notices_keep_their_order_without_a_conflict():
    assert reasons_to_wait(gather(U), [gather(V)]) == {Kind.SCRIPT}
    assert not conflicts(gather(U), [gather(V)])


def test_asking_for_the_order_loads_no_graph_library():
    code = "import sys, graphdh.ir.dependences.order; sys.exit('networkx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
