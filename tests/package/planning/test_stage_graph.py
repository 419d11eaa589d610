from dataclasses import replace

import numpy as np
import pytest

from graphdh.ir.buffer import Buffer, Copy, Origin, Side
from graphdh.ir.dependences.distance import FAR, distance
from graphdh.ir.kernel import Access, Kernel, Parameter, Role, Source
from graphdh.ir.ops import Argument, Effect, Exchange, Launch
from graphdh.ir.region import Region
from graphdh.planning.padding import extent, is_crowded, padded_strides
from graphdh.planning.stage import NotNative, Stage
from graphdh.planning.stage_graph import StageGraph

BOUNDS = tuple(Parameter(Role.START, "", axis) for axis in range(2))


def field(name, cells=10, components=1):
    n = cells + 2
    strides = (8, 8 * n, 8 * n * n)
    described = {"ghost_layers": 1, "periodic": (True, True), "strides": strides}
    return Buffer(0, name, Side.HOST, shape=(n, n), value_shape=(components,), **described)


U, V = field("u", components=2), field("v", components=2)


def launch(reads, writes, space=(range(1, 11),) * 2):
    """Each access is a buffer, a component and an offset."""
    accesses = [(*each, False) for each in reads] + [(*each, True) for each in writes]
    arguments = []
    for buffer in dict.fromkeys(each[0] for each in accesses):
        read, written = (
            Region.union(
                Region.box(range(c, c + 1), *space).shifted(offset) if offset else b.cells
                for b, c, offset, w in accesses
                if b == buffer and w == write
            )
            for write in (False, True)
        )
        arguments.append(Argument(buffer.array, Effect.exact(buffer, read, written)))
    stencil = tuple(Access(buffer.array, *rest) for buffer, *rest in accesses)
    code = Source("kernel", "", BOUNDS, compiler=("g++",))
    kernel = Kernel("kernel", stencil=stencil, source=code, host_source=code)
    return Launch(kernel, tuple(arguments), space, 100)


@pytest.mark.parametrize(
    ("reads", "space", "may_be_cut"),
    [
        ([(V, 0, (0, 1))], range(1, 11), True),
        ([(U, 0, (0, 0))], range(1, 11), True),
        ([(U, 1, (0, 1))], range(1, 11), True),
        ([(U, 0, (0, 1))], range(1, 11), False),
        ([(U, 0, None)], range(1, 11), False),
        ([(U, 0, (0, 1))], range(1, 11, 2), True),
        ([(U, 0, (0, 2))], range(1, 9, 2), False),
        ([(U, 0, (0, 1))], range(1), True),
    ],
)
def test_a_kernel_is_cut_only_if_no_visit_sees_anothers_write(reads, space, may_be_cut):
    stage = Stage(launch(reads, [(U, 0, (0, 0))], (range(1, 11), space)))
    assert bool(stage.grid) == may_be_cut


@pytest.mark.parametrize(
    ("reads", "apart"),
    [
        ([(U, 0, (0, 0))], 1),
        ([(U, 0, (1, 1))], 0),  # The fast axis is not cut.
        ([(U, 0, (0, -1)), (U, 0, (0, 1))], 2),
        ([(U, 1, (0, -1))], None),
        ([(U, 0, None)], FAR),
    ],
)
def test_the_distance_is_the_widest_gap_between_touches_of_one_value(reads, apart):
    writer, reader = Stage(launch([], [(U, 0, (0, 1))])), Stage(launch(reads, [(V, 0, (0, 0))]))
    assert distance(writer, reader, (1,)) == distance(reader, writer, (1,)) == apart


def test_a_periodic_exchange_is_no_distance_from_the_kernel_before_it():
    assert distance(Stage(launch([], [(U, 0, (0, 0))])), Stage(Exchange(U, U.mirrors)), (1,)) == 0


def test_a_copy_that_is_not_periodic_runs_whole():
    wall = Copy(U.ghosts((0, -1)).shifted((0, 1)), U.ghosts((0, -1)))
    assert Stage(Exchange(U, (wall,))).grid is None


def test_messages_are_refused():
    with pytest.raises(NotNative, match="one rank"):
        StageGraph([Exchange(U, (replace(U.mirrors[0], peer=1),))])


@pytest.mark.parametrize(("rows", "may_be_cut"), [((2, 5), True), ((2, 4), False)])
def test_a_list_is_cut_only_if_no_two_cells_write_the_same_one(rows, may_be_cut):
    cells, steps = np.array([(3, rows[0]), (3, rows[1])], "i4"), ((0, 1), (0, -1))
    members = (("x", "int32", 0), ("y", "int32", 4))
    described = {"origin": Origin.INDEX_LIST, "members": members, "contents": cells.tobytes()}
    entries = Buffer(0, "list", Side.HOST, shape=(2,), strides=(8,), **described)
    written = Region.of_cells(cells + steps).across(range(1))
    points = tuple(Access("u", 0, step, write=True) for step in steps)
    arguments = (
        Argument("u", Effect.exact(U, write=written), points=points),
        Argument("list", Effect.exact(entries, entries.cells)),
    )
    code = Source("kernel", "", (BOUNDS[0], Parameter(Role.ORDER, "list")), compiler=("g++",))
    assert bool(Stage(Launch(Kernel("wall", host_source=code), arguments)).grid) == may_be_cut


@pytest.mark.parametrize(("cells", "crowded"), [(1024, True), (1000, False)])
def test_padding_is_small_and_expected_to_pay_where_components_share_cache_sets(cells, crowded):
    f, g = field("f", cells, 9), field("g", cells, 9)
    op = launch(*([(buffer, n, (0, 0)) for n in range(9)] for buffer in (f, g)))
    plan = StageGraph([op])
    assert is_crowded(plan.heaviest) == crowded
    padded = replace(f, strides=padded_strides(plan)[f])
    assert f.nbytes <= extent(padded, padded.strides) < 1.02 * f.nbytes
    assert not is_crowded(Stage(launch([], [(padded, n, (0, 0)) for n in range(9)])))
