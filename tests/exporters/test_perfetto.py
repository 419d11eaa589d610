"""The file is read as the Trace Event format tells a viewer to read it."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

import pytest
from support.sketches import GRID, allocate, device, fill, host, transfer
from support.timetables import SLOW, device_heat

from graphdh.exporters import perfetto
from graphdh.ir import ops
from graphdh.ir.program import Program
from graphdh.ir.schedule import timetable

U = host("u")
LOOK = ops.View(U, GRID.cells)
TABLES = {
    "split": timetable(device_heat(4, naive=True), model=SLOW, split=True),
    "instant ops": timetable(
        Program(
            (
                *allocate(U, U.other_side),
                LOOK,
                LOOK,
                transfer(U),
                transfer(U.other_side),
                LOOK,
                transfer(U),
            )
        )
    ),
}
REQUIRED = {
    "X": {"ts", "dur", "cat"},
    "s": {"ts", "id", "cat"},
    "f": {"ts", "id", "cat"},
    "C": {"ts", "args"},
    "M": {"args"},
}


def by_phase(*tables):
    events = defaultdict(list)
    for event in json.loads(perfetto.trace_events(tables))["traceEvents"]:
        assert event.keys() >= {"name", "pid", "tid"} | REQUIRED[event["ph"]]
        events[event["ph"]].append(event)
    return events


def named(events, what, key):
    return {event[key]: event["args"]["name"] for event in events["M"] if event["name"] == what}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_each_placement_is_a_slice_in_microseconds_and_no_two_overlap_on_a_thread(table):
    events = by_phase(table)
    threads = named(events, "thread_name", "tid")
    for event, each in zip(events["X"], table.placements, strict=True):
        assert (event["name"], threads[event["tid"]]) == (each.name, str(each.lane))
        times = event["ts"], event["ts"] + event["dur"]
        assert times == pytest.approx((each.start * 1e6, each.end * 1e6), abs=0.01)
    for thread in threads:
        for a, b in pairwise(event for event in events["X"] if event["tid"] == thread):
            assert round(a["ts"] + a["dur"], 3) <= b["ts"]


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_the_flows_bind_to_the_slices_of_each_wait(table):
    events = by_phase(table)

    def enclosing(flow):
        (number,) = (
            n
            for n, it in enumerate(events["X"])
            if it["tid"] == flow["tid"] and it["ts"] <= flow["ts"] <= it["ts"] + it["dur"]
        )
        return number

    starts = {(flow["cat"], flow["name"], flow["id"]): flow for flow in events["s"]}
    found = []
    for end in events["f"]:
        start = starts.pop((end["cat"], end["name"], end["id"]))
        assert end["bp"] == "e" and start["ts"] < end["ts"]
        found.append((enclosing(start), enclosing(end)))
    assert found and not starts
    assert found == [(w, n) for n, each in enumerate(table.placements) for w in each.waits]


def test_the_counter_follows_the_memory_on_each_side():
    v = device("v")
    body = (*allocate(U, v), fill(U, seconds=3e-6), fill(v, seconds=1e-6), ops.Bind(v, None))
    counted = [(e["ts"], *e["args"].values()) for e in by_phase(timetable(Program(body)))["C"]]
    assert counted == [(0, 288, 288), (1, 288, 0)]


def test_each_rank_is_a_process_with_threads_and_flows_of_its_own():
    events = by_phase(*TABLES.values())
    assert list(named(events, "process_name", "pid").values()) == ["rank 0", "rank 1"]
    assert len(named(events, "thread_name", "tid")) == sum(len(t.lanes) for t in TABLES.values())
    assert len({flow["id"] for flow in events["s"]}) == len(events["s"])


def test_the_export_has_every_rank_of_a_distributed_trace():
    program = replace(device_heat(2), ranks=(device_heat(3), device_heat(4)))
    events = json.loads(perfetto.export(program))["traceEvents"]
    kernels = Counter(event["pid"] for event in events if event["name"] == "diffuse")
    assert list(kernels.values()) == [2, 3, 4]


def test_the_object_says_what_it_covers_and_keeps_names_as_they_are():
    name = '"\\</script>{温度}\n'
    trace = json.loads(perfetto.export(device_heat(10**6, kernel=name)))
    assert trace["displayTimeUnit"] in ("ms", "ns")
    assert "long loops cut short" in trace["otherData"]["covers"]
    assert trace["otherData"]["costs"].startswith("machine model")
    assert name in {event["name"] for event in trace["traceEvents"]}
