from dataclasses import replace

from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.kernel import Access, Kernel
from graphdh.ir.ops import Argument, Effect, Exchange, Launch
from graphdh.ir.receiving import receiving_less
from graphdh.ir.region import Region
from graphdh.mpi import routes
from graphdh.mpi.overlap import arrange
from graphdh.planning.messages import Receive, Send

BLOCK = Block((6, 12), (True, True), (1, 2), (0, 0))
U = Buffer(0, "u", Side.HOST, 0, (8, 8), ghost_layers=1, periodic=(True, False), block=BLOCK)
V, K = replace(U, array="v"), replace(U, array="k")


def exchange(buffer):
    return Exchange(buffer, routes.exchange_copies(buffer, routes.whole(buffer).mirrors))


def sweep(*offsets):
    reads = [Access("u", 0, offset) for offset in offsets]
    kernel = Kernel("step", stencil=(*reads, Access("v", 0, (0, 0), write=True)))
    read = Effect.exact(U, Region.union(U.inner.shifted(offset) for offset in offsets))
    arguments = Argument("u", read), Argument("v", Effect.exact(V, write=V.inner))
    return Launch(kernel, arguments, (range(1, 7), range(1, 7)), 36)


def outline(phase, joins=(False,), may_split=True):
    steps = arrange(phase, joins, lambda _: may_split, lambda _: False)
    return [step.space[1] if isinstance(step, Launch) else type(step) for step in steps]


def test_the_interior_runs_while_messages_travel():
    steps = outline((exchange(U), sweep((1, 1), (-1, -1))))
    assert steps == [Send, Exchange, range(2, 6), Receive, range(1, 2), range(6, 7)]


def test_a_kernel_that_cannot_be_cut_waits():
    steps = outline((exchange(U), sweep((0, 1))), may_split=False)
    assert steps == [Send, Exchange, Receive, range(1, 7)]


def test_a_kernel_that_needs_no_message_does_not_wait():
    assert outline((exchange(U), sweep((1, 0)))) == [Send, Exchange, range(1, 7), Receive]


def test_adjacent_exchanges_share_their_messages_if_all_ranks_allow_it():
    phase = exchange(U), exchange(K), sweep((0, 1))
    assert [outline(phase, (False, joins)).count(Send) for joins in (True, False)] == [1, 2]


def test_only_what_is_read_is_received():
    ((trimmed, _),) = receiving_less([(exchange(U), sweep((0, 1)))])
    assert Region.union(copy.destination for copy in trimmed.copies) is U.ghosts((0, 1))
