import statistics
from dataclasses import replace
from itertools import combinations, pairwise

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sketches import GRID, allocate, device, exchange, fill, host, stencil, transfer
from support.timetables import (
    SLOW,
    conflict,
    device_heat,
    in_recorded_order,
    optimum,
    predecessors,
    program_of,
    random_ops,
    time_taken,
    work,
)

from graphdh.ir import ops
from graphdh.ir.buffer import Side
from graphdh.ir.program import Program
from graphdh.ir.schedule import Machine, timetable
from graphdh.ir.totals import peak_bytes

ALL_LATENCY = 5e-6
"""A device kernel that is this quick does no work, so streams overlap it fully."""


def lanes(table):
    return {
        str(lane): [each.label for each in table.placements if each.lane == lane]
        for lane in table.lanes
    }


def assert_sound(table):
    placed, before = table.placements, predecessors(table)
    order = nx.DiGraph((a, b) for b, its in enumerate(before) for a in its)
    order.add_nodes_from(range(len(placed)))
    closure = nx.transitive_closure_dag(order)
    for first, second in combinations(sorted(order, key=lambda n: placed[n].recorded), 2):
        if conflict(placed[first].op, placed[second].op):
            assert closure.has_edge(first, second)
    needed = nx.transitive_reduction(order)
    for number, each in enumerate(placed):
        assert each.start == pytest.approx(max((placed[n].end for n in before[number]), default=0))
        assert each.end - each.start >= each.cost.seconds * (1 - 1e-6)
        assert all(needed.has_edge(n, number) and placed[n].lane != each.lane for n in each.waits)
        assert all(n < number for n in before[number])
    assert table.makespan == pytest.approx(time_taken([p.cost for p in placed], before))
    assert all(conflict(a.op, b.op) for a, b in pairwise(table.critical_path))
    assert table.critical_seconds <= table.lower_bound * (1 + 1e-9)
    assert table.lower_bound <= table.makespan <= table.serial_seconds * (1 + 1e-9)


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32), count=st.integers(1, 30), streams=st.integers(1, 4))
def test_lanes_and_waits_keep_every_dependency_and_no_wait_is_needless(seed, count, streams):
    assert_sound(timetable(random_ops(seed, count), streams=streams))


@pytest.mark.parametrize("naive", [False, True])
def test_so_they_do_for_loops_of_split_kernels(naive):
    assert_sound(timetable(device_heat(5, naive=naive), streams=3, split=True, model=SLOW))


def test_small_graphs_come_close_to_the_optimum_and_the_bound_stays_below_it():
    ratios = []
    for seed in range(60):
        table = timetable(random_ops(seed, 6))
        best = optimum(table)
        assert table.lower_bound * (1 - 1e-9) <= best <= table.makespan * (1 + 1e-9)
        ratios.append(table.makespan / best)
    assert statistics.mean(ratios) < 1.002
    assert max(ratios) < 1.05


def test_independent_kernels_take_a_stream_each():
    #    .-> left --.
    # top            +-> bottom
    #    '-> right -'
    diamond = program_of(
        work("top", ALL_LATENCY, "", "a"),
        work("left", ALL_LATENCY, "a", "b"),
        work("right", ALL_LATENCY, "a", "c"),
        work("bottom", ALL_LATENCY, "bc", "d"),
    )
    table = timetable(diamond)
    assert table.makespan == table.lower_bound == pytest.approx(3 * ALL_LATENCY)
    assert sum(len(each.waits) for each in table.placements) == 2
    assert timetable(diamond, streams=1).makespan == pytest.approx(4 * ALL_LATENCY)


def test_a_second_stream_hides_latency_but_adds_no_bandwidth():
    table = timetable(program_of(work("one", 1.0, "", "a"), work("two", 1.0, "", "b")))
    assert table.makespan == table.lower_bound == pytest.approx(2.0 - ALL_LATENCY, abs=1e-9)


def test_the_upload_that_a_long_chain_waits_for_goes_first():
    # upload a -> short
    # upload b -> l o n g
    table = timetable(
        program_of(
            transfer(host("a"), seconds=1.0),
            transfer(host("b"), seconds=1.0),
            work("short", 0.1, "a", "c"),
            work("long", 1.0, "b", "d"),
        ),
        streams=1,
    )
    assert lanes(table) == {"upload": ["upload b", "upload a"], "stream 0": ["long", "short"]}
    assert [each.label for each in table.critical_path] == ["upload b", "long"]
    assert table.makespan == pytest.approx(2.1)


def test_a_lane_stays_idle_for_an_urgent_op_that_is_almost_ready():
    # upload a -> urgent -> download b
    # l e i s u r e l y
    table = timetable(
        program_of(
            work("leisurely", 1.0, "", "c"),
            transfer(host("a"), seconds=0.1),
            work("urgent", 0.1, "a", "b"),
            transfer(device("b"), seconds=1.0),
        ),
        streams=1,
    )
    assert lanes(table)["stream 0"] == ["urgent", "leisurely"]
    assert table.makespan == pytest.approx(1.2)


def test_a_long_program_waits_in_one_place_and_not_in_another():
    # slow -> upload a -.                    .-> download d
    #         upload b --+-> step ... step --+-> last -> download c -> plot
    table = timetable(
        program_of(
            work("slow", 1.0, "", "a", Side.HOST),
            transfer(host("a"), seconds=1.1),
            transfer(host("b"), seconds=1.0),
            ops.Loop(100, (work("step", 0.01, "ab", "cd"),)),
            work("last", 0.1, "c", "c"),
            transfer(device("d"), seconds=1.0),
            transfer(device("c"), seconds=1.0),
            work("plot", 1.0, "c", "e", Side.HOST),
        )
    )
    assert lanes(table)["upload"] == ["upload b", "upload a"]
    assert lanes(table)["download"] == ["download c", "download d"]


def test_the_host_both_copy_engines_and_a_stream_work_at_once():
    table = timetable(
        program_of(
            transfer(host("a"), seconds=1.0),
            transfer(device("b"), seconds=1.0),
            work("there", 1.0, "", "c"),
            work("here", 1.0, "", "d", Side.HOST),
        )
    )
    assert list(lanes(table)) == ["host", "upload", "stream 0", "download"]
    assert table.makespan == pytest.approx(1.0)


def test_an_exchange_with_another_rank_overlaps_the_interior_on_the_host():
    u, v = host("u"), host("v")
    remote = ops.Exchange(u, tuple(replace(copy, peer=1) for copy in GRID.mirrors))
    program = Program((*allocate(u, v), remote, stencil("step", u, v)))
    table = timetable(program, model=Machine(host_bandwidth=1e6, network_bandwidth=1e6))
    first = {each.name: str(each.lane) for each in table.placements if each.start == 0}
    assert first == {"step (interior)": "host", "exchange u": "network"}


def test_ops_are_called_by_the_names_that_their_buffers_bear_then():
    table = timetable(device_heat(3), split=False)
    exchanges = [each for each in in_recorded_order(table) if each.kind == "exchange"]
    assert [each.label for each in exchanges] == ["exchange u"] * 3
    assert [each.op.target.array for each in exchanges] == ["u", "u_next", "u"]


def test_a_released_buffer_makes_room_unless_its_last_use_overlaps_the_next():
    def two_in_turn(second):
        first = host("a")
        return Program(
            (*allocate(first), fill(first), ops.Bind(first, None), *allocate(second), fill(second))
        )

    in_turn, at_once = two_in_turn(host("b")), two_in_turn(device("b"))
    assert timetable(in_turn).peak_bytes == peak_bytes(in_turn) == GRID.nbytes
    assert timetable(at_once).peak_bytes == 2 * peak_bytes(at_once)


def test_arrays_that_no_op_uses_are_held_all_the_same():
    idle = Program(tuple(allocate(host("a"), device("a"))))
    busy = Program((*idle.body, *allocate(host("b")), exchange(host("b"))))
    assert timetable(idle).memory == ((0, GRID.nbytes, GRID.nbytes),)
    assert timetable(busy).peak_bytes == 3 * GRID.nbytes


def test_an_empty_program_takes_no_time():
    table = timetable(Program())
    assert (table.makespan, table.lower_bound, table.peak_bytes) == (0, 0, 0)
    assert table.placements == table.critical_path == ()
