from dataclasses import replace

import pytest
from support.sketches import GRID, allocate, buffer_for, device, exchange, stencil
from support.timetables import device_heat

from graphdh.ir import ops
from graphdh.ir.kernel import Access
from graphdh.ir.program import Program
from graphdh.ir.region import Region
from graphdh.ir.schedule import Machine, timetable
from graphdh.ir.schedule.split import split

U, V = buffer_for(device("u")), buffer_for(device("v"))
STEP = stencil("step", U, V)
GHOSTS = {U: GRID.cells - GRID.inner}
BUSY = Machine(device_flops=1e5)
"""A machine on which the kernel takes far longer than a launch."""


def test_the_parts_tile_the_space_and_the_interior_reads_no_ghost_cell():
    interior, *rim = parts = split(STEP, GHOSTS)
    assert interior.space == (range(2, 4), range(2, 4))
    assert interior.effects[0].may_read <= GRID.inner
    assert [part.visits for part in rim] == [4, 4, 2, 2]
    for slot, whole in enumerate(STEP.effects):
        assert Region.union(part.effects[slot].must_read for part in parts) is whole.must_read
        assert Region.union(part.effects[slot].must_write for part in parts) is whole.must_write


def test_only_the_exchanged_faces_get_a_rim():
    parts = split(STEP, {U: GRID.ghosts((0, 1))})
    assert [part.space for part in parts] == [
        (range(1, 5), range(1, 4)),
        (range(1, 5), range(4, 5)),
    ]


def with_kernel(**changes):
    return replace(STEP, kernel=replace(STEP.kernel, **changes))


@pytest.mark.parametrize(
    "launch",
    [
        stencil("in_place", U, U),
        replace(STEP, space=None),
        with_kernel(opaque="it calls a function"),
        with_kernel(stencil=STEP.kernel.stencil[2:]),
        with_kernel(stencil=(*STEP.kernel.stencil, Access("src", 0, None))),
    ],
    ids=["in place", "no box", "opaque", "stencil incomplete", "offset unknown"],
)
def test_a_kernel_whose_cells_may_depend_on_each_other_stays_whole(launch):
    assert split(launch, GHOSTS) == ()


def test_the_interior_runs_beside_the_exchange():
    table = timetable(device_heat(1), model=BUSY, split=True)
    by_name = {each.name: each for each in reversed(table.placements)}
    assert by_name["diffuse (interior)"].lane != by_name["diffuse (rim)"].lane
    u, v = device("u"), device("v")
    alone = Program((*allocate(u, v), exchange(u), stencil("step", u, v)))
    first = {p.name for p in timetable(alone, model=BUSY, split=True).placements if not p.start}
    assert first == {"exchange u", "step (interior)"}


def test_an_exchange_at_the_end_of_a_loop_splits_the_kernel_at_its_start():
    u, v = device("u"), device("v")
    loop = ops.Loop(4, (stencil("step", u, v), ops.Swap(u, v), exchange(u)))
    table = timetable(Program((*allocate(u, v), loop)), split=True)
    assert sum(each.part == "interior" for each in table.placements) == 4


@pytest.mark.parametrize(
    ("options", "pays"),
    [({"model": BUSY}, True), ({"model": BUSY, "streams": 1}, False), ({}, False)],
    ids=["long kernel", "one stream", "short kernel"],
)
def test_by_default_kernels_are_split_if_that_pays(options, pays):
    chosen, whole, parted = (
        timetable(device_heat(), split=choice, **options) for choice in (None, False, True)
    )
    assert (parted.makespan < whole.makespan) is pays
    assert chosen.makespan == min(parted.makespan, whole.makespan)


def test_an_in_place_sweep_of_every_second_row_is_split():
    space = range(1, 5, 2), range(1, 5)
    cells = Region.box(range(1), *space)
    accesses = Access("u", 0, (-1, 0)), Access("u", 0, (1, 0)), Access("u", 0, (0, 0), write=True)
    effect = ops.Effect.exact(U, cells.shifted((-1, 0)) | cells.shifted((1, 0)), cells)
    rows = replace(
        with_kernel(stencil=accesses), arguments=(ops.Argument("u", effect),), space=space
    )
    assert [list(part.space[0]) for part in split(rows, GHOSTS)] == [[3], [1]]
