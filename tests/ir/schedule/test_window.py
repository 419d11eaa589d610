import numpy as np
import pytest
from support.sketches import allocate, fill, host
from support.timetables import SLOW, device_heat, in_recorded_order, program_of, work

from graphdh.ir import ops
from graphdh.ir.column import Column
from graphdh.ir.program import Program
from graphdh.ir.schedule import timetable
from graphdh.ir.schedule.summary import coverage


def test_a_small_program_is_scheduled_whole():
    table = timetable(device_heat(11))
    assert table.whole
    assert table.estimate == table.makespan
    assert coverage(table) == "the whole run, 27 ops"


def test_a_billion_steps_are_cut_short_and_the_schedule_says_so():
    table = timetable(device_heat(10**9), limit=100)
    assert len(table.placements) <= 100
    assert table.executions == 2 * 10**9 + 5
    assert table.estimate == pytest.approx(2 * 10**9 * table.model.device_latency, rel=1e-3)
    assert "of 2,000,000,005 ops, with long loops cut short" in coverage(table)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("naive", [False, True])
def test_the_estimate_is_what_scheduling_every_iteration_gives(naive, split):
    program, options = device_heat(101, naive=naive), {"model": SLOW, "split": split}
    window, whole = timetable(program, limit=100, **options), timetable(program, **options)
    assert whole.whole and not window.whole
    assert window.estimate == pytest.approx(whole.makespan, rel=0.01)


@pytest.mark.parametrize("limit", [1, 60])
def test_nested_loops_are_estimated_level_by_level(limit):
    inner = ops.Loop(1000, (work("step", 1.0, "a", "a"),))
    program = program_of(ops.Loop(500, (inner, work("output", 7.0, "a", "a"))))
    assert timetable(program, limit=limit).estimate == pytest.approx(500 * 1007)


def test_each_placement_has_the_scalars_of_its_iteration():
    column = Column(np.arange(600.0).tobytes(), strides=(100, 1))
    loops = ops.Loop(6, (ops.Loop(100, (fill(host("u"), value=column),)),))
    table = timetable(Program((*allocate(host("u")), loops)), limit=5)
    assert [dict(p.op.scalars)["value"] for p in in_recorded_order(table)] == [0, 1, 100, 101]
