import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pystencils import create_data_handling

from graphdh.ir.block import Block
from graphdh.ir.buffer import Buffer, Side
from graphdh.ir.region import Region
from graphdh.mpi import routes


@st.composite
def blocks(draw):
    dim, layers = draw(st.integers(2, 3)), draw(st.integers(1, 2))
    grid = draw(st.tuples(*[st.integers(1, 5 - dim)] * dim))
    domain = tuple(count * layers + draw(st.integers(0, 3)) for count in grid)
    return Block(domain, draw(st.tuples(*[st.booleans()] * dim)), grid, (0,) * dim), layers


def buffer_on(block, layers):
    shape = tuple(length + 2 * layers for length in block.shape)
    periodic = tuple(w and n == 1 for w, n in zip(block.periodicity, block.grid, strict=True))
    return Buffer(0, "a", Side.HOST, 0, shape, ghost_layers=layers, periodic=periodic, block=block)


@given(blocks())
@settings(max_examples=30)
def test_after_an_exchange_each_rank_holds_its_part_of_the_serial_array(case):
    first, layers = case
    dh = create_data_handling(first.domain, first.periodicity, default_ghost_layers=layers)
    dh.add_array("a")
    serial = dh.cpu_arrays["a"]
    serial[...] = np.arange(serial.size).reshape(serial.shape)
    everyone = [first.of_rank(rank) for rank in range(np.prod(first.grid))]
    arrays, copies, mail = [], [], {}
    for block in everyone:
        mine = np.full(serial.shape, -1.0)
        mine[np.ix_(*block.owned(layers))] = serial[np.ix_(*block.owned(layers))]
        arrays.append(mine[np.ix_(*block.held(layers))][None])
        buffer = buffer_on(block, layers)
        copies.append(routes.exchange_copies(buffer, routes.whole(buffer).mirrors))

    for rank, array in enumerate(arrays):
        for copy in (copy for copy in copies[rank] if copy.source):
            to = rank if copy.peer is None else copy.peer
            mail.setdefault((rank, to), []).append(array[copy.source.mask(array.shape)])
    for rank, array in enumerate(arrays):
        for copy in (copy for copy in copies[rank] if copy.destination):
            sender = rank if copy.peer is None else copy.peer
            array[copy.destination.mask(array.shape)] = mail[sender, rank].pop(0)
    dh.synchronization_function(["a"])()

    assert not any(mail.values())
    for block, array in zip(everyone, arrays, strict=True):
        np.testing.assert_array_equal(array[0], serial[np.ix_(*block.held(layers))])


def test_ghost_cells_are_periodic_images_or_borrowed_or_walls():
    buffer = buffer_on(Block((4, 6), (True, False), (1, 3), (0, 0)), 1)
    peers = {copy.destination: copy.peer for copy in buffer.mirrors}
    assert peers == {buffer.ghosts((step, 0)): None for step in (-1, 1)}
    assert buffer.borrowed == Region.union(buffer.ghosts((step, 1)) for step in (-1, 0, 1))
